"""What this rank holds of each tensor. Nothing here communicates with another rank."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import hashlib
import io
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ..compat import (
    DTensor,
    FullyShardedDataParallel,
    ShardedTensor,
    describe_placement,
    has_own_shard_order,
    shard_order,
)
from .stack_shards import stack_shards
from .subclasses import dense_values, granule_of, is_dense, unread_parts
from .tree import Node, join


@dataclasses.dataclass
class Holding:
    key: str
    # "parameter", "buffer", "transient" (a buffer outside the state), "entry" (a tensor in a
    # dict) or "object" (anything else in a dict).
    role: str
    # The object under `key`. Tied keys share it.
    value: Any = None
    shape: tuple[int, ...] = ()
    layout: dict[str, Any] = dataclasses.field(default_factory=lambda: {"kind": "whole"})
    # This rank's elements, sharing storage with `value`. None where they cannot be read.
    local: torch.Tensor | None = None
    # The class that stores the elements, if it is no dense tensor. `local` is then a copy.
    subclass: str = ""
    # How many elements of a quantised tensor must stay together.
    granule: int = 0
    # Where FSDP1 has taken the parameter: the tensor that an optimizer sees, and the offset in it.
    owner: Any = None
    offset: int = 0

    def address(self) -> int:
        """Of its data, which tied keys share. 0 if it has none."""
        local = self.local
        return (
            0
            if local is None or local.is_meta or self.subclass
            else local.data_ptr() * bool(local.numel())
        )

    def is_contiguous(self) -> bool:
        """A DTensor has strides of its own, and can keep bad ones round a dense shard."""
        whole = not isinstance(self.value, DTensor) or self.value.is_contiguous()
        return whole and self.local is not None and self.local.is_contiguous()


def tensor_bytes(tensor: torch.Tensor) -> bytes:
    dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    size = dense.numel() * dense.element_size()
    # `string_at` stops at 2 GiB, and an array would need a new type for each size.
    data: Any = ctypes.cast(dense.data_ptr(), ctypes.POINTER(ctypes.c_char))
    return bytes(data[:size]) if size else b""


def holds_dataclass(value: Any) -> bool:
    return any(map(dataclasses.is_dataclass, tree_leaves(value)))


def spell_value(value: Any) -> str:
    """Text that is equal in two processes if the values and their types are."""
    if isinstance(value, Mapping):
        items = sorted(f"{spell_value(key)}: {spell_value(item)}" for key, item in value.items())
        text = "{" + ", ".join(items) + "}"
    elif isinstance(value, (set, frozenset)):
        text = "{" + ", ".join(sorted(map(spell_value, value))) + "}"
    elif isinstance(value, (list, tuple)):
        # Nothing that reads an optimizer's settings tells the two apart.
        text = "[" + ", ".join(map(spell_value, value)) + "]"
    elif isinstance(value, torch.Tensor):
        readable = is_dense(value) and not value.is_meta
        text = f"tensor({value.tolist() if readable else tuple(value.shape)}, {value.dtype})"
    else:
        text = repr(value.getvalue() if isinstance(value, io.BytesIO) else value)
        text = type(value).__name__ if " at 0x" in text else text
    if len(text) <= 400:
        return text
    return f"{text[:360]}... #{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"


@functools.lru_cache(16)
def mesh_layout(mesh: Any, placements: tuple[Any, ...], order: tuple[Any, ...]) -> dict[str, Any]:
    if has_own_shard_order(placements, order):
        return {"kind": "unknown", "what": "a DTensor with a shard order of its own"}
    return {
        "kind": "mesh",
        "mesh": list(mesh.shape),
        "coordinate": mesh.get_coordinate(),
        "placements": [describe_placement(placement) for placement in placements],
    }


def hold(key: str, role: str, value: Any) -> Holding:
    if not isinstance(value, torch.Tensor) or key.rpartition(".")[2] == "_extra_state":
        return Holding(key, "object", value)
    if nn.parameter.is_lazy(value):
        return Holding(key, "object", "uninitialised")
    tensor: Any = value
    holding = Holding(key, role, value, tuple(tensor.size()), local=value)
    if isinstance(tensor, DTensor):
        placements = tuple(tensor.placements)
        holding.layout = mesh_layout(tensor.device_mesh, placements, shard_order(tensor._spec))
        holding.local = tensor._local_tensor
        if hasattr(holding.local, "trigger_wait"):
            holding.local = tensor._local_tensor.trigger_wait()
    elif isinstance(tensor, ShardedTensor) and len(tensor.local_shards()) <= 1:
        holding.layout = {"kind": "box", "offsets": [0] * len(holding.shape)}
        holding.local = torch.empty([0] * len(holding.shape), dtype=tensor.dtype)
        for shard in tensor.local_shards():
            holding.layout["offsets"], holding.local = shard.metadata.shard_offsets, shard.tensor
    elif hasattr(tensor, "trigger_wait"):
        holding.local = tensor.trigger_wait()
    assert holding.local is not None
    stored = holding.local
    if isinstance(stored, ShardedTensor) or not is_dense(stored):
        holding.subclass, holding.granule = type(stored).__name__, granule_of(stored)
        holding.local = None if isinstance(stored, ShardedTensor) else dense_values(stored)
    if holding.local is None:
        what = f"a {holding.subclass}, whose values cannot be read; it was not checked"
        holding.layout = {"kind": "unknown", "what": what}
    return holding


def part_holdings(outer: Holding) -> list[Holding]:
    """The inner tensors of a subclass that its values do not account for."""
    if not outer.subclass or outer.local is None:
        return []
    stored = outer.value._local_tensor if isinstance(outer.value, DTensor) else outer.value
    by_rows = all(place.get("dim", 0) == 0 for place in outer.layout.get("placements", ()))
    parts = []
    for name, inner in unread_parts(stored).items():
        part = hold(f"{outer.key}/{name}", "transient", inner)
        if outer.local.shape == inner.shape:
            part.shape, part.layout = outer.shape, outer.layout
        elif by_rows and inner.dim() > 0 and inner.shape[:1] == outer.local.shape[:1]:
            part.shape, part.layout = (outer.shape[0], *inner.shape[1:]), outer.layout
        elif tuple(outer.local.shape) != outer.shape and inner.numel() != 1:
            what = f"a part of a sharded {outer.subclass} that cannot be placed; it was not checked"
            part.layout, part.local = {"kind": "unknown", "what": what}, None
        parts.append(part)
    return parts


def flat_holdings(model: nn.Module) -> dict[int, dict[str, Holding]]:
    """Parameters by owner and name, where each is a run of a flat local shard, as in FSDP1."""
    found: dict[int, dict[str, Holding]] = {}
    for unit in model.modules():
        if not isinstance(unit, FullyShardedDataParallel) or unit._handle is None:
            continue
        flat = unit._handle.flat_param
        shard = getattr(flat, "_local_shard", flat.data)
        for info, shape, part in zip(flat._param_infos, flat._shapes, flat._shard_param_infos):
            local, start = shard[:0], 0
            if part.in_shard:
                local = shard[part.offset_in_shard :][: part.numel_in_shard]
                start = part.intra_param_start_idx
            # With use_orig_params, FSDP1 copies a replaced parameter back into the shard.
            live = info.module._parameters.get(info.param_name)
            if unit._use_orig_params and live is not None and live.shape == local.shape:
                local = live
            layout = {"kind": "flat", "start": start}
            holding = Holding("", "parameter", local, tuple(shape), layout, local)
            holding.owner = live if unit._use_orig_params else flat
            if part.in_shard and not unit._use_orig_params:
                holding.offset = part.offset_in_shard
            found.setdefault(id(info.module), {})[info.param_name] = holding
        for shared in flat._shared_param_infos:
            primary = found[id(shared.prim_module)][shared.prim_param_name]
            found.setdefault(id(shared.module), {})[shared.param_name] = primary
    for run in stack_shards(model):
        layout = {"kind": "flat", "start": run.start}
        holding = Holding("", "parameter", run.local, run.shape, layout, run.local)
        for module, name in run.owners:
            found.setdefault(id(module), {})[name] = holding
    return found


def live_holdings(model: nn.Module, nodes: Iterable[Node]) -> list[Holding]:
    """Every parameter and buffer, read from the modules and not through state_dict()."""
    flat = flat_holdings(model)
    holdings = []
    for node in nodes:
        module = node.module
        flattened = flat.get(id(module), {})
        for name, holding in flattened.items():
            holdings.append(dataclasses.replace(holding, key=join(node.path, name)))
        for name, parameter in module._parameters.items():
            is_flat = name in flattened or getattr(parameter, "_is_flat_param", False)
            if parameter is not None and not is_flat:
                holdings.append(hold(join(node.path, name), "parameter", parameter))
        for name, buffer in module._buffers.items():
            role = "transient" if name in module._non_persistent_buffers_set else "buffer"
            if buffer is not None:
                holdings.append(hold(join(node.path, name), role, buffer))
    return holdings + [part for holding in holdings for part in part_holdings(holding)]


def narrowed_buffers(model: nn.Module, holdings: Iterable[Holding]) -> dict[str, str]:
    """The buffers that FSDP1's mixed precision has been asked to cast, and to which dtype."""
    asked = {
        id(buffer): unit.mixed_precision.buffer_dtype
        for unit in model.modules()
        if isinstance(unit, FullyShardedDataParallel)
        for buffer in unit.buffers()
        if buffer.is_floating_point()
    }
    return {held.key: str(dtype) for held in holdings if (dtype := asked.get(id(held.value)))}


def dict_holdings(state: Mapping[Any, Any]) -> list[Holding]:
    return [hold(str(key), "entry", value) for key, value in state.items()]
