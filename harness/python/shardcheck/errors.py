"""Exceptions as data."""

from __future__ import annotations

import dis
import traceback
from typing import Any


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` made it, and not an operation that failed."""
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return (
        last is not None
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def describe_error(error: BaseException) -> dict[str, Any]:
    stack = list(traceback.extract_tb(error.__traceback__))
    try:
        text = str(error)
        # Distributed Checkpoint raises one type from one place, with each rank's cause inside.
        if type(error).__name__ == "CheckpointException":
            failures = error.failures  # type: ignore[attr-defined]
            cause, cause_stack = failures[min(failures)]
            text = f"{type(cause).__name__}: {cause} (on ranks {sorted(failures)})"
            stack += cause_stack
    except Exception:
        text = "<its __str__ raised>"
    frames = [
        {"file": frame.filename, "line": frame.lineno or 0, "function": frame.name}
        for frame in stack
    ]
    name = type(error).__name__
    return {"type": name, "text": text, "frames": frames, "deliberate": is_deliberate(error)}


class BadTarget(Exception):
    """A target that needs no file names nothing usable. The driver prints the text alone."""


class TargetUnavailable(Exception):
    """Such a target cannot be checked here. The driver prints the text alone."""
