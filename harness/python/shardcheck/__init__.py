"""Declare subjects for the `shardcheck` command. Importing this does not import torch."""

from .api import Context, Subject, changing, choice, ints, subject, tolerance

__all__ = ["Context", "Subject", "changing", "choice", "ints", "subject", "tolerance"]
