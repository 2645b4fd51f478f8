"""Keeps the import paths of modules that now lie in a sub-package. Stored files import some."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from typing import Any

_KEPT_THEIR_NAMES = {
    "_rank": "catalog codec joining ledger meeting packages probes rank server wire",
    "_steps": "building control large memory optimizers run running settings state_steps stores",
    "_observe": "holdings stack_shards subclasses tree",
}
MOVED = {
    **{name: f"{to}.{name}" for to, names in _KEPT_THEIR_NAMES.items() for name in names.split()},
    **{
        f"hf_{n}": f"hf.{n}"
        for n in ("inputs", "models", "parallel", "pretrained", "shrink", "sizes")
    },
    **{
        f"stack_{n}": f"stacks.{n}"
        for n in ("accelerate", "base", "deepspeed", "fabric", "peft", "xla")
    },
    "facts": "_rank.packages",
    "stack_torchtitan": "stacks.titan",
    "steps": "_steps",
}


class MovedModules(importlib.abc.Loader):
    """Gives the module itself under its old name, so that both names share its state."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package, _, old = name.partition(".")
        is_moved = package == __package__ and old in MOVED
        return importlib.util.spec_from_loader(name, self) if is_moved else None

    def exec_module(self, module: Any) -> None:
        new = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = importlib.import_module(f".{new}", __package__)
