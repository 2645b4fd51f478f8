"""Counts the bytes of the tensors that a rank holds while a step runs."""

from __future__ import annotations

import contextlib
import functools
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .._observe.subclasses import inner_tensors, is_dense
from .run import Report, Run

# How long a collective's thread is given to let go of its tensors, before they count as a peak.
_RELEASE_SECONDS = 0.002


def storages_in(values: Any, device: torch.device) -> list[torch.UntypedStorage]:
    found = []
    for value in tree_leaves(values):
        if not isinstance(value, torch.Tensor):
            continue
        if is_dense(value):
            found += [value.untyped_storage()] if value.device == device else []
        else:
            found += storages_in(inner_tensors(value), device)
    return found


def is_file_backed(storage: torch.UntypedStorage) -> bool:
    """A mapped file costs no memory that the kernel cannot take back."""
    if storage.resizable() or storage.device.type != "cpu":
        return False
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            low, high = (int(end, 16) for end in line.split()[0].split(b"-"))
            if low <= storage.data_ptr() < high:
                return line.split()[4] != b"0"
    return False


def model_storages(run: Run) -> list[torch.UntypedStorage]:
    tensors: list[Any] = [*run.model.parameters(), *run.model.buffers()]
    tensors += [holding.local for holding in run.holdings() if not holding.subclass]
    return list({id(found): found for found in storages_in(tensors, run.ctx.device)}.values())


def compute(operator: Any, args: Any, kwargs: Any) -> Any:
    """The driver takes a rank that stands in this function to be at work, and not waiting."""
    return operator(*args, **kwargs)


def communicate(operator: Any, args: Any, kwargs: Any) -> Any:
    """A dispatch mode runs below the ledger's key, and would hide the calls that this one makes."""
    core: Any = torch._C
    if operator.namespace == "c10d":
        return operator(*args, **kwargs)
    with core._SetExcludeDispatchKeyGuard(core.DispatchKey.ADInplaceOrView, False):
        return operator(*args, **kwargs)


class StorageCounter(TorchDispatchMode):
    """Follows each storage that an operator makes on one device, until it is freed.

    The CPU allocator keeps no statistics. Its profiler misses what gloo's threads free, and the
    resident size depends on what malloc keeps.
    """

    def __init__(self, device: torch.device, ignored: Iterable[torch.UntypedStorage]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = device
        self.ignored = {id(storage): storage for storage in ignored}
        self.sizes: dict[int, int] = {}
        self.watches: dict[int, Any] = {}
        # Filled from any thread, and emptied by the one that counts.
        self.freed: list[int] = []
        self.total = self.peak = self.largest = 0
        self.has_communicated = False

    def count_held(self, storages: Iterable[torch.UntypedStorage]) -> None:
        for storage in storages:
            self.count(storage)
        self.largest = 0

    def forget_freed(self) -> None:
        while self.freed:
            key = self.freed.pop()
            self.total -= self.sizes.pop(key)
            del self.watches[key]

    def count(self, storage: torch.UntypedStorage) -> None:
        self.forget_freed()
        key, size = id(storage), storage.nbytes()
        if key not in self.sizes:
            self.watches[key] = weakref.ref(storage, lambda _: self.freed.append(key))
        growth = size - self.sizes.get(key, 0)
        self.sizes[key] = size
        self.total += growth
        self.largest = max(self.largest, growth)
        if self.total > self.peak and self.has_communicated:
            self.has_communicated = False
            time.sleep(_RELEASE_SECONDS)
            self.forget_freed()
        self.peak = max(self.peak, self.total)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(
            kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            and hasattr(kind, "__tensor_flatten__")
            for kind in types
        ):
            # A DTensor or another wrapper: its operators on plain tensors come back here.
            return NotImplemented
        communicates = "c10d" in func.namespace
        given = storages_in((args, kwargs), self.device)
        result = (communicate if communicates else compute)(func, args, kwargs or {})
        old = set() if func is torch.ops.aten.lift_fresh.default else set(map(id, given))
        self.forget_freed()
        for storage in storages_in(result, self.device):
            is_old = id(storage) in old or id(storage) in self.ignored
            if id(storage) in self.sizes or not (is_old or is_file_backed(storage)):
                self.count(storage)
        self.has_communicated |= communicates
        return result


@contextlib.contextmanager
def counting_resizes(counter: StorageCounter) -> Iterator[None]:
    """FSDP gathers into storages that it resizes, which no operator does."""
    storage_class: Any = torch.UntypedStorage
    resize = storage_class.resize_

    @functools.wraps(resize)
    def counted(storage: torch.UntypedStorage, size: int) -> Any:
        result = resize(storage, size)
        if storage.device == counter.device:
            counter.count(storage)
        return result

    storage_class.resize_ = counted
    try:
        yield
    finally:
        storage_class.resize_ = resize


def ask_budget(run: Run, kind: str) -> dict[str, Any]:
    budget = run.subject.memory_budget
    budget = budget.get(kind) if isinstance(budget, Mapping) else budget
    if budget is None:
        return {}
    try:
        budget = budget(run.model, run.ctx) if callable(budget) else budget
        if budget < 0:
            raise ValueError(f"{budget} is not a number of bytes")
        return {} if budget == math.inf else {"budget": min(int(budget), 2**62)}
    except Exception as error:
        return {"bad_budget": f"{type(error).__name__}: {error}"}


def count_memory(run: Run, kind: str, step: Callable[[], None]) -> None:
    """Performs a `kind` of step, "load" or "save", and reports the most that tensors took."""
    facts = ask_budget(run, kind)
    counter = StorageCounter(run.ctx.device, storages_in(run.source, run.ctx.device))
    counter.count_held(model_storages(run))
    before = counter.total
    # Sending a report takes memory that is not the step's.
    reports: list[Report] = []
    report, run.report = run.report, reports.append
    try:
        with counting_resizes(counter), counter:
            step()
    finally:
        run.report = report
    counter.forget_freed()
    after = sum(counter.sizes.get(id(storage), 0) for storage in model_storages(run))
    facts.update(peak=counter.peak, shards=max(before, after), largest=counter.largest)
    for made in (*reports, Report(f"memory in {kind}", facts=facts)):
        report(made)
