"""A real model's values: mapped from the driver's file, and sent back a block at a time."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._observe.holdings import dict_holdings
from .._rank.catalog import resolve_params
from .run import Report, Run

BLOCK_BYTES = 4 << 20


def map_tensor(entry: Mapping[str, Any], maps: dict[str, mmap.mmap]) -> torch.Tensor:
    """Ranks share the file's pages, and one that writes to a page gets a copy of its own."""
    if entry["file"] not in maps:
        with open(entry["file"], "rb") as file:
            maps[entry["file"]] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    dtype = getattr(torch, entry["dtype"])
    count = torch.Size(entry["shape"]).numel()
    flat = torch.frombuffer(maps[entry["file"]], dtype=dtype, count=count, offset=entry["offset"])
    # A view would have a base, which a tensor from a checkpoint does not.
    return flat.view(entry["shape"]).detach()


def tensor_blocks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that make up `tensor` in row-major order, none larger than a block."""
    size = tensor.numel() * tensor.element_size()
    if size <= BLOCK_BYTES:
        yield tensor
    elif len(tensor) == 1:
        yield from tensor_blocks(tensor[0])
    else:
        for rows in tensor.split(max(1, BLOCK_BYTES * len(tensor) // size)):
            yield from tensor_blocks(rows)


def step_weights(run: Run, params: Mapping[str, Any]) -> None:
    """Reports the subject's real weights, or where the driver can read them."""
    weights = run.subject.weights
    if callable(weights):
        weights = weights(**resolve_params(run.subject, params))
    if isinstance(weights, (str, os.PathLike)):
        run.report(Report("weights", facts={"path": os.path.abspath(weights)}))
    elif isinstance(weights, Mapping):
        run.report(Report("weights", dict_holdings(weights), True))
    else:
        raise TypeError(f"weights returned a {type(weights).__name__}, not a dict or a path")
