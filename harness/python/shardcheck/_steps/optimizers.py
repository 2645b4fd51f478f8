"""Steps that make, update, save and load an optimizer."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._observe.holdings import Holding, dict_holdings, hold
from ..compat import DTensor, cuda_calls_allowed, dcp, state_api
from ..routes import route_options, save_optimizer
from .arguments import watching_dict
from .hooks import call_hook
from .run import Report, Run


def optimized(run: Run) -> dict[str, tuple[Holding, Any]]:
    """Each parameter under its first name, with the tensor that an optimizer is given for it."""
    first: dict[int, Holding] = {}
    for held in run.holdings():
        if held.role == "parameter":
            first.setdefault(id(held.value), held)
    return {h.key: (h, h.value if h.owner is None else h.owner) for h in first.values()}


def step_make_optimizer(
    run: Run,
    kind: str,
    settings: Mapping[str, Any],
    groups: Sequence[Mapping[str, Any]],
    scheduler: bool,
) -> None:
    """A group's "params" are keys."""
    # PyTorch allows a load into an optimizer only before a backward pass or after its update.
    run.model.zero_grad()
    owners = {key: owner for key, (_, owner) in optimized(run).items()}
    made = []
    for group in groups:
        # A sharding may have dropped or untied a parameter. Other properties report that.
        tensors = {id(owners[key]): owners[key] for key in group["params"] if key in owners}
        made.append({**group, "params": list(tensors.values())})
    run.optimizer = getattr(torch.optim, kind)(made, **settings, foreach=False)
    run.scheduler = torch.optim.lr_scheduler.StepLR(run.optimizer, 1, 0.75) if scheduler else None


def step_update(run: Run, scale: float, unused: str = "", keep_gradients: bool = False) -> None:
    """Each element's gradient depends on its value alone, so no rank needs another's."""
    for key, (held, owner) in optimized(run).items():
        # As in training, FSDP1's original parameters have no gradient where they have no part.
        absent = held.owner is not None and owner.numel() == 0
        if owner.requires_grad and key != unused and not absent:
            # An operator on a DTensor costs far more than one on its local tensor.
            owner.grad = gradient = owner.detach().clone()
            local = gradient._local_tensor if isinstance(gradient, DTensor) else gradient
            local.copy_((local.abs() + 0.25) * scale)
    run.optimizer.step()
    if run.scheduler is not None:
        run.scheduler.step()
    if not keep_gradients:
        run.model.zero_grad()


def step_next_update(run: Run, idle: bool = False, **arguments: Any) -> None:
    """An `idle` update is the subject's own, and is meant to change nothing."""
    if idle:
        assert run.subject.idle_update is not None
        run.subject.idle_update(run.model, run.ctx)
    else:
        step_update(run, **arguments)


@torch.no_grad()
def step_moments(run: Run) -> None:
    """Writes a multiple of each parameter into its state. Squares stay positive."""
    for parameter, state in run.optimizer.state.items():
        for number, name in enumerate(sorted(state.keys() - {"step"})):
            if torch.is_tensor(state[name]):
                values = getattr(parameter, "_local_tensor", parameter) / 2**number
                signed = name in ("exp_avg", "momentum_buffer")
                local = getattr(state[name], "_local_tensor", state[name])
                local.copy_(values if signed else values.abs())


def state_holding(key: str, value: Any, parameter: Holding, owner: Any) -> Holding:
    held = hold(key, "entry", value)
    if parameter.owner is None or held.local is None or value.shape != owner.shape:
        return held
    assert parameter.local is not None
    local = held.local.flatten()[parameter.offset :][: parameter.local.numel()]
    return dataclasses.replace(held, shape=parameter.shape, layout=parameter.layout, local=local)


def group_holdings(groups: Sequence[Mapping[str, Any]]) -> list[Holding]:
    return [
        Holding(f"param_groups.{i}.{name}", "object", sorted(value) if name == "params" else value)
        for i, group in enumerate(groups)
        for name, value in group.items()
    ]


def step_observe_optimizer(run: Run, name: str, state: bool = True) -> None:
    """Reads the optimizer itself, and not its state_dict()."""
    parameters = optimized(run)
    holdings, excused = [], []
    for key, (held, owner) in parameters.items() if state else ():
        if held.owner is not None and held.local is not None and held.local.numel() == 0:
            excused.append(f"state.{key}.")
            continue
        for entry, value in run.optimizer.state.get(owner, {}).items():
            holdings.append(state_holding(f"state.{key}.{entry}", value, held, owner))
    groups = []
    for group in run.optimizer.param_groups:
        members = set(map(id, group["params"]))
        keys = [key for key, (_, owner) in parameters.items() if id(owner) in members]
        groups.append({**group, "params": keys})
    run.report(Report(name, holdings + group_holdings(groups), True, {"excused": excused}))


def saved_holdings(saved: Mapping[str, Any], groups: bool = True) -> list[Holding]:
    """A flattened dict spells its groups in a way of its own, so only its state is taken."""
    if "state" not in saved:
        return dict_holdings({key: saved[key] for key in saved if key.startswith("state.")})
    entries = saved["state"].items()
    state = {f"state.{key}.{name}": item[name] for key, item in entries for name in item}
    return dict_holdings(state) + group_holdings(saved["param_groups"] if groups else ())


def plain_optimizer_state(run: Run) -> dict[str, Any]:
    """The optimizer's own state_dict(), with names in place of numbers."""
    names = {id(owner): key for key, (_, owner) in optimized(run).items()}
    order = [names[id(p)] for group in run.optimizer.param_groups for p in group["params"]]
    saved = run.optimizer.state_dict()
    groups = [{**g, "params": [order[i] for i in g["params"]]} for g in saved["param_groups"]]
    return {"state": {order[i]: item for i, item in saved["state"].items()}, "param_groups": groups}


def optimizer_state(run: Run, route: str, **flags: Any) -> Any:
    if route in ("plain", "state_dict"):
        return copy.deepcopy(run.optimizer.state_dict())
    if route == "own":
        hook = run.subject.save_optimizer
        assert hook is not None
        return call_hook(run, "save_optimizer", None, hook, run.model, run.optimizer, run.ctx)
    with cuda_calls_allowed():
        options = route_options(route, **flags)
        return state_api.get_optimizer_state_dict(run.model, run.optimizer, options=options)


def step_save_optimizer(
    run: Run, route: str, flags: Mapping[str, Any], name: str = "", groups: bool = True
) -> None:
    saved = optimizer_state(run, route, **flags)
    # A save that gathers to rank 0 may still give the other ranks the groups.
    if route == "own" and run.ctx.rank != 0 and not (saved and saved.get("state")):
        saved = {}
    run.saved_optimizer = saved
    if name and (saved or run.ctx.rank == 0):
        shown = plain_optimizer_state(run) if route == "plain" else saved
        run.report(Report(name, saved_holdings(shown, groups), True))


def restore_optimizer(run: Run, route: str, state: Any, **flags: Any) -> None:
    if route in ("plain", "state_dict"):
        run.optimizer.load_state_dict(state)
    elif route == "own":
        hook = run.subject.load_optimizer
        assert hook is not None
        call_hook(run, "load_optimizer", state, hook, run.model, run.optimizer, state, run.ctx)
    else:
        with cuda_calls_allowed():
            options = route_options(route, **flags)
            state_api.set_optimizer_state_dict(
                run.model, run.optimizer, optim_state_dict=state, options=options
            )


def step_load_optimizer(
    run: Run, route: str, flags: Mapping[str, Any], files: bool = False, watch: str = ""
) -> None:
    """Loads what was last saved. With `files`, it passes through Distributed Checkpoint."""
    state = run.saved_optimizer
    if files:
        path = str(run.ctx.dir / "shardcheck-optimizer")
        dcp.save({"optimizer": state}, checkpoint_id=path)
        template = {"optimizer": optimizer_state(run, route, **flags)}
        dcp.load(template, checkpoint_id=path)
        state = template["optimizer"]
    elif route == "broadcast" and run.ctx.rank != 0:
        state = {}
    elif route == "own":
        # A rank that was given nothing gets a copy of the first rank's.
        lacking: list[Any] = [None] * run.ctx.world
        dist.all_gather_object(lacking, not state)
        copies = [state]
        if any(lacking):
            dist.broadcast_object_list(copies)
        state = copies[0]
    with watching_dict(run, watch, lambda: saved_holdings(state)):
        restore_optimizer(run, route, state, **flags)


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
