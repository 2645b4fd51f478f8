"""Steps that build a model, describe it and shard it."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._observe.holdings import dict_holdings, holds_dataclass, tensor_bytes
from .._observe.subclasses import is_dense
from .._rank.catalog import resolve_params, unspelled_options
from ..api import MappingSubject
from ..recipes import COLLECTIONS, apply_stacks, is_container, materialize
from .control import plain_copy, shard_as_seen
from .run import Report, Run


def seed_torch(run: Run, seed: int = 0) -> None:
    torch.default_generator.manual_seed(seed)
    if run.ctx.device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextlib.contextmanager
def same_randomness(run: Run, seed: int = 0) -> Iterator[None]:
    """Makes every process draw the same values, whichever generator the subject uses."""
    seed_torch(run, seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    random.seed(seed)
    yield
    random.seed()


def step_admit(run: Run, params: Mapping[str, Any], **world: int) -> None:
    assert run.subject.where is not None
    admitted = bool(run.subject.where(**resolve_params(run.subject, params), **world))
    run.report(Report("admission", facts={"admitted": admitted}))


def step_declare(run: Run, params: Mapping[str, Any], saved_params: Mapping[str, Any]) -> None:
    refuses = run.subject.refuses
    saved, model = (resolve_params(run.subject, side) for side in (saved_params, params))
    run.report(Report("declaration", facts={"refuses": bool(refuses and refuses(saved, model))}))


def tensors_of(model: nn.Module) -> Iterator[torch.Tensor]:
    return itertools.chain(model.parameters(), model.buffers())


def construct(run: Run, meta: bool) -> nn.Module:
    with same_randomness(run), torch.device("meta") if meta else contextlib.nullcontext():
        model = run.subject.build(**run.params)
    if not isinstance(model, nn.Module):
        raise TypeError(f"the subject returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def construct_in(run: Run, meta: bool, dtype: torch.dtype) -> nn.Module:
    # A mapping's source may be a quantised checkpoint.
    size_min = min(2, dtype.itemsize) if isinstance(run.subject, MappingSubject) else 1

    def takes_dtype(tensor: torch.Tensor) -> bool:
        return tensor.is_floating_point() and tensor.dtype.itemsize >= size_min

    model = construct(run, meta)
    others = [t for t in tensors_of(model) if takes_dtype(t) and t.dtype != dtype]
    if not all(map(is_dense, others)):
        # A cast would dequantise them, so they have to be made in that dtype.
        before = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            model = construct(run, meta)
        finally:
            torch.set_default_dtype(before)
    if others:
        model._apply(lambda t: t.to(dtype) if takes_dtype(t) and is_dense(t) else t)
    return model


def step_build(run: Run, params: Mapping[str, Any], dtype: str | None, meta: bool) -> None:
    run.params = resolve_params(run.subject, params)
    if isinstance(run.subject, MappingSubject):
        run.ctx = dataclasses.replace(run.ctx, dtype=getattr(torch, dtype or "float32"))
    model = construct_in(run, meta, getattr(torch, dtype)) if dtype else construct(run, meta)
    run.adopt(model if meta or run.ctx.device.type == "cpu" else model.to(run.ctx.device))


def step_simplify(run: Run) -> None:
    run.adopt(plain_copy(run.model, {}))


def random_transients(run: Run) -> list[str]:
    """The non-persistent buffers that a build under another seed gives other values."""
    held = {one.key: one.value for one in run.holdings() if one.role == "transient"}
    if not held:
        return []
    with same_randomness(run, 1):
        other = dict(run.subject.build(**run.params).named_buffers(remove_duplicate=False))
    return [
        key
        for key, value in held.items()
        if key in other and tensor_bytes(other[key].to(value.dtype)) != tensor_bytes(value)
    ]


def step_describe(run: Run, reseeded: bool = False) -> None:
    def holds_only(path: str, module: nn.Module) -> bool:
        # Older releases will not shard a collection even if it has a forward of its own.
        return isinstance(module, COLLECTIONS) if path else is_container(module)

    modules = [
        {
            "path": path,
            "identity": id(module),
            "container": holds_only(path, module),
            "class": type(module).__name__,
        }
        for path, module in run.originals.items()
    ]
    facts: dict[str, Any] = {"modules": modules, "options": unspelled_options(run.subject)}
    if reseeded:
        facts["random"] = random_transients(run)
    run.report(Report("live", run.holdings(), facts=facts))
    state = dict_holdings(run.model.state_dict())
    objects = [held.value for held in state if held.role == "object"]
    run.report(Report("state", state, facts={"dataclass": holds_dataclass(objects)}))


def step_shard(
    run: Run, stacks: Sequence[Any] | None, control: bool = False, checkpoint_last: bool = False
) -> None:
    """Applies `stacks`, or else the subject's own function."""
    ctx = run.ctx
    if ctx.device.type == "meta":
        # Meshes are made for `ctx.device`, and none can be made for the meta device.
        ctx = dataclasses.replace(ctx, device=torch.device(ctx.mesh.device_type))
    if stacks is not None:
        run.model = apply_stacks(run.model, run.ctx, stacks, checkpoint_last)
        return
    plain = plain_copy(run.model, {}) if control else None
    model = run.subject.shard(run.model, ctx)
    if model is not None and not isinstance(model, nn.Module):
        raise TypeError(f"shard returned a {type(model).__name__}, not a torch.nn.Module")
    run.model = run.model if model is None else model
    if plain is not None:
        nodes = run.nodes()
        run.adopt(plain)
        run.model = shard_as_seen(run.originals, nodes, ctx)


def step_materialize(run: Run) -> None:
    materialize(run.model, run.ctx)


def step_blank_source(run: Run, entries: Sequence[Mapping[str, Any]]) -> None:
    """Makes a checkpoint without values, and takes the storage that a model was given."""
    for entry in entries:
        dtype = getattr(torch, entry["dtype"])
        run.source[entry["key"]] = torch.empty(entry["shape"], dtype=dtype, device="meta")
    if not all(tensor.is_meta for tensor in tensors_of(run.model)):
        run.model._apply(lambda t: t if t.is_meta else torch.empty_like(t, device="meta"))
