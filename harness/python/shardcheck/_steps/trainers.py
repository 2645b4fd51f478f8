"""Steps that build a user's trainer, and have it step, save and load."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import pathlib
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from .._observe.generators import seed_as_in_a_new_process
from .._observe.holdings import spell_value
from .._observe.training import progress_holdings, restored_holdings
from .._rank.catalog import resolve_params, unspelled_options
from .run import Report, Run

_LOOKS_MAX, _LOOK_SECONDS = 100, 0.02
_METHODS = ("step", "save", "load")


@dataclasses.dataclass
class Progress:
    folder: pathlib.Path
    # How many steps the trainer has made, those before its load included.
    done: int = 0
    loaded: int = 0
    # What an asynchronous save returned.
    pending: Any = None
    # The path under which each module was first seen, by the module's id.
    names: dict[int, tuple[str, Any]] = dataclasses.field(default_factory=dict)


def keep_first_buckets() -> None:
    """DDP regroups its gradients after a process's first step, which changes how sums round.

    On three ranks or more, no resumed run would then equal a straight one bit for bit.
    """
    vars(dist)["Reducer"]._rebuild_buckets = lambda _: False


def step_build_trainer(run: Run, params: Mapping[str, Any], folder: str) -> None:
    seed_as_in_a_new_process()
    keep_first_buckets()
    run.progress = Progress(pathlib.Path(folder))
    run.trainer = run.subject.build(run.ctx, **resolve_params(run.subject, params))
    missing = [name for name in _METHODS if not callable(getattr(run.trainer, name, None))]
    facts = {"class": type(run.trainer).__name__, "missing": missing}
    run.report(Report("trainer", facts={**facts, "options": unspelled_options(run.subject)}))


def step_train(run: Run, number: int, name: str, if_pending: bool = False) -> None:
    """A step that the load has covered is left out."""
    progress = run.progress
    if number <= progress.done or (if_pending and progress.pending is None):
        return
    returned = run.trainer.step()
    progress.done = number
    holdings = progress_holdings(run.trainer, returned, progress.names)
    run.report(Report(name, holdings, with_values=True))


def await_next_step(progress: Progress, saved: int, *_: Any) -> None:
    """Holds a new thread back, but only while the main thread is getting anywhere."""
    sys.setprofile(None)
    clock, spent = time.pthread_getcpuclockid(threading.main_thread().ident or 0), -1.0
    for _look in range(_LOOKS_MAX):
        before, spent = spent, time.clock_gettime(clock)
        if progress.done > saved or spent == before:
            return
        time.sleep(_LOOK_SECONDS)


def step_save_trainer(run: Run, number: int, delays: bool) -> None:
    """With `delays`, a thread that the save starts reads nothing before the next step is over."""
    progress = run.progress
    if number > progress.loaded:
        threading.setprofile(
            functools.partial(await_next_step, progress, number) if delays else None
        )
        returned = run.trainer.save(progress.folder)
        progress.pending = returned if callable(getattr(returned, "result", None)) else None
        run.report(Report("save", facts={"asynchronous": progress.pending is not None}))


def step_await_save(run: Run) -> None:
    threading.setprofile(None)
    pending, run.progress.pending = run.progress.pending, None
    if pending is not None:
        pending.result()


def step_load_trainer(run: Run) -> None:
    progress = run.progress
    returned, step = run.trainer.load(progress.folder), None
    with contextlib.suppress(TypeError):
        step = None if isinstance(returned, bool) else operator.index(returned)
    text = spell_value(returned if step is None else step)
    if step is not None and abs(step) >= 2**31:
        step = None
    progress.done = progress.loaded = step or 0
    run.report(Report("load", facts={"step": step, "text": text}))


def step_observe_restored(run: Run, name: str) -> None:
    run.report(Report(name, restored_holdings(run.trainer, run.progress.names), with_values=True))
