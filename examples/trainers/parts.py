"""What the trainers share: a model with dropout, data, and a mark for whole checkpoints."""

import os
import pathlib
import re

import torch
import torch.distributed as dist
from torch import Tensor, nn

import shardcheck as sc

SIZES = dict(width=sc.ints(2, 6))
STEPS = 6
# The ranks have met already. These only keep a framework from looking for an address.
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")


class Regression(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, width), nn.Dropout(0.3), nn.Linear(width, 1))

    def forward(self, rows: Tensor) -> dict[str, Tensor]:
        return {"loss": (self.layers(rows) - 1).float().square().mean()}


def make_rows(count: int, seed: int = 0) -> Tensor:
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(seed))


def mark_whole(checkpoint: pathlib.Path) -> None:
    """Once every rank has written its files."""
    dist.barrier()
    if dist.get_rank() == 0:
        (checkpoint / "whole").touch()
    dist.barrier()


def newest_whole(folder: pathlib.Path) -> pathlib.Path:
    marked = (mark.parent for mark in folder.glob("*/whole"))
    return max(marked, key=lambda checkpoint: int(re.sub(r"\D", "", checkpoint.name)))
