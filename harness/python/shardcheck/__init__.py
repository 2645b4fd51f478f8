"""Declare subjects for the `shardcheck` command. Importing this does not import torch."""

import sys

from ._moved import MovedModules
from .api import (
    Context,
    Subject,
    changing,
    choice,
    ints,
    invariant,
    mapping,
    subject,
    tolerance,
    trainer,
)
from .calls import on_ranks

sys.meta_path.append(MovedModules())

__all__ = [
    "Context",
    "Subject",
    "changing",
    "choice",
    "ints",
    "invariant",
    "mapping",
    "on_ranks",
    "subject",
    "tolerance",
    "trainer",
]
