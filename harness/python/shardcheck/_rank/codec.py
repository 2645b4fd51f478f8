"""Tensors and reports as JSON and bytes. NumPy may be absent, so nothing here uses it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._observe.holdings import Holding, spell_value, tensor_bytes
from .._steps.large import BLOCK_BYTES, map_tensor, tensor_blocks
from .._steps.run import Report


def decode_tensors(entries: Sequence[dict[str, Any]], blob: bytearray) -> dict[str, torch.Tensor]:
    """Tied keys share storage, as they do in a checkpoint that torch.load returns."""
    tensors: dict[str, torch.Tensor] = {}
    maps: dict[str, Any] = {}
    for entry in entries:
        if "same_as" in entry:
            tensors[entry["key"]] = tensors[entry["same_as"]].detach()
            continue
        if "file" in entry:
            tensors[entry["key"]] = map_tensor(entry, maps)
            continue
        dtype = getattr(torch, entry["dtype"])
        tensor = tensors[entry["key"]] = torch.empty(entry["shape"], dtype=dtype, device="cpu")
        if entry["bytes"]:
            start = ctypes.c_char.from_buffer(blob, entry["offset"])
            ctypes.memmove(tensor.data_ptr(), ctypes.addressof(start), entry["bytes"])
    return tensors


def encode_holding(holding: Holding, layouts: list[dict[str, Any]], home: torch.device) -> Any:
    """An object is a pair of key and text. A tensor's layout is an index in `layouts`."""
    if holding.role == "object":
        return holding.key, spell_value(holding.value)
    entry: dict[str, Any] = {"key": holding.key, "role": holding.role}
    if holding.subclass:
        entry.update(subclass=holding.subclass, granule=holding.granule)
    if not layouts or layouts[-1] != holding.layout:
        layouts.append(holding.layout)
    local = holding.local
    entry.update(
        dtype=str((holding.value if local is None else local).dtype),
        layout=len(layouts) - 1,
        identity=id(holding.value),
        shape=holding.shape,
    )
    if local is not None:
        entry.update(
            local_shape=local.shape,
            trainable=(holding.value if holding.owner is None else holding.owner).requires_grad,
            address=holding.address(),
        )
        if not holding.is_contiguous():
            entry["contiguous"] = False
        if local.is_meta:
            entry["meta"] = True
        elif local.device != home:
            entry["away"] = str(local.device)
    return entry


def encode_report(
    report: Report, home: torch.device
) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
    """The messages to send. Values that outgrow one go ahead of the report, in blocks."""
    layouts: list[dict[str, Any]] = []
    entries = [encode_holding(holding, layouts, home) for holding in report.holdings]
    tensors, total = [], 0
    for entry, holding in zip(entries, report.holdings):
        if report.with_values and holding.local is not None and not holding.local.is_meta:
            tensors.append(holding.local)
            entry["bytes"] = holding.local.numel() * holding.local.element_size()
            total += entry["bytes"]
    if total > BLOCK_BYTES:
        while tensors:
            for block in tensor_blocks(tensors.pop(0).detach()):
                yield {"event": "values"}, [tensor_bytes(block)]
    message = {"event": "report", "name": report.name, "facts": report.facts}
    yield {**message, "layouts": layouts, "holdings": entries}, list(map(tensor_bytes, tensors))
