"""Settings of the whole process, which no load or save should change."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable
from typing import Any

import torch

from .run import Run, object_report

_BACKEND_FLAGS = (
    "cuda.matmul.allow_tf32",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cudnn.allow_tf32",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.enabled",
    "mkldnn.enabled",
)

_SETTINGS: dict[str, Callable[[], Any]] = {
    "torch.get_default_dtype()": torch.get_default_dtype,
    "the default device": lambda: torch.empty(0).device,
    "torch.is_grad_enabled()": torch.is_grad_enabled,
    "torch.get_deterministic_debug_mode()": torch.get_deterministic_debug_mode,
    "torch.get_float32_matmul_precision()": torch.get_float32_matmul_precision,
    "torch.backends.flags_frozen()": torch.backends.flags_frozen,
    "torch.is_anomaly_enabled()": torch.is_anomaly_enabled,
    "torch.get_num_threads()": torch.get_num_threads,
    "os.getcwd()": os.getcwd,
}


def torch_settings() -> dict[str, Any]:
    """A setting that cannot be read is left out, so that its becoming unreadable shows."""
    values = {}
    for name, read in _SETTINGS.items():
        with contextlib.suppress(RuntimeError, OSError):
            values[name] = read()
    for flag in _BACKEND_FLAGS:
        with contextlib.suppress(RuntimeError, AttributeError):
            values[f"torch.backends.{flag}"] = operator.attrgetter(flag)(torch.backends)
    return values


def step_observe_settings(run: Run, name: str) -> None:
    variables = {f"os.environ[{key!r}]": value for key, value in os.environ.items()}
    run.report(object_report(name, {**torch_settings(), **variables}))


def step_unsettle(run: Run, dtype: str) -> None:
    """Leaves the defaults, so that code which resets a setting, and does not restore it, shows."""

    def change(read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
        run.cleanup.callback(write, read())
        write(value)

    change(torch.get_default_dtype, torch.set_default_dtype, getattr(torch, dtype))
    change(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode, 1)
    change(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "high")
    if not torch.backends.flags_frozen():
        cudnn = torch.backends.cudnn
        for flag in ("allow_tf32", "benchmark", "deterministic"):
            run.cleanup.callback(setattr, cudnn, flag, getattr(cudnn, flag))
            setattr(cudnn, flag, not getattr(cudnn, flag))


def step_settle(run: Run) -> None:
    # Code that froze the flags has been reported, and its process is not used again.
    with contextlib.suppress(RuntimeError):
        run.cleanup.close()
