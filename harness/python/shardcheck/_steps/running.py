"""Steps that run the model."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from .._observe.holdings import dict_holdings
from .._observe.uses import self_contained
from ..compat import DTensor
from .building import same_randomness
from .control import PlainModule
from .run import Report, Run


def named_outputs(
    run: Run, hook: Any = None, model: Any = None, optional: bool = False
) -> Mapping[str, Any]:
    """In eval mode, so that neither dropout nor running statistics depend on the rank."""
    if isinstance(run.originals[""], PlainModule):
        return {"output": run.model(torch.zeros(1, device=run.ctx.device))}
    hook = hook or run.subject.outputs
    modes = [(module, module.training) for module in run.model.modules()]
    run.model.eval()
    with same_randomness(run):
        outputs = hook(run.model if model is None else model, run.ctx, **run.params)
    for module, training in modes:
        module.training = training
    if outputs is None and optional:
        return {}
    if isinstance(outputs, torch.Tensor):
        return {"output": outputs}
    if not isinstance(outputs, Mapping):
        raise TypeError(f"outputs returned a {type(outputs).__name__}, not a tensor or a dict")
    return outputs


@torch.no_grad()
def step_outputs(run: Run, name: str, optional: bool = False) -> None:
    """If they are `optional`, as on a stage of a pipeline, a rank may have none."""
    outputs = named_outputs(run, optional=optional)
    if outputs or not optional:
        run.report(Report(name, dict_holdings(outputs), True))


@torch.no_grad()
def step_observe_calls(run: Run, name: str) -> None:
    # The property that runs the model says so if it fails.
    with contextlib.suppress(Exception):
        paths = self_contained(run.originals, lambda: named_outputs(run))
        run.report(Report(name, facts={"self_contained": paths}))


def step_rehearse(run: Run, history: str, key: str = "") -> None:
    """Gives the model a past: a pass, or the freezing of the parameter `key`."""
    if history == "freeze":
        held = next(holding for holding in run.holdings() if holding.key == key)
        (held.value if held.owner is None else held.owner).requires_grad_(False)
        return
    with torch.set_grad_enabled(history != "inference"):
        outputs = named_outputs(run, optional=True).values()
    if history == "backward":
        trained = [out for out in outputs if getattr(out, "requires_grad", False)]
        terms = [out.full_tensor() if isinstance(out, DTensor) else out for out in trained]
        if terms:
            torch.stack([term.float().sum() for term in terms]).sum().backward()
