"""What a trainer holds, as the holdings of a report."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .holdings import Holding, hold, live_holdings
from .reach import Slot, is_plain, reach, readable, spell, spell_tensor, unfold
from .tree import walk

# Each step reports every tensor, so a larger one is sent as a digest.
_SENT_BYTES_MAX = 1 << 16
# Each step looks for modules, and a long container is nearly always data.
_SEARCHED_ITEMS_MAX = 16


class Spelled(str):
    """Text that a report carries as it is."""

    __slots__ = ()
    __repr__ = str.__str__


def as_text(slot: Slot) -> Holding:
    return Holding(slot.path, "object", Spelled(spell(slot.value)))


def as_holding(slot: Slot) -> Holding:
    is_tensor = isinstance(slot.value, torch.Tensor)
    return hold(slot.path, "entry", slot.value) if is_tensor else as_text(slot)


def module_holdings(slots: list[Slot], names: dict[int, tuple[str, Any]]) -> Iterator[Holding]:
    """A module keeps its first name, so that a later alias does not rename its tensors."""
    modules = {id(slot.value): slot for slot in slots if isinstance(slot.value, nn.Module)}
    inner = {id(child) for slot in modules.values() for child in slot.value._modules.values()}
    for module in (slot.value for key, slot in modules.items() if key not in inner):
        nodes = list(walk(module, {}))
        # Keys leave wrappers out, so the nearest name of either will do.
        path = next(
            s.path for key, s in modules.items() if key in (id(module), id(nodes[0].module))
        )
        path, _ = names.setdefault(id(module), (path, module))
        for holding in live_holdings(module, nodes):
            yield dataclasses.replace(holding, key=f"{path}.{holding.key}")


def abridged(holding: Holding) -> Holding:
    local = holding.local
    if holding.role == "object" or (
        local is not None and readable(local) and local.nbytes <= _SENT_BYTES_MAX
    ):
        return holding
    return Holding(holding.key, "object", Spelled(spell_tensor(local)))


def progress_holdings(
    trainer: Any, returned: Any, names: dict[int, tuple[str, Any]]
) -> list[Holding]:
    """What a step returned, and the parameters and buffers of every module."""
    holdings = [] if returned is None else list(map(as_holding, unfold(Slot("step()", returned))))
    holdings += module_holdings(reach([Slot("trainer", trainer)], _SEARCHED_ITEMS_MAX), names)
    return list(map(abridged, holdings))


def is_optimizer_entry(slot: Slot) -> bool:
    return (isinstance(slot.value, torch.Tensor) or is_plain(slot.value)) and any(
        above.parent is not None
        and isinstance(above.parent.value, torch.optim.Optimizer)
        and above.path.endswith((".state", ".param_groups"))
        for above in slot.lineage()
    )


def restored_holdings(trainer: Any, names: dict[int, tuple[str, Any]]) -> list[Holding]:
    """The state of every module and optimizer, with its layouts."""
    slots = reach([Slot("trainer", trainer)])
    holdings = [held for held in module_holdings(slots, names) if held.role != "transient"]
    holdings += [as_holding(slot) for slot in slots if is_optimizer_entry(slot)]
    return [held for held in holdings if held.role == "object" or readable(held.local)]
