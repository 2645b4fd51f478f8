"""Exceptions as data."""

from __future__ import annotations

import traceback
from typing import Any


def describe_error(error: BaseException) -> dict[str, Any]:
    frames = [
        {"file": frame.filename, "line": frame.lineno or 0, "function": frame.name}
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    try:
        text = str(error)
    except Exception:
        text = "<its __str__ raised>"
    return {"type": type(error).__name__, "text": text, "frames": frames}
