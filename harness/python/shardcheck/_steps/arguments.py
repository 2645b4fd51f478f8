"""Reports what a call does to the dict that it is given."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import torch

from .._observe.holdings import Holding
from .._observe.reach import readable
from .run import Report, Run


def blank_if_freed(held: Holding) -> Holding:
    """A tensor whose storage was freed keeps its shape, and reading it would crash."""
    local = held.local
    if local is None or local.is_meta or readable(local):
        return held
    blank = torch.empty(local.shape, dtype=local.dtype, device="meta")
    return dataclasses.replace(held, local=blank)


@contextlib.contextmanager
def watching_dict(run: Run, name: str, entries: Callable[[], list[Holding]]) -> Iterator[None]:
    """The call may replace an entry and also spoil the tensor that was there, so both are seen."""
    if not name:
        yield
        return
    given = entries()
    run.report(Report(f"{name} before", given, True))
    yield
    run.report(Report(f"{name} as given", list(map(blank_if_freed, given)), True))
    run.report(Report(name, list(map(blank_if_freed, entries())), True))
