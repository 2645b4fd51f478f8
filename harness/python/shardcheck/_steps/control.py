"""The control: a model with a subject's tree and tensors, and none of its code."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._observe.holdings import holds_dataclass
from .._observe.subclasses import dense_values, is_dense
from .._observe.tree import Node
from ..api import Context
from ..compat import DTensor
from ..recipes import RECIPES, apply_stacks


class PlainModule(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Uses every parameter once, which is all that a wrapper can tell of a pass."""
        own: list[torch.Tensor] = [p for p in self._parameters.values() if p is not None]
        # FSDP1 leaves views of its flat parameter as attributes.
        own += [value for value in vars(self).values() if isinstance(value, torch.Tensor)]
        for tensor in own:
            x = x + (tensor.to_local() if isinstance(tensor, DTensor) else tensor).sum().float()
        for child in self.children():
            x = child(x)
        return x


class PlainModuleWithExtraState(PlainModule):
    def __init__(self, state: Any) -> None:
        super().__init__()
        # Any other state is replaced by one that a script can spell.
        self.kept = [copy.deepcopy(state) if holds_dataclass(state) else {"step": 1}]

    def get_extra_state(self) -> Any:
        return self.kept[0]

    def set_extra_state(self, state: Any) -> None:
        pass


def plain_copy(module: nn.Module, copies: dict[int, Any]) -> Any:
    """Keeps names, shapes, dtypes, ties and shared modules. Drops classes and hooks."""
    if id(module) in copies:
        return copies[id(module)]
    has_extra = type(module).get_extra_state is not nn.Module.get_extra_state
    plain = copies[id(module)] = (
        PlainModuleWithExtraState(module.get_extra_state()) if has_extra else PlainModule()
    )
    for name, parameter in module._parameters.items():
        if parameter is not None:
            values = None if is_dense(parameter) else dense_values(parameter)
            values = parameter.detach().clone() if values is None else values
            fresh = nn.Parameter(values, parameter.requires_grad)
            plain._parameters[name] = copies.setdefault(id(parameter), fresh)
    for name, buffer in module._buffers.items():
        if buffer is not None:
            plain._buffers[name] = copies.setdefault(id(buffer), buffer.clone())
    plain._non_persistent_buffers_set = set(module._non_persistent_buffers_set)
    for name, child in module._modules.items():
        if child is not None:
            plain._modules[name] = plain_copy(child, copies)
    return plain


def is_plain_fsdp2(tensor: Any, mesh: Any) -> bool:
    """Whether `fully_shard` alone, on `mesh`, lays a tensor out like this."""
    *outer, inner = tensor.placements
    replicated = len(outer) <= 1 and all(placement.is_replicate() for placement in outer)
    return replicated and bool(inner.is_shard(0)) and tensor.device_mesh == mesh


def shard_as_seen(plain: Mapping[str, nn.Module], nodes: Sequence[Node], ctx: Context) -> nn.Module:
    """Shards the modules of `plain` as someone's own function sharded those of `nodes`.

    Wrappers are redone by the built-in recipes. Layouts that those cannot give are copied.
    """
    seen: list[tuple[Any, str, Any]] = [
        (plain[node.path]._parameters, name, tensor)
        for node in nodes
        for name, tensor in node.module._parameters.items()
        if node.path in plain
    ]
    placed = [slot for slot in seen if isinstance(slot[2], DTensor)]
    left_whole = []
    skipped = set()
    uses_fsdp2 = any("fsdp2" in node.stack for node in nodes)
    mesh = placed[0][2].device_mesh if placed else ctx.mesh
    if uses_fsdp2 and all(is_plain_fsdp2(tensor, mesh) for _, _, tensor in placed):
        ctx = dataclasses.replace(ctx, mesh=mesh)
        # What the subject kept from FSDP2, perhaps because it is refused, is hidden from it here.
        left_whole = [(t, k, t[k]) for t, k, own in seen if k in t and not isinstance(own, DTensor)]
    else:
        skipped.add("fsdp2")
        copies: dict[int, nn.Parameter] = {}
        for table, name, tensor in placed:
            fresh = nn.Parameter(torch.empty_like(tensor), tensor.requires_grad)
            table[name] = copies.setdefault(id(tensor), fresh)
    first_paths = {id(node.module): node for node in reversed(nodes) if node.path in plain}
    stacks = [
        (node.path, [recipe for recipe in node.stack if recipe in RECIPES.keys() - skipped])
        for node in reversed(nodes)
        if first_paths.get(id(node.module)) is node
    ]
    for table, name, _ in left_whole:
        table[name] = None
    model = apply_stacks(plain[""], ctx, stacks)
    for table, name, parameter in left_whole:
        table[name] = parameter
    return model
