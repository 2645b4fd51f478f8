"""Steps that list a trainer's state, and carry parts of it from one run into another.

The files in between are this program's own, in its private folder.
"""

from __future__ import annotations

import contextlib
import functools
import io
import pathlib
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._observe.generators import global_generators, set_state, state_of
from .._observe.holdings import hold
from .._observe.reach import Slot, reach, readable
from .._observe.training import as_text
from .run import Report, Run


def all_slots(run: Run) -> list[Slot]:
    """The global generators, the trainer, and the variables of the file that defines it."""
    roots = [Slot(name, generator) for name, generator in global_generators().items()]
    slots = reach([*roots, Slot("trainer", run.trainer)])
    table = vars(sys.modules.get(type(run.trainer).__module__, sys))
    seen = {id(slot.value) for slot in slots}
    variables = [
        Slot(name, value, lambda new, name=name: table.update({name: new}))  # type: ignore[misc]
        for name, value in table.items()
        if not name.startswith("__") and not callable(value)
    ]
    return slots + [s for s in reach(variables) if s.parent is None or id(s.value) not in seen]


def step_observe_state(run: Run, name: str) -> None:
    holdings, parents, flags = [], {}, []
    for slot in all_slots(run):
        with contextlib.suppress(Exception):
            holdings.append(as_text(slot))
            parents[slot.path] = slot.parent.path if slot.parent else ""
            if (
                isinstance(slot.value, (type(None), bool, str, pathlib.PurePath))
                or callable(slot.value)
                or slot.path.endswith(".grad")
            ):
                flags.append(slot.path)
    run.report(Report(name, holdings, facts={"parents": parents, "flags": flags}))


def carriers(slots: list[Slot], paths: Sequence[str]) -> list[Slot]:
    """For each path, the nearest slot that can take another value."""
    wanted, found = set(paths), {}
    for slot in slots:
        for above in slot.lineage() if slot.path in wanted else ():
            if above.put or torch.is_tensor(above.value) or state_of(above.value) is not None:
                found[above.path] = above
                break
    return list(found.values())


def kept_file(run: Run, folder: str) -> pathlib.Path:
    return pathlib.Path(folder, f"kept-{run.ctx.rank}")


def step_keep_state(run: Run, folder: str, paths: Sequence[str]) -> None:
    """A module or a tensor that a value only refers to is kept as its path, not as a copy."""
    slots, kept = all_slots(run), {}
    shared = {id(s.value): s.path for s in slots if isinstance(s.value, (nn.Module, torch.Tensor))}

    class Keeper(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            path = shared.get(id(value))
            is_own = (
                path is None
                or path == slot.path
                or path.startswith((f"{slot.path}[", f"{slot.path}."))
            )
            return None if is_own else path

    for slot in carriers(slots, paths):
        state, data = state_of(slot.value), io.BytesIO()
        # What cannot be carried over stays unconfirmed.
        with contextlib.suppress(Exception):
            Keeper(data).dump(slot.value if state is None else state)
            kept[slot.path] = data.getvalue()
    kept_file(run, folder).write_bytes(pickle.dumps(kept))


def put_back(slot: Slot, value: Any) -> None:
    if state_of(slot.value) is not None:
        set_state(slot.value, value)
        return
    old, new = (hold("", "entry", one).local for one in (slot.value, value))
    if old is not None and new is not None and readable(old) and old.shape == new.shape:
        old.detach().copy_(new.detach())
    elif slot.put is not None:
        slot.put(value)


def step_put_back(run: Run, folder: str, paths: Sequence[str]) -> None:
    slots, kept = all_slots(run), pickle.loads(kept_file(run, folder).read_bytes())
    shared = {slot.path: slot.value for slot in slots}

    class Finder(pickle.Unpickler):
        def persistent_load(self, path: str) -> Any:
            return shared[path]

    # An attribute that only a step sets is not there yet.
    for path in set(paths) - shared.keys():
        owner, _, name = path.rpartition(".")
        if owner in shared and name.isidentifier():
            slots.append(Slot(path, None, functools.partial(setattr, shared[owner], name)))
    for slot in carriers(slots, paths):
        with contextlib.suppress(Exception):
            put_back(slot, Finder(io.BytesIO(kept[slot.path])).load())
