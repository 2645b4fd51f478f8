"""PyTorch's own ways to load and save. Each is a `load` or `save` hook like a user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ._observe.tree import respell, walk
from .api import Context
from .compat import DTensor, ShardedTensor, cuda_calls_allowed, state_api
from .meshes import on_mesh

# The StateDictOptions that make each route.
ROUTE_FLAGS: dict[str, dict[str, bool]] = {
    "sharded": {},
    "full": {"full_state_dict": True},
    "broadcast": {"full_state_dict": True, "broadcast_from_rank0": True},
    "rank0": {"full_state_dict": True, "cpu_offload": True},
}


def route_options(route: str, **flags: Any) -> Any:
    return state_api.StateDictOptions(**{**ROUTE_FLAGS[route], **flags})


def shard_like(value: Any, held: Any, ctx: Context) -> Any:
    """This rank's part of a full `value`, laid out as `held` is but at its own size."""
    if isinstance(held, DTensor):
        if value.shape == held.shape and held._local_tensor.numel() == 0:
            # FSDP2 has a shape of its own for an empty shard.
            return held.to(value.dtype, copy=True)
        return on_mesh(value.to(ctx.device), held.device_mesh, held.placements)
    if isinstance(held, ShardedTensor):
        # Its shards are copies: FSDP1 takes them in only when the dict is loaded.
        for shard in held.local_shards():
            box = zip(shard.metadata.shard_offsets, shard.metadata.shard_sizes)
            part = value[tuple(slice(start, start + size) for start, size in box)]
            shard.tensor = part.to(shard.tensor, copy=True)
        return held
    return value


def state_for(route: str, model: nn.Module, state: dict[str, Any], ctx: Context) -> dict[str, Any]:
    """What a caller of `route` makes of a full state under the plain model's keys."""
    if route == "full" or route == "broadcast":
        return state if route == "full" or ctx.rank == 0 else {}
    if route == "state_dict":
        paths = {node.path: node.wrapped_path for node in walk(model, {})}
        state = {respell(key, paths): value for key, value in state.items()}
    held = model.state_dict() if route == "state_dict" else state_api.get_model_state_dict(model)
    return {key: shard_like(value, held.get(key), ctx) for key, value in state.items()}


def load_by(route: str, model: nn.Module, state: dict[str, Any], **flags: Any) -> Any:
    """Takes what `state_for` gives. Returns the missing and the unexpected keys."""
    if route != "state_dict":
        return state_api.set_model_state_dict(model, state, options=route_options(route, **flags))
    result = model.load_state_dict(state, strict=flags.get("strict", True))
    paths = {node.wrapped_path: node.path for node in walk(model, {})}
    return type(result)(*([respell(key, paths) for key in keys] for keys in result))


def save_by(route: str, model: nn.Module, submodule: Any = None, **flags: Any) -> Any:
    if route == "state_dict":
        paths = {node.wrapped_path: node.path for node in walk(model, {})}
        return {respell(key, paths): value for key, value in model.state_dict().items()}
    only = {} if submodule is None else {"submodules": {submodule}}
    return state_api.get_model_state_dict(model, options=route_options(route, **flags), **only)


def load_hook(route: str) -> Callable[..., None]:
    def load(model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True) -> None:
        load_by(route, model, state_for(route, model, state, ctx), strict=strict)

    return load


def save_hook(route: str) -> Callable[[nn.Module, Context], Any]:
    return lambda model, ctx: save_by(route, model)


def save_optimizer(model: nn.Module, optimizer: torch.optim.Optimizer, ctx: Context) -> Any:
    with cuda_calls_allowed():
        return state_api.get_optimizer_state_dict(model, optimizer)


LOAD_ROUTES = {route: load_hook(route) for route in ("state_dict", "sharded", "full", "broadcast")}
SAVE_ROUTES = {route: save_hook(route) for route in ("state_dict", "sharded", "full", "rank0")}
load_state_dict, load_sharded, load_full, load_broadcast = LOAD_ROUTES.values()
save_state_dict, save_sharded, save_full, save_rank0 = SAVE_ROUTES.values()
