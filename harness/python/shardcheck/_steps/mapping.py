"""Steps that build, load, read and run a mapping's destination."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .._observe.holdings import Holding, dict_holdings, hold
from .._observe.tree import join
from .._rank.catalog import resolve_params
from ..api import MappingSubject
from .building import same_randomness
from .run import Report, Run
from .running import named_outputs


def mapping_of(run: Run) -> MappingSubject:
    assert isinstance(run.subject, MappingSubject)
    return run.subject


def step_pass(run: Run, number: int, order: int = 0) -> None:
    """Makes a copy of one pass the source. `order` is -1 to reverse its keys, or shuffles them."""
    if not run.passes:
        for key, tensor in run.source.items():
            prefix, _, name = key.partition("/")
            run.passes.setdefault(prefix, {})[name] = tensor
    # No rank may overwrite a file that a slower one is still reading, or has mapped.
    run.folders.append(run.ctx.dir)
    run.ctx = dataclasses.replace(run.ctx, dir=run.folders[0] / f"load-{len(run.folders)}")
    run.ctx.dir.mkdir(exist_ok=True)
    items = list({**run.passes["0"], **run.passes.get(str(number), {})}.items())
    if order < 0:
        items.reverse()
    elif order > 0:
        random.Random(order).shuffle(items)
    # A load may write to what it is given. Tied keys go on sharing their storage.
    copies: dict[Any, torch.Tensor] = {}
    run.source = {}
    for key, tensor in items:
        mark = tensor.data_ptr() if tensor.numel() else key
        if mark not in copies:
            copies[mark] = tensor.clone()
        run.source[key] = copies[mark].detach()


def is_destination(value: Any) -> bool:
    if isinstance(value, nn.Module):
        return True
    return isinstance(value, (list, tuple)) and all(isinstance(m, nn.Module) for m in value)


def adopt_destination(run: Run, destination: Any) -> None:
    run.destination = destination
    run.adopt(destination if isinstance(destination, nn.Module) else nn.ModuleList(destination))


def step_into(run: Run, params: Mapping[str, Any], dtype: str) -> None:
    run.params = resolve_params(run.subject, params)
    run.ctx = dataclasses.replace(run.ctx, dtype=getattr(torch, dtype))
    run.replaced = False
    # The last pass's destination goes before the next is built.
    adopt_destination(run, None)
    into = mapping_of(run).into
    if into is not None:
        with same_randomness(run):
            destination = into(run.ctx, **run.params)
        if not is_destination(destination):
            kind = type(destination).__name__
            raise TypeError(f"into returned a {kind}, not a module or a list of modules")
        adopt_destination(run, destination)


def step_load_destination(run: Run, seed: int, again: bool) -> None:
    """`again` is for the driver's own use."""
    with same_randomness(run, seed):
        result = run.subject.load(run.destination, {**run.source, **run.objects}, run.ctx)
    # load_state_dict returns a tuple, and some loaders an empty list of keys.
    if is_destination(result) and (isinstance(result, nn.Module) or len(result) > 0):
        run.replaced |= result is not run.destination
        adopt_destination(run, result)


def destination_holdings(run: Run) -> list[Holding]:
    """An engine may keep weights, or what it derives from them, in plain attributes."""
    holdings = run.holdings()
    known = {id(held.value) for held in holdings} | {held.key for held in holdings}
    for node in run.nodes():
        for name, value in vars(node.module).items():
            key = join(node.path, name)
            if isinstance(value, torch.Tensor) and known.isdisjoint((id(value), key)):
                held = hold(key, "transient", value)
                holdings += [held] if held.local is not None and not value.is_sparse else []
    return holdings


def step_observe_destination(run: Run, name: str, values: bool) -> None:
    run.report(Report(name, destination_holdings(run), values, {"replaced": run.replaced}))


def describe_part(part: Any) -> dict[str, Any]:
    texts, numbers = ("key", "source", "by"), ("offsets", "start", "shape")
    if not isinstance(part, Mapping) or not {"key", "source", "offsets"} <= set(part):
        raise TypeError(f"declares must give dicts with key, source and offsets, not {part!r}")
    for name in part.keys() - {*texts, *numbers}:
        raise TypeError(f"a declared part has no '{name}'; it takes {', '.join(texts + numbers)}")
    return {
        name: str(value) if name in texts else [int(number) for number in value]
        for name, value in part.items()
    }


def step_declared_parts(run: Run, name: str) -> None:
    declares = mapping_of(run).declares
    assert declares is not None
    parts = [describe_part(part) for part in declares(run.destination, run.ctx)]
    run.report(Report(name, facts={"parts": parts}))


def step_save_destination(run: Run, name: str) -> None:
    state = run.subject.save(run.destination, run.ctx)
    if run.ctx.rank == 0:
        if not isinstance(state, Mapping):
            raise TypeError(f"save returned a {type(state).__name__} on rank 0, not a dict")
        run.report(Report(name, dict_holdings(state), True))


@torch.no_grad()
def step_destination_outputs(run: Run, name: str) -> None:
    hook = mapping_of(run).into_outputs or run.subject.outputs
    outputs = named_outputs(run, hook, run.destination, optional=True)
    if outputs:
        run.report(Report(name, dict_holdings(outputs), True))


@torch.no_grad()
def step_mend(run: Run, prefix: str) -> None:
    """Takes back the last mend, and writes the tensors of this one into the destination."""
    run.cleanup.close()
    for held in destination_holdings(run):
        values = run.passes.get(prefix, {}).get(f"{run.ctx.rank}/{held.key}")
        if values is not None and held.local is not None:
            target = held.local.detach()
            run.cleanup.callback(target.copy_, target.clone())
            target.copy_(values)
