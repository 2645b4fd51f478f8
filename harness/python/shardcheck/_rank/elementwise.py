"""Spares DTensor from working out an elementwise operator's result for each new shape.

It runs the operator on fake tensors and prices every choice of placements, which costs far more
than the operator does. Cases draw new shapes all the time.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch

from ..compat import Replicate, Shard, shard_order

# These lack the tag `pointwise`.
_ALIKE = ("detach", "copy_", "_to_copy", "zero_", "empty_like", "zeros_like", "full_like")
_SETTINGS = (torch.dtype, torch.device, torch.layout, torch.memory_format, str, bool, type(None))
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# Whether these give row-major strides depends on the sizes.
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)

if TYPE_CHECKING:
    Propagate = Callable[[Any, Any], Any]


@functools.lru_cache(None)
def is_elementwise(operator: Any) -> bool:
    alike = torch.Tag.pointwise in operator.tags or operator.overloadpacket.__name__ in _ALIKE
    return alike and operator.namespace == "aten"


@functools.lru_cache(None)
def only_copies_or_updates(operator: Any) -> bool:
    name = operator.overloadpacket.__name__
    return bool(name in ("detach", "clone") or (name.endswith("_") and not name.startswith("_")))


def is_row_major(meta: Any) -> bool:
    stride = 1
    for size, actual in zip(reversed(meta.shape), reversed(meta.stride)):
        # A size is symbolic while a graph is traced.
        if type(size) is not int or size == 0 or actual != stride:
            return False
        stride *= size
    return True


def kind_of_call(schema: Any) -> tuple[Hashable, Any] | None:
    """What the call shares with those on other tensors, and the one spec that its tensors have."""
    if not is_elementwise(schema.op):
        return None
    kinds: list[Any] = []
    specs = []
    for name, value in (*enumerate(schema.args_schema), *schema.kwargs_schema.items()):
        meta = getattr(value, "tensor_meta", None)
        if meta is not None and is_row_major(meta):
            specs.append(value)
        elif not isinstance(value, (int, float, *_SETTINGS)) or value in _CHANNELS_LAST:
            return None
        kinds.append((name, value if isinstance(value, _SETTINGS) else type(value)))
    if not specs or any(spec != specs[0] for spec in specs[1:]):
        return None
    return (schema.op, *kinds), specs[0]


def remembering_forms(infer: Propagate) -> Propagate:
    """Where torch has said that a result is formed like its arguments, that holds at any size.

    What has kept two of the usual floating-point dtypes keeps the others.
    """
    dtypes: dict[Hashable, torch.dtype] = {}
    kept: dict[Hashable, set[torch.dtype]] = collections.defaultdict(set)

    @functools.wraps(infer)
    def remembered(propagator: Any, schema: Any) -> Any:
        call = kind_of_call(schema)
        if call is None:
            return infer(propagator, schema)
        meta = call[1].tensor_meta
        if meta.dtype in _FLOATS and (only_copies_or_updates(schema.op) or len(kept[call[0]]) > 1):
            return meta
        # A scalar is promoted by rules of its own.
        kind = call[0], meta.dtype, torch.get_default_dtype(), not meta.shape
        if kind in dtypes:
            return meta._replace(dtype=dtypes[kind])
        result = infer(propagator, schema)
        if type(result) is type(meta) and result._replace(dtype=meta.dtype) == meta:
            dtypes[kind] = result.dtype
            if result == meta and meta.dtype in _FLOATS:
                kept[call[0]].add(meta.dtype)
        return result

    return remembered


def fit_on_mesh(spec: Any) -> Hashable:
    """How the tensor lies, and for each cut whether it leaves parts empty or uneven."""
    shape, cuts = spec.tensor_meta.shape, [1] * len(spec.tensor_meta.shape)
    fits = []
    for placement, ranks in zip(spec.placements, spec.mesh.shape):
        if type(placement) is Shard:
            cuts[placement.dim] *= ranks
            size, parts = shape[placement.dim], cuts[placement.dim]
            fits.append((size < parts, size % parts == 0))
    return spec.mesh.shape, spec.placements, shard_order(spec), *fits


def remembering_placements(propagate: Propagate) -> Propagate:
    """Where torch has left a result on its arguments' ranks, it does so for all that fit alike."""
    results: dict[Hashable, Any] = {}

    @functools.wraps(propagate)
    def remembered(propagator: Any, schema: Any) -> Any:
        call = kind_of_call(schema)
        if call is None or not {*map(type, call[1].placements)} <= {Shard, Replicate}:
            return propagate(propagator, schema)
        kind, spec = (call[0], fit_on_mesh(call[1])), call[1]
        if kind in results:
            meta = propagator._propagate_tensor_meta_non_cached(schema)
            return results[kind](spec.shallow_copy_with_tensor_meta(meta))
        result = propagate(propagator, schema)
        meta = getattr(result.output_spec, "tensor_meta", None)
        if meta is not None and result == type(result)(spec.shallow_copy_with_tensor_meta(meta)):
            results[kind] = type(result)
        return result

    return remembered


def remember_elementwise_results() -> None:
    """The methods are private. A release without them is only slower."""
    with contextlib.suppress(ImportError, AttributeError):
        owner = importlib.import_module(
            "torch.distributed.tensor._sharding_prop"
        ).ShardingPropagator
        owner._propagate_tensor_meta_non_cached = remembering_forms(
            owner._propagate_tensor_meta_non_cached
        )
        owner.propagate_op_sharding_non_cached = remembering_placements(
            owner.propagate_op_sharding_non_cached
        )
