"""Steps that write, read, load and save a model's state in memory."""

from __future__ import annotations

import copy
import fnmatch
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._observe.holdings import dict_holdings, live_holdings, narrowed_buffers
from .._observe.tree import join
from ..compat import DTensor, offloads
from ..meshes import part_on_mesh
from ..routes import load_by, save_by, state_for
from .arguments import watching_dict
from .building import seed_torch
from .hooks import call_hook
from .run import Report, Run, object_report


def step_keep_objects(run: Run, keys: Sequence[str], replaceable: Sequence[str] = ()) -> None:
    """Of the `replaceable` keys, it keeps none that has one value throughout."""
    state = run.model.state_dict()
    plain = [key for key in replaceable if state[key].numel() > 1]
    plain = [key for key in plain if len(state[key].to(torch.complex128).real.unique()) == 1]
    run.objects = {key: copy.deepcopy(state[key]) for key in keys if key not in plain}


@torch.no_grad()
def step_poison(run: Run, base: int, period: int, spared: Sequence[str] = ()) -> None:
    """Overwrites what a load owes, with `base` plus the rank modulo `period`."""
    for holding in run.holdings():
        if any(holding.key == glob or fnmatch.fnmatchcase(holding.key, glob) for glob in spared):
            continue
        if holding.role != "transient" and holding.local is not None and not holding.subclass:
            is_bool = holding.local.dtype == torch.bool
            holding.local.detach().fill_(False if is_bool else base + run.ctx.rank % period)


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
            part = part_on_mesh(part, holding.value.device_mesh, holding.value.placements)
        if part.shape == holding.local.shape:
            (holding.value if holding.subclass else holding.local.detach()).copy_(part)


def step_observe(run: Run, name: str, values: bool) -> None:
    nodes = run.nodes()
    stacks = [[node.path, node.stack] for node in reversed(nodes) if node.stack]
    report = Report(name, live_holdings(run.model, nodes), values, {"stacks": stacks})
    if run.ctx.device.type == "cuda":
        report.facts.update(device=str(run.ctx.device), offloads=offloads(run.model))
    if run.replaced:
        report.facts["replaced"] = True
    if any(recipe.startswith("fsdp1") for node in nodes for recipe in node.stack):
        report.facts["narrowed"] = narrowed_buffers(run.model, report.holdings)
    run.report(report)


def step_observe_modes(run: Run, name: str) -> None:
    """What a model is besides its tensors."""
    parameters = [held for held in run.holdings() if held.role == "parameter"]
    owners = {held.key: held.value if held.owner is None else held.owner for held in parameters}
    modes = {
        "modules in eval mode": [node.path for node in run.nodes() if not node.module.training],
        "frozen parameters": [key for key, owner in owners.items() if not owner.requires_grad],
        "parameters with gradients": [key for key, p in owners.items() if p.grad is not None],
    }
    run.report(object_report(name, modes))


def step_watch_extra_state(run: Run) -> None:
    """Extra state cannot be poisoned, so what each module is handed back is recorded."""

    def note(key: str, restore: Any, state: Any) -> None:
        run.restored[key] = copy.deepcopy(state)
        restore(state)

    for path, module in run.originals.items():
        if type(module).set_extra_state is not nn.Module.set_extra_state:
            key = join(path, "_extra_state")
            run.restored[key] = "(never restored)"
            vars(module)["set_extra_state"] = functools.partial(note, key, module.set_extra_state)


def step_observe_extra_state(run: Run, name: str) -> None:
    run.report(object_report(name, run.restored))


def step_observe_values(run: Run, name: str, values: Mapping[str, Any] | None = None) -> None:
    """Reports what it is given: what another side should come to, or only that it got this far."""
    run.report(object_report(name, values or {}))


def transposed_storage(value: Any) -> Any:
    """The same values, not contiguous."""
    if not isinstance(value, torch.Tensor) or value.dim() == 0:
        return value
    if value.dim() == 1:
        return value.repeat_interleave(2)[::2]
    return value.transpose(0, -1).contiguous().transpose(0, -1)


def other_values(value: torch.Tensor) -> torch.Tensor:
    return value.double().neg().to(value.dtype) if value.is_floating_point() else value.clone()


def load_state(run: Run, route: str, state: dict[str, Any], strict: bool, **flags: Any) -> Any:
    seed_torch(run)
    if route == "plain":
        return run.model.load_state_dict(state, strict=strict)
    if route == "reference":
        assert run.subject.reference is not None
        return run.subject.reference(run.model, state)
    if route == "own":
        result = call_hook(run, "load", state, run.subject.load, run.model, state, run.ctx)
        if isinstance(result, nn.Module) and result is not run.model:
            run.model, run.replaced = result, True
        return result
    return load_by(route, run.model, state, strict=strict, **flags)


def step_load(
    run: Run,
    route: str,
    strict: bool = True,
    flags: Mapping[str, Any] | None = None,
    keys: Sequence[str] | None = None,
    strided: bool = False,
    other: bool = False,
    saved: bool = False,
    versions: bool = False,
    watch: str = "",
    name: str = "",
    staged: bool = False,
    renamed: Sequence[Mapping[str, str]] = (),
) -> None:
    """Loads the source, its `keys` only, `other` values, or what was last `saved`.

    With `versions`, a saved dict keeps the `_metadata` that has its modules' versions.
    `watch` names reports of the dict before and after; `name`, one of the keys that did not fit.
    A `staged` model gets only its own keys. `renamed` has, for each rank, the source's for them.
    """
    source = {key: other_values(v) for key, v in run.source.items()} if other else run.source
    state = run.saved if saved else {**source, **run.objects}
    if not versions:
        state = {key: state[key] for key in (state if keys is None else keys)}
    if renamed:
        state.update({own: state[key] for own, key in renamed[run.ctx.rank].items()})
    if staged:
        paths = {node.path for node in run.nodes()}
        state = {key: value for key, value in state.items() if key.rpartition(".")[0] in paths}
    if strided:
        state = {key: transposed_storage(value) for key, value in state.items()}
    if route not in ("plain", "reference", "own"):
        state = state_for(route, run.model, state, run.ctx)
    with watching_dict(run, watch, lambda: dict_holdings(state)):
        result = load_state(run, route, state, strict, **flags or {})
    if name and hasattr(result, "missing_keys"):
        lists = {
            kind: sorted(getattr(result, kind)) for kind in ("missing_keys", "unexpected_keys")
        }
        run.report(object_report(name, lists))


def plain_state(run: Run) -> dict[str, Any]:
    """A hook may put a subclass into another dtype. What counts is what the model holds."""
    state = run.model.state_dict()
    for held in run.holdings():
        if held.subclass and held.local is not None and held.key in state:
            state[held.key] = held.local
    return state


def save_state(run: Run, route: str, submodule: str | None = None, **flags: Any) -> Any:
    if route == "plain":
        return plain_state(run)
    if route in ("own", "adapters"):
        hook = run.subject.save if route == "own" else run.subject.save_adapters
        assert hook is not None
        return call_hook(run, "save", None, hook, run.model, run.ctx)
    module = None
    if submodule is not None:
        parent, _, name = submodule.rpartition(".")
        module = run.originals[parent]._modules[name]
    return save_by(route, run.model, module, **flags)


def step_save(
    run: Run,
    route: str,
    values: bool,
    every_rank: bool = True,
    flags: Mapping[str, Any] | None = None,
    keys: Mapping[str, str] | None = None,
    name: str = "saved",
) -> None:
    """`keys` selects and renames what is reported."""
    state = save_state(run, route, **flags or {})
    if every_rank or run.ctx.rank == 0:
        if not isinstance(state, Mapping):
            raise TypeError(f"save returned a {type(state).__name__} on rank 0, not a dict")
        kept = state if keys is None else {new: state[old] for old, new in keys.items()}
        run.report(Report(name, dict_holdings(kept), values))
    run.saved = state


def step_copy_saved(run: Run) -> None:
    run.saved = copy.deepcopy(run.saved)
