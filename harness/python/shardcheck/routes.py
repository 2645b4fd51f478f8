"""PyTorch's own ways to load and save. Each is a `load` or `save` hook like a user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .api import Context
from .compat import DTensor, ShardedTensor, distribute_tensor, state_api
from .tree import respell, walk


def shard_like(value: Any, held: Any, ctx: Context) -> Any:
    """This rank's part of a full `value`, laid out as `held` is but at its own size."""
    if isinstance(held, DTensor):
        return distribute_tensor(value.to(ctx.device), held.device_mesh, held.placements)
    if isinstance(held, ShardedTensor):
        # Its shards are copies: FSDP1 takes them in only when the dict is loaded.
        for shard in held.local_shards():
            box = zip(shard.metadata.shard_offsets, shard.metadata.shard_sizes)
            part = value[tuple(slice(start, start + size) for start, size in box)]
            shard.tensor = part.to(shard.tensor, copy=True)
        return held
    return value


def load_state_dict(
    model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True
) -> None:
    """The model's own method, given DTensors where it holds them and keys as it spells them."""
    paths = {node.path: node.wrapped_path for node in walk(model, {})}
    held = model.state_dict()
    state = {respell(key, paths): value for key, value in state.items()}
    state = {key: shard_like(value, held.get(key), ctx) for key, value in state.items()}
    model.load_state_dict(state, strict=strict)


def load_sharded(
    model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True
) -> None:
    held = state_api.get_model_state_dict(model)
    state = {key: shard_like(value, held.get(key), ctx) for key, value in state.items()}
    state_api.set_model_state_dict(model, state, options=state_api.StateDictOptions(strict=strict))


def load_full(model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True) -> None:
    options = state_api.StateDictOptions(full_state_dict=True, strict=strict)
    state_api.set_model_state_dict(model, state, options=options)


def load_broadcast(
    model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True
) -> None:
    options = state_api.StateDictOptions(
        full_state_dict=True, broadcast_from_rank0=True, strict=strict
    )
    state_api.set_model_state_dict(model, state if ctx.rank == 0 else {}, options=options)


def save_state_dict(model: nn.Module, ctx: Context) -> Any:
    paths = {node.wrapped_path: node.path for node in walk(model, {})}
    return {respell(key, paths): value for key, value in model.state_dict().items()}


def save_sharded(model: nn.Module, ctx: Context) -> Any:
    return state_api.get_model_state_dict(model)


def save_full(model: nn.Module, ctx: Context) -> Any:
    options = state_api.StateDictOptions(full_state_dict=True)
    return state_api.get_model_state_dict(model, options=options)


def save_rank0(model: nn.Module, ctx: Context) -> Any:
    options = state_api.StateDictOptions(full_state_dict=True, cpu_offload=True)
    return state_api.get_model_state_dict(model, options=options)


def save_optimizer(model: nn.Module, optimizer: torch.optim.Optimizer, ctx: Context) -> Any:
    return state_api.get_optimizer_state_dict(model, optimizer)


LOAD_ROUTES: dict[str, Callable[..., None]] = {
    "state_dict": load_state_dict,
    "sharded": load_sharded,
    "full": load_full,
    "broadcast": load_broadcast,
}

SAVE_ROUTES: dict[str, Callable[[nn.Module, Context], Any]] = {
    "state_dict": save_state_dict,
    "sharded": save_sharded,
    "full": save_full,
    "rank0": save_rank0,
}
