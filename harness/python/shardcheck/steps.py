"""The steps that a case is made of. Each acts and reports; none compares or decides."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .api import Context, Subject
from .catalog import resolve_params
from .compat import DTensor
from .control import plain_copy, shard_as_seen
from .holdings import Holding, dict_holdings, live_holdings, narrowed_buffers
from .recipes import COLLECTIONS, apply_stacks, is_container, materialize
from .routes import LOAD_ROUTES, SAVE_ROUTES, save_optimizer, shard_like
from .tree import Node, walk


@dataclasses.dataclass
class Report:
    """What a step saw. Steps name it, and the driver looks it up by that name."""

    name: str
    holdings: list[Holding] = dataclasses.field(default_factory=list)
    with_values: bool = False
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Run:
    """One process's part in one case."""

    subject: Subject
    ctx: Context
    # The checkpoint's tensors, on the CPU.
    source: dict[str, Any]
    # Takes each report at once: later steps may change the tensors in it.
    report: Callable[[Report], None]
    model: nn.Module = dataclasses.field(init=False)
    originals: dict[str, nn.Module] = dataclasses.field(init=False)
    # State that is not a tensor cannot be generated, so the model's own is loaded back.
    objects: dict[str, Any] = dataclasses.field(default_factory=dict)

    def adopt(self, model: nn.Module) -> None:
        self.model = model
        self.originals = dict(model.named_modules(remove_duplicate=False))

    def nodes(self) -> list[Node]:
        return list(walk(self.model, self.originals))

    def holdings(self) -> list[Holding]:
        return live_holdings(self.model, self.nodes())


def seed_torch(run: Run) -> None:
    torch.default_generator.manual_seed(0)
    if run.ctx.device.type == "cuda":
        torch.cuda.manual_seed(0)


@contextlib.contextmanager
def same_randomness(run: Run) -> Iterator[None]:
    """Makes every process build the same model, whichever generator the builder uses."""
    seed_torch(run)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    random.seed(0)
    yield
    random.seed()


def step_admit(run: Run, params: Mapping[str, Any]) -> None:
    assert run.subject.where is not None
    admitted = bool(run.subject.where(**resolve_params(run.subject, params)))
    run.report(Report("admission", facts={"admitted": admitted}))


def step_declare(run: Run, params: Mapping[str, Any], saved_params: Mapping[str, Any]) -> None:
    refuses = run.subject.refuses
    saved, model = (resolve_params(run.subject, side) for side in (saved_params, params))
    run.report(Report("declaration", facts={"refuses": bool(refuses and refuses(saved, model))}))


def cast(model: nn.Module, dtype: torch.dtype) -> None:
    held = itertools.chain(model.parameters(), model.buffers())
    if any(tensor.dtype != dtype and tensor.is_floating_point() for tensor in held):
        model._apply(lambda t: t.to(dtype) if t.is_floating_point() else t)


def step_build(run: Run, params: Mapping[str, Any], dtype: str | None, meta: bool) -> None:
    with same_randomness(run), torch.device("meta") if meta else contextlib.nullcontext():
        model = run.subject.build(**resolve_params(run.subject, params))
    if not isinstance(model, nn.Module):
        raise TypeError(f"the subject returned a {type(model).__name__}, not a torch.nn.Module")
    if dtype is not None:
        cast(model, getattr(torch, dtype))
    run.adopt(model if meta or run.ctx.device.type == "cpu" else model.to(run.ctx.device))


def step_simplify(run: Run) -> None:
    run.adopt(plain_copy(run.model, {}))


def step_keep_objects(run: Run, keys: Sequence[str]) -> None:
    state = run.model.state_dict()
    run.objects = {key: copy.deepcopy(state[key]) for key in keys}


def step_describe(run: Run) -> None:
    def holds_only(path: str, module: nn.Module) -> bool:
        # Older releases will not shard a collection even if it has a forward of its own.
        return isinstance(module, COLLECTIONS) if path else is_container(module)

    modules = [
        {"path": path, "identity": id(module), "container": holds_only(path, module)}
        for path, module in run.originals.items()
    ]
    run.report(Report("live", run.holdings(), facts={"modules": modules}))
    run.report(Report("state", dict_holdings(run.model.state_dict())))


def step_shard(run: Run, stacks: Sequence[Any] | None, control: bool = False) -> None:
    """Applies `stacks`, or else the subject's own function."""
    if stacks is not None:
        run.model = apply_stacks(run.model, run.ctx, stacks)
        return
    plain = plain_copy(run.model, {}) if control else None
    model = run.subject.shard(run.model, run.ctx)
    if model is not None and not isinstance(model, nn.Module):
        raise TypeError(f"shard returned a {type(model).__name__}, not a torch.nn.Module")
    run.model = run.model if model is None else model
    if plain is not None:
        nodes = run.nodes()
        run.adopt(plain)
        run.model = shard_as_seen(run.originals, nodes, run.ctx)


def step_materialize(run: Run) -> None:
    materialize(run.model, run.ctx)


@torch.no_grad()
def step_poison(run: Run, base: int, period: int) -> None:
    """Overwrites what a load owes, with `base` plus the rank modulo `period`."""
    for holding in run.holdings():
        if holding.role != "transient" and holding.local is not None:
            is_bool = holding.local.dtype == torch.bool
            holding.local.detach().fill_(False if is_bool else base + run.ctx.rank % period)


def local_part(full: torch.Tensor, held: Any, ctx: Context) -> Any:
    """distribute_tensor fails on uneven rows under FSDP2 over tensor parallelism, so those are
    chunked here as FSDP2 chunks them. The driver checks the result against its own layouts."""
    factors = [getattr(placement, "split_factor", 1) for placement in held.placements]
    if factors[-2:] != [held.device_mesh.shape[-1], 1] or factors[-2] == 1:
        return shard_like(full, held, ctx)._local_tensor
    axes = zip(held.placements, held.device_mesh.shape, held.device_mesh.get_coordinate())
    for placement, size, index in reversed(list(axes)):
        if hasattr(placement, "dim"):
            chunks = full.chunk(size, placement.dim)
            full = chunks[index] if index < len(chunks) else full.narrow(placement.dim, 0, 0)
    return full


@torch.no_grad()
def step_fill(run: Run) -> None:
    """Writes the source into the live tensors, past every hook."""
    for holding in run.holdings():
        if holding.key not in run.source or holding.local is None:
            continue
        part = run.source[holding.key]
        if holding.layout["kind"] == "flat":
            part = part.flatten()[holding.layout["start"] :][: holding.local.numel()]
        elif isinstance(holding.value, DTensor):
            part = local_part(part, holding.value, run.ctx)
        if part.shape == holding.local.shape:
            holding.local.detach().copy_(part)


def step_observe(run: Run, name: str, values: bool) -> None:
    nodes = run.nodes()
    stacks = [[node.path, node.stack] for node in reversed(nodes) if node.stack]
    report = Report(name, live_holdings(run.model, nodes), values, {"stacks": stacks})
    if any(recipe.startswith("fsdp1") for node in nodes for recipe in node.stack):
        report.facts["narrowed"] = narrowed_buffers(run.model, report.holdings)
    run.report(report)


def step_load(run: Run, route: str, strict: bool = True) -> None:
    state = {**run.source, **run.objects}
    seed_torch(run)
    if route == "plain":
        run.model.load_state_dict(state)
    elif route == "reference":
        assert run.subject.reference is not None
        run.subject.reference(run.model, state)
    elif route == "own":
        run.subject.load(run.model, state, run.ctx)
    else:
        LOAD_ROUTES[route](run.model, state, run.ctx, strict)


def step_save(run: Run, route: str, values: bool, every_rank: bool = True) -> None:
    if route == "plain":
        state = run.model.state_dict()
    else:
        state = (run.subject.save if route == "own" else SAVE_ROUTES[route])(run.model, run.ctx)
    if every_rank or run.ctx.rank == 0:
        if not isinstance(state, Mapping):
            raise TypeError(f"save returned a {type(state).__name__} on rank 0, not a dict")
        run.report(Report("saved", dict_holdings(state), values))


def step_name_optimizer(run: Run, route: str) -> None:
    """Reports the keys of an optimizer's state, and the names in its parameter groups."""
    trained = {key: value for key, value in run.model.named_parameters() if value.requires_grad}
    state = groups = list(trained)
    if route != "plain":
        optimizer = torch.optim.Adam(trained.values(), foreach=False)
        for parameter in trained.values():
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
        optimizer.zero_grad()
        save = run.subject.save_optimizer if route == "own" else save_optimizer
        assert save is not None
        saved = save(run.model, optimizer, run.ctx)
        if route == "own" and run.ctx.rank != 0:
            return
        state = list(saved["state"])
        groups = [key for group in saved["param_groups"] for key in group["params"]]
    run.report(Report("optimizer state", dict_holdings(dict.fromkeys(state))))
    run.report(Report("optimizer groups", dict_holdings(dict.fromkeys(groups))))


STEPS: dict[str, Callable[..., None]] = {
    "admit": step_admit,
    "declare": step_declare,
    "build": step_build,
    "simplify": step_simplify,
    "keep_objects": step_keep_objects,
    "describe": step_describe,
    "shard": step_shard,
    "materialize": step_materialize,
    "poison": step_poison,
    "fill": step_fill,
    "observe": step_observe,
    "load": step_load,
    "save": step_save,
    "name_optimizer": step_name_optimizer,
}
