"""Spares DTensor a run on fake tensors for each new shape that an elementwise operator meets.

That run only tells it the shape, strides and dtype of the result, and costs far more than the
operator does. Cases draw new shapes all the time. Placements are still worked out for each.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Hashable
from typing import Any

import torch

# These lack the tag `pointwise`.
_ALIKE = ("detach", "copy_", "_to_copy", "zero_", "empty_like", "zeros_like", "full_like")
_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format, str, bool, type(None))
# Whether these give row-major strides depends on the sizes.
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)


@functools.lru_cache(None)
def is_elementwise(operator: Any) -> bool:
    return torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in _ALIKE


def is_row_major(meta: Any) -> bool:
    stride = 1
    for size, actual in zip(reversed(meta.shape), reversed(meta.stride)):
        # A size is symbolic while a graph is traced.
        if type(size) is not int or size == 0 or actual != stride:
            return False
        stride *= size
    return True


def kind_of_call(schema: Any) -> tuple[Hashable, Any] | None:
    """What the call shares with those of other sizes, and the one form that its tensors have."""
    if not is_elementwise(schema.op):
        return None
    kinds: list[Any] = []
    metas = set()
    for name, value in (*enumerate(schema.args_schema), *schema.kwargs_schema.items()):
        meta = getattr(value, "tensor_meta", None)
        if meta is not None and is_row_major(meta):
            metas.add(meta)
        elif not isinstance(value, (int, float, *_SETTINGS)) or value in _CHANNELS_LAST:
            return None
        kinds.append((name, value if isinstance(value, _SETTINGS) else type(value)))
    if len(metas) != 1:
        return None
    (meta,) = metas
    # A scalar is promoted by rules of its own.
    return (schema.op, meta.dtype, torch.get_default_dtype(), not meta.shape, *kinds), meta


def remembering(infer: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Where torch has said that a result is formed like its arguments, that holds at any size."""
    dtypes: dict[Hashable, torch.dtype] = {}

    @functools.wraps(infer)
    def remembered(propagator: Any, schema: Any) -> Any:
        call = kind_of_call(schema)
        if call is None:
            return infer(propagator, schema)
        kind, meta = call
        if kind in dtypes:
            return meta._replace(dtype=dtypes[kind])
        result = infer(propagator, schema)
        if type(result) is type(meta) and result._replace(dtype=meta.dtype) == meta:
            dtypes[kind] = result.dtype
        return result

    return remembered


def remember_elementwise_results() -> None:
    """The method is private. A release without it is only slower."""
    with contextlib.suppress(ImportError, AttributeError):
        owner = importlib.import_module(
            "torch.distributed.tensor._sharding_prop"
        ).ShardingPropagator
        owner._propagate_tensor_meta_non_cached = remembering(
            owner._propagate_tensor_meta_non_cached
        )
