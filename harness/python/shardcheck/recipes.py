"""Built-in ways to wrap a module. Each is a `shard(model, ctx)` hook like a user's own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .api import Context
from .compat import (
    FSDPModule,
    FullyShardedDataParallel,
    Partial,
    Replicate,
    Shard,
    apply_activation_checkpointing,
    checkpoint_wrapper,
    fsdp1_api,
    fully_shard,
)
from .meshes import grid_mesh, parallelize_layers, place_parameters

COLLECTIONS = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


def materialize(model: nn.Module, ctx: Context) -> nn.Module:
    """Gives meta tensors storage. Unlike a bare `to_empty`, it keeps ties."""
    slots: list[tuple[Any, str, torch.Tensor]] = [
        (table, name, tensor)
        for module in model.modules()
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None
    ]
    if not any(tensor.is_meta for _, _, tensor in slots):
        return model
    # FSDP2 must see each move, so it goes through _apply and is not assigned.
    model._apply(lambda t: torch.empty_like(t, device=ctx.device) if t.is_meta else t)
    first: dict[int, Any] = {}
    for table, name, tensor in slots:
        table[name] = first.setdefault(id(tensor), table[name])
    return model


def is_container(module: nn.Module) -> bool:
    """Whether `module` is a collection that is indexed and never called."""
    return isinstance(module, COLLECTIONS) and type(module).forward is nn.Module.forward


def fsdp2(model: nn.Module, ctx: Context) -> nn.Module:
    if is_container(model) and isinstance(model, (nn.ModuleList, nn.ModuleDict)):
        # fully_shard refuses these, so each member is a unit.
        for child in model.children():
            if not isinstance(child, FSDPModule):
                fsdp2(child, ctx)
    else:
        fully_shard(model, mesh=ctx.mesh)
    return model


def hsdp(model: nn.Module, ctx: Context) -> nn.Module:
    return fsdp2(model, dataclasses.replace(ctx, mesh=grid_mesh(ctx, "replicate", "shard")))


def tp(model: nn.Module, ctx: Context) -> nn.Module:
    return parallelize_layers(model, ctx.mesh)


def fsdp2_tp(model: nn.Module, ctx: Context) -> nn.Module:
    mesh = grid_mesh(ctx, "dp", "tp")
    return fsdp2(parallelize_layers(model, mesh["tp"]), dataclasses.replace(ctx, mesh=mesh["dp"]))


def placed(*placements: Any) -> Callable[[nn.Module, Context], nn.Module]:
    """A recipe that makes every parameter a bare DTensor."""

    def place(model: nn.Module, ctx: Context) -> nn.Module:
        mesh = ctx.mesh if len(placements) == 1 else grid_mesh(ctx, "rows", "columns")
        return place_parameters(materialize(model, ctx), mesh, placements)

    return place


def keep_stage(model: nn.Module, index: int, count: int) -> nn.Module:
    """Splits a model by hand, as torch.distributed.pipelining has it: other layers become None."""
    lists = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
    layers: list[tuple[nn.Module, str]] = []
    for key, child in model.named_children():
        parent, members = (
            (child, child.named_children()) if isinstance(child, lists) else (model, [(key, child)])
        )
        layers += [(parent, name) for name, member in members if list(member.parameters())]
    stages = min(count, len(layers))
    for number, (parent, name) in enumerate(layers):
        if number * stages // len(layers) != index * stages // count:
            parent._modules[name] = None
    return model


def pipeline(model: nn.Module, ctx: Context) -> nn.Module:
    return keep_stage(materialize(model, ctx), ctx.rank, ctx.world)


def pipeline_fsdp2(model: nn.Module, ctx: Context) -> nn.Module:
    mesh = grid_mesh(ctx, "pp", "dp")
    stage = keep_stage(model, mesh.get_coordinate()[0], mesh.shape[0])
    return fsdp2(stage, dataclasses.replace(ctx, mesh=mesh["dp"]))


def expert(model: nn.Module, ctx: Context) -> nn.Module:
    """The parameters with the most dimensions are taken for stacks of experts."""
    dims = max([2, *(parameter.dim() for parameter in model.parameters())])
    return place_parameters(materialize(model, ctx), ctx.mesh, [Shard(0)], dims)


def expert_fsdp2(model: nn.Module, ctx: Context) -> nn.Module:
    mesh = grid_mesh(ctx, "dp", "ep")
    model = expert(model, dataclasses.replace(ctx, mesh=mesh["ep"]))
    return fsdp2(model, dataclasses.replace(ctx, mesh=mesh["dp"]))


def fsdp1(model: nn.Module, ctx: Context, use_orig_params: bool = False) -> nn.Module:
    wrapped: nn.Module = FullyShardedDataParallel(
        materialize(model, ctx), device_id=ctx.device, use_orig_params=use_orig_params
    )
    return wrapped


def fsdp1_orig_params(model: nn.Module, ctx: Context) -> nn.Module:
    return fsdp1(model, ctx, use_orig_params=True)


def fsdp1_hybrid(model: nn.Module, ctx: Context) -> nn.Module:
    wrapped: nn.Module = FullyShardedDataParallel(
        materialize(model, ctx),
        device_id=ctx.device,
        use_orig_params=True,
        sharding_strategy=fsdp1_api.ShardingStrategy.HYBRID_SHARD,
        device_mesh=grid_mesh(ctx, "replicate", "shard"),
    )
    return wrapped


def ddp(model: nn.Module, ctx: Context) -> nn.Module:
    return nn.parallel.DistributedDataParallel(materialize(model, ctx))


def checkpoint(model: nn.Module, ctx: Context) -> nn.Module:
    wrapped: nn.Module = checkpoint_wrapper(model)
    return wrapped


def compiled(model: nn.Module, ctx: Context) -> nn.Module:
    # State lives in the wrapper, which is the same for every backend. Naming one would import all.
    wrapped: Any = torch.compile(model, backend=lambda graph, _: graph.forward)
    assert isinstance(wrapped, nn.Module)
    return wrapped


RECIPES: dict[str, Callable[[nn.Module, Context], nn.Module]] = {
    "fsdp2": fsdp2,
    "fsdp1": fsdp1,
    "fsdp1_orig_params": fsdp1_orig_params,
    "ddp": ddp,
    "hsdp": hsdp,
    "tp": tp,
    "fsdp2_tp": fsdp2_tp,
    "fsdp1_hybrid": fsdp1_hybrid,
    "dtensor": placed(Shard(0)),
    "dtensor_columns": placed(Shard(-1)),
    "dtensor_grid": placed(Shard(0), Shard(-1)),
    "dtensor_replicated": placed(Replicate()),
    "dtensor_partial": placed(Partial()),
    "pipeline": pipeline,
    "pipeline_fsdp2": pipeline_fsdp2,
    "expert": expert,
    "expert_fsdp2": expert_fsdp2,
    "unsharded": lambda model, ctx: model,
    "checkpoint": checkpoint,
    "compile": compiled,
}


def apply_stacks(
    model: nn.Module, ctx: Context, stacks: Sequence[Sequence[Any]], checkpoint_last: bool = False
) -> nn.Module:
    """Applies (path, recipes) pairs in order: children before parents, inner recipes first.

    With `checkpoint_last`, an innermost checkpoint wrapper is put in after all the rest.
    """
    late = []
    for path, recipes in stacks:
        module = model.get_submodule(path)
        if checkpoint_last and path and recipes[0] == "checkpoint":
            late.append(module)
            recipes = recipes[1:]
        for recipe in recipes:
            module = RECIPES[recipe](module, ctx)
        if path:
            parent, _, name = path.rpartition(".")
            model.get_submodule(parent)._modules[name] = module
        else:
            model = module
    if late:
        apply_activation_checkpointing(model, check_fn=lambda module: module in late)
    return model
