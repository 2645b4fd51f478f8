"""Walks all that an object can reach, and names each thing by its attribute path."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import hashlib
import itertools
import numbers
import operator
import pathlib
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .generators import state_of
from .holdings import hold, spell_value, tensor_bytes

_SLOTS_MAX = 200_000
_ITEMS_MAX = 2000
_UNFOLDED_DEPTH_MAX = 6
# A longer list of plain values is one value.
_PLAIN_ITEMS_MAX = 32
_SPELLED_ELEMENTS_MAX = 4
_PLAIN = (
    type(None),
    str,
    bytes,
    bytearray,
    numbers.Number,
    enum.Enum,
    pathlib.PurePath,
    range,
    datetime.date,
    datetime.timedelta,
)
_MODULE_MACHINERY = frozenset(vars(nn.Module())) - {"training"}
# Their objects hold the process's plumbing, and nothing of a run.
_CLOSED_PACKAGES = (
    *("logging", "threading", "concurrent", "multiprocessing", "asyncio", "queue", "weakref"),
    *("typing", "tqdm", "torch._", "torch.fx", "torch.distributed.fsdp", "torch.utils.hooks"),
    *("torch.distributed._composable", "torch.distributed.device_mesh", "shardcheck.api"),
)

if TYPE_CHECKING:
    Put = Callable[[Any], Any]
    # A path's next part, the value there, and how to replace it.
    Edge = tuple[str, Any, Put | None]


@dataclasses.dataclass
class Slot:
    path: str
    value: Any
    # Replaces the value where it is held. None if that cannot be done.
    put: Put | None = None
    parent: Slot | None = None

    def lineage(self) -> Iterator[Slot]:
        yield self
        if self.parent is not None:
            yield from self.parent.lineage()


def is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple, collections.deque)):
        return len(value) > _PLAIN_ITEMS_MAX and all(isinstance(item, _PLAIN) for item in value)
    return isinstance(value, (*_PLAIN, set, frozenset, torch.dtype)) or is_array(value)


def is_array(value: Any) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "tobytes")


def readable(tensor: torch.Tensor | None) -> bool:
    """FSDP frees the storage under tensors that keep their shape."""
    if tensor is None or tensor.is_meta:
        return False
    return tensor.numel() == 0 or tensor.untyped_storage().nbytes() > 0


def digest(data: bytes) -> str:
    return "#" + hashlib.sha256(data).hexdigest()[:12]


def spell_tensor(local: torch.Tensor | None) -> str:
    if local is None or not readable(local):
        return "a tensor whose values cannot be read"
    if 0 < local.numel() <= _SPELLED_ELEMENTS_MAX:
        return f"tensor({local.tolist()}, {local.dtype})"
    return f"{local.dtype} {list(local.shape)} {digest(tensor_bytes(local))}"


def spell_key(key: Any, names: Mapping[int, str], position: int) -> str:
    if isinstance(key, (*_PLAIN, tuple)):
        return spell_value(key)
    return names.get(id(key), f"<{position}>")


def spell(value: Any) -> str:
    """Text that is equal in two processes if the value is, apart from what it holds."""
    kind = type(value).__name__
    if isinstance(value, torch.Tensor):
        return spell_tensor(hold("", "entry", value).local)
    if is_array(value) and value.size > _SPELLED_ELEMENTS_MAX and not value.dtype.hasobject:
        return f"{value.dtype} {list(value.shape)} {digest(value.tobytes())}"
    if is_plain(value):
        return spell_value(value.tolist() if is_array(value) else value)
    if (state := state_of(value)) is not None:
        return "state " + digest(repr(state).encode())
    if isinstance(value, dict):
        keys = sorted(spell_key(key, {}, 0) for key in itertools.islice(value, _ITEMS_MAX))
        return f"{kind} of {len(value)} {digest(repr(keys).encode())}" if value else "empty"
    if isinstance(value, (list, tuple, collections.deque)):
        return f"sequence of {len(value)}" if value else "empty"
    return kind


def attributes(value: Any) -> Iterator[Edge]:
    table = getattr(value, "__dict__", None) if type(value).__dictoffset__ else None
    skipped = _MODULE_MACHINERY if isinstance(value, nn.Module) else ()
    for name, item in list(table.items()) if isinstance(table, dict) else ():
        if name not in skipped:
            yield f".{name}", item, functools.partial(operator.setitem, table, name)
    for owner in type(value).__mro__:
        for name, member in vars(owner).items() if "__slots__" in vars(owner) else ():
            if isinstance(member, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    yield (
                        f".{name}",
                        member.__get__(value),
                        functools.partial(member.__set__, value),
                    )


def items(value: Any, names: Mapping[int, str], most: int) -> Iterator[Edge]:
    pairs = dict.items(value) if isinstance(value, dict) else enumerate(value)
    for position, (key, item) in enumerate(list(itertools.islice(pairs, _ITEMS_MAX))):
        if position >= most and not isinstance(item, nn.Module):
            continue
        put = None if isinstance(value, tuple) else functools.partial(operator.setitem, value, key)
        yield f"[{spell_key(key, names, position)}]", item, put


def captured(value: Any) -> Iterator[Edge]:
    """What a function, a suspended generator or a built-in iterator holds."""
    if isinstance(value, types.MethodType):
        yield ".__self__", value.__self__, None
    elif isinstance(value, functools.partial):
        yield from (
            (f".{name}", getattr(value, name), None) for name in ("func", "args", "keywords")
        )
    elif isinstance(value, types.FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            with contextlib.suppress(ValueError):
                put = functools.partial(setattr, cell, "cell_contents")
                yield f".<{name}>", cell.cell_contents, put
    elif isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        yield from (
            (f".<{name}>", item, None)
            for name, item in dict(frame.f_locals if frame else {}).items()
        )
    elif type(value).__module__ in ("builtins", "itertools") and hasattr(value, "__next__"):
        with contextlib.suppress(TypeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield ".<position>", value.__reduce__()[1:], None


def edges(value: Any, names: Mapping[int, str], most: int = _ITEMS_MAX) -> Iterator[Edge]:
    if isinstance(value, torch.Tensor):
        if value.requires_grad and value.is_leaf:
            yield ".grad", value.grad, functools.partial(setattr, value, "grad")
        return
    is_closed = str(type(value).__module__).startswith(_CLOSED_PACKAGES)
    if isinstance(value, (type, types.ModuleType)) or state_of(value) is not None:
        return
    if is_closed and not isinstance(
        value, (nn.Module, torch.optim.Optimizer, torch.amp.GradScaler)
    ):
        return
    if isinstance(value, (dict, list, tuple, collections.deque)):
        yield from items(value, names, most)
    yield from captured(value)
    yield from attributes(value)


def members(module: nn.Module) -> Iterator[Edge]:
    for table in (module._parameters, module._buffers, module._modules):
        for name, item in list(table.items()):
            yield f".{name}", item, functools.partial(operator.setitem, table, name)


def unfold(slot: Slot, depth: int = _UNFOLDED_DEPTH_MAX) -> Iterator[Slot]:
    """A result and all inside it, under every path that leads there."""
    yield slot
    if depth and not is_plain(slot.value) and not isinstance(slot.value, torch.Tensor):
        for suffix, item, _ in edges(slot.value, {}):
            yield from unfold(Slot(slot.path + suffix, item), depth - 1)


def reach(roots: list[Slot], most: int = _ITEMS_MAX) -> list[Slot]:
    """Nearest first. An object has one slot, and a module's tensors are named by the module.

    Of a container's items it takes the first `most`, and further modules.
    """
    slots: list[Slot] = []
    names: dict[int, str] = {}
    waiting: collections.deque[Slot] = collections.deque()

    def visit(slot: Slot) -> None:
        value = slot.value
        if type(value) in weakref.ProxyTypes:
            return
        if is_plain(value) or (type(value) is tuple and not value):
            slots.append(slot)
        elif id(value) not in names:
            names[id(value)] = slot.path
            slots.append(slot)
            waiting.append(slot)
            for suffix, item, put in members(value) if isinstance(value, nn.Module) else ():
                visit(Slot(slot.path + suffix, item, put, slot))

    for root in roots:
        visit(root)
    while waiting and len(slots) < _SLOTS_MAX:
        slot = waiting.popleft()
        # Users' proxies and mocks may raise at a look, which says nothing about a resume.
        with contextlib.suppress(Exception):
            for suffix, item, put in edges(slot.value, names, most):
                with contextlib.suppress(Exception):
                    visit(Slot(slot.path + suffix, item, put, slot))
    return slots
