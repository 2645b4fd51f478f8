"""Runs a subject's own load or save, and reports what it does round PyTorch's state-dict call.

The driver can then tell a fault inside that call from one that the hook makes before or after it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

from .._observe.holdings import Holding, dict_holdings, spell_value, tensor_bytes
from .._observe.reach import readable
from ..compat import state_api
from .run import Report, Run

# PyTorch's functions for each step.
CALLS = {
    "load": ("set_model_state_dict", "set_state_dict"),
    "save": ("get_model_state_dict", "get_state_dict"),
    "load_optimizer": ("set_optimizer_state_dict", "set_state_dict"),
    "save_optimizer": ("get_optimizer_state_dict", "get_state_dict"),
}
FLAGS = ("full_state_dict", "broadcast_from_rank0", "cpu_offload", "strict")
# Of a larger tensor, only the start is digested.
DIGESTED_ELEMENTS = 4096

_running: list[RunningHook] = []


def digest(held: Holding) -> str:
    """To be compared with others of this process."""
    local = held.local
    if local is None:
        return spell_value(held.value) if held.role == "object" else held.subclass
    while local.numel() > DIGESTED_ELEMENTS:
        local = local[0] if local.dim() > 1 else local[:DIGESTED_ELEMENTS]
    values = tensor_bytes(local) if readable(local) else None
    form = held.role, held.shape, str(held.layout), local.dtype, local.requires_grad
    return str(hash((form, values)))


def flattened(state: Any, prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in state.items() if isinstance(state, Mapping) else ():
        if isinstance(value, Mapping) and not str(key).endswith("_extra_state"):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def digests(state: Any) -> dict[str, str]:
    # A memory budget is not charged for these.
    with _disable_current_modes():
        return {held.key: digest(held) for held in dict_holdings(dict(flattened(state)))}


class RunningHook:
    def __init__(self, run: Run, step: str, state: Any) -> None:
        self.run, self.step, self.state = run, step, state
        self.called = False
        self.began = self.snapshot()

    def snapshot(self) -> dict[str, Any]:
        """Digests of what the step acts on, and of the dict that it is given or is to return."""
        held: dict[str, str] = {}
        # A hook may call PyTorch while its framework has the model in a state that we cannot read.
        with contextlib.suppress(Exception), _disable_current_modes():
            if self.step.endswith("optimizer"):
                held = digests(self.run.optimizer.state_dict())
            else:
                held = {holding.key: digest(holding) for holding in self.run.holdings()}
        return {"held": held, "dict": digests(self.state)}

    def report(self, moment: str, entries: Any = None, **facts: Any) -> None:
        facts.update(moment=moment, now=self.snapshot())
        self.run.report(Report("hook", dict_holdings(entries or {}), facts=facts))

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        of_optimizer = self.step.endswith("optimizer")
        # A state dict that is given by position comes last.
        last = args[-1] if args else None
        passed = kwargs.get("optim_state_dict" if of_optimizer else "model_state_dict", last)
        options = kwargs.get("options") or state_api.StateDictOptions()
        self.called = True
        self.report(
            "call",
            passed if isinstance(passed, Mapping) and not of_optimizer else None,
            began=self.began,
            passed=digests(passed),
            on_meta=any(parameter.is_meta for parameter in self.run.model.parameters()),
            **{flag: bool(getattr(options, flag, False)) for flag in FLAGS},
        )
        result = function(*args, **kwargs)
        if self.step.startswith("save"):
            self.state = result[of_optimizer] if isinstance(result, tuple) else result
        self.report("return")
        return result


def call_hook(run: Run, step: str, state: Any, hook: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a `hook` that does the work of `step`. `state` is the dict among its `arguments`."""
    running = RunningHook(run, step, state)
    _running.append(running)
    try:
        result = hook(*arguments)
    finally:
        _running.pop()
    if running.called:
        if step.startswith("save") and result is not None:
            running.state = result
        running.report("end")
    return result


def watch_state_calls() -> None:
    """Must precede the import of a user's file, which may take these functions by name."""

    def watch(name: str, function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if _running and name in CALLS[_running[-1].step]:
                return _running[-1].call(function, *args, **kwargs)
            return function(*args, **kwargs)

        setattr(state_api, name, watched)

    for name in {name for names in CALLS.values() for name in names}:
        watch(name, getattr(state_api, name))
