"""Random generators of torch, NumPy and Python, behind one interface."""

from __future__ import annotations

import contextlib
import importlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

# The states in which the user's file left the global generators that it touched.
_left_by_import: dict[str, Any] = {}


def state_of(generator: Any) -> Any:
    """None if it is no generator."""
    if isinstance(generator, torch.Generator):
        return bytes(generator.get_state().tolist())
    if isinstance(generator, random.Random) and not isinstance(generator, random.SystemRandom):
        return generator.getstate()
    numpy = sys.modules.get("numpy.random")
    if numpy and isinstance(generator, numpy.RandomState):
        return as_lists(generator.get_state(legacy=False))
    if numpy and isinstance(generator, (numpy.Generator, numpy.BitGenerator)):
        return as_lists(getattr(generator, "bit_generator", generator).state)
    return None


def as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: as_lists(item) for key, item in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def global_generators() -> dict[str, Any]:
    found: dict[str, Any] = {"torch's global generator": torch.default_generator}
    if torch.cuda.is_initialized():
        found["CUDA's global generator"] = torch.cuda.default_generators[
            torch.cuda.current_device()
        ]
    if "numpy" in sys.modules:
        found["NumPy's global generator"] = importlib.import_module("numpy.random.mtrand")._rand
    return {**found, "Python's global generator": vars(random)["_inst"]}


@contextlib.contextmanager
def noting_seeds() -> Iterator[None]:
    """Goes round the import of the user's file."""
    before = {name: state_of(generator) for name, generator in global_generators().items()}
    yield
    for name, generator in global_generators().items():
        if state_of(generator) != before.get(name):
            _left_by_import[name] = state_of(generator)


def seed_as_in_a_new_process() -> None:
    """Forks share torch's and NumPy's seeds, which would hide a trainer that sets none.

    They lose Python's, which the user's file may have set as it was imported.
    """
    for name, generator in global_generators().items():
        if name in _left_by_import:
            set_state(generator, _left_by_import[name])
        elif getattr(generator, "device", torch.device("cpu")).type == "cpu":
            generator.seed()
