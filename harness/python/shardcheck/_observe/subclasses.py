"""Reads tensor subclasses, whose bytes need not be their values."""

from __future__ import annotations

from typing import Any

import torch

# What quantisation libraries call the method that gives the values back.
_DEQUANTIZERS = ("get_original_weight", "dequantize")


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its bytes are its values. A subclass that handles dispatch may store anything."""
    own_dispatch = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not (own_dispatch or tensor.layout != torch.strided or tensor.is_quantized)


def dequantizer(tensor: Any) -> Any:
    for name in _DEQUANTIZERS:
        if getattr(type(tensor), name, None) is not getattr(torch.Tensor, name, None):
            return getattr(tensor, name)
    return None


def inner_tensors(tensor: Any) -> dict[str, torch.Tensor]:
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return {name: getattr(tensor, name) for name in names}


def main_part(tensor: Any) -> str | None:
    """The first inner tensor with the shape and the dtype of the whole."""
    inner = inner_tensors(tensor).items()
    alike = (name for name, t in inner if (t.shape, t.dtype) == (tensor.shape, tensor.dtype))
    return next(alike, None)


@torch.no_grad()
def dense_values(tensor: Any) -> torch.Tensor | None:
    """The values that a subclass stands for, or None if it does not say."""
    values = None
    if dequantizer(tensor) is not None:
        values = dequantizer(tensor)()
    elif (name := main_part(tensor)) is not None:
        values = getattr(tensor, name)
    if values is None or values is tensor or values.shape != tensor.shape:
        return None
    return values.detach() if is_dense(values) else dense_values(values)


def unread_parts(tensor: Any) -> dict[str, torch.Tensor]:
    """The inner tensors that `dense_values` does not depend on."""
    if dequantizer(tensor) is not None:
        return {}
    main = main_part(tensor)
    return {name: part for name, part in inner_tensors(tensor).items() if name != main}


def granule_of(tensor: Any) -> int:
    """How many elements of a quantised tensor share their scales. 0 for other tensors."""
    if dequantizer(tensor) is None:
        return 0
    sizes = [getattr(tensor, name, 1) for name in ("block_size", "scaler_block_size")]
    return int(sizes[0] * sizes[1]) if all(isinstance(size, int) for size in sizes) else 1
