"""What the steps of one case share."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from .._observe.holdings import Holding, live_holdings
from .._observe.tree import Node, walk
from ..api import Context, Subject


@dataclasses.dataclass
class Report:
    """What a step saw. Steps name it, and the driver looks it up by that name."""

    name: str
    holdings: list[Holding] = dataclasses.field(default_factory=list)
    with_values: bool = False
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)


def object_report(name: str, values: Mapping[str, Any]) -> Report:
    return Report(name, [Holding(key, "object", value) for key, value in values.items()])


@dataclasses.dataclass
class Run:
    """One process's part in one case."""

    subject: Subject
    ctx: Context
    # The checkpoint's tensors, on the CPU.
    source: dict[str, Any]
    # Takes each report at once: later steps may change the tensors in it.
    report: Callable[[Report], None]
    model: nn.Module = dataclasses.field(init=False)
    originals: dict[str, nn.Module] = dataclasses.field(init=False)
    # What the model was built from.
    params: dict[str, Any] = dataclasses.field(default_factory=dict)
    # State that is not a tensor cannot be generated, so the model's own is loaded back.
    objects: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What each watched module's set_extra_state was last given.
    restored: dict[str, Any] = dataclasses.field(default_factory=dict)
    optimizer: Any = None
    scheduler: Any = None
    # What the last save of the model and of the optimizer returned.
    saved: Any = None
    saved_optimizer: Any = None
    # The checkpoints of a trace, by their numbers.
    passes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # What `ctx.dir` was before each of them.
    folders: list[Any] = dataclasses.field(default_factory=list)
    # A mapping's destination as its hooks know it.
    destination: Any = None
    # What syncs its weights to that destination, or what a trainer's function returned.
    trainer: Any = None
    progress: Any = None
    # The socket to the driver's watch on file operations.
    watch: Any = None
    # Whether a load has returned a model in place of the one that it was given.
    replaced: bool = False
    # Undoes what the case changed in the process.
    cleanup: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    def adopt(self, model: nn.Module) -> None:
        self.model, self.optimizer, self.scheduler = model, None, None
        self.originals = dict(model.named_modules(remove_duplicate=False))

    def nodes(self) -> list[Node]:
        return list(walk(self.model, self.originals))

    def holdings(self) -> list[Holding]:
        return live_holdings(self.model, self.nodes())
