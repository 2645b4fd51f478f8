"""Declare subjects for the `shardcheck` command. Importing this does not import torch."""

from .api import Context, Subject, changing, choice, ints, invariant, subject, tolerance
from .calls import on_ranks

__all__ = [
    "Context",
    "Subject",
    "changing",
    "choice",
    "ints",
    "invariant",
    "on_ranks",
    "subject",
    "tolerance",
]
