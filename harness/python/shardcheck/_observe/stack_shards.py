"""Finds this rank's shards in the stacks that keep them outside a module's parameters.

Each is recognised by what it leaves on the model, so none is imported.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn


@dataclasses.dataclass
class FlatShard:
    """A run of a flattened parameter. `local` shares storage with the stack's own tensor."""

    owners: list[tuple[nn.Module, str]]
    shape: tuple[int, ...]
    start: int
    local: torch.Tensor


def cut_run(
    owners: list[Any], shape: Any, shard: torch.Tensor, shard_start: int, trainable: bool
) -> FlatShard:
    """`shard` begins at element `shard_start` of the parameter, and may overhang either end."""
    start = min(max(shard_start, 0), math.prod(shape))
    end = min(max(shard_start + shard.numel(), 0), math.prod(shape))
    local = shard.detach().view(-1)[max(start - shard_start, 0) :][: end - start]
    return FlatShard(owners, tuple(shape), start, local.requires_grad_(trainable))


def zero3_shards(model: nn.Module) -> Iterator[FlatShard]:
    """ZeRO-3 empties each parameter, and hangs an equal, padded part of it on `ds_tensor`."""
    owners: dict[Any, list[Any]] = {}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if getattr(parameter, "ds_tensor", None) is not None:
                owners.setdefault(parameter, []).append((module, name))
    for parameter, places in owners.items():
        shard = parameter.ds_tensor
        start = dist.get_rank(parameter.ds_process_group) * shard.numel()
        yield cut_run(places, parameter.ds_shape, shard, start, parameter.requires_grad)


def xla_shards(unit: Any) -> Iterator[FlatShard]:
    """XLA's FSDP moves the shards to the unit, whether of one parameter or of several joined."""
    for (_, owner, name), shard in zip(unit.full_param_infos, unit.sharded_params):
        members = [(owner, name, shard._orig_size)]
        aliases = list(unit.shared_full_param_infos)
        if unit.flatten_parameters:
            flat = unit._fsdp_wrapped_module.flat_params[int(name.rpartition("_")[2])]
            members = [(m, n, s) for (_, m, n), s in zip(flat._param_infos, flat._param_shapes)]
            aliases = flat._shared_param_infos
        start = unit.rank * shard.numel()
        for module, member, shape in members:
            tied = [(m, n) for _, _, m, n, *first in aliases if first == [module, member]]
            yield cut_run([(module, member), *tied], shape, shard, start, shard.requires_grad)
            start -= math.prod(shape)


def stack_shards(model: nn.Module) -> Iterator[FlatShard]:
    yield from zero3_shards(model)
    for module in model.modules():
        if "full_param_infos" in vars(module):
            yield from xla_shards(module)
