"""Two-dimensional meshes, and ways to lay parameters out on a mesh without FSDP."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .api import Context
from .compat import DTensor, Replicate, Shard, init_device_mesh, tensor_parallel


# Each new mesh opens sockets that are never closed.
@functools.lru_cache(None)
def cached_mesh(device_type: str, shape: tuple[int, ...], names: tuple[str, ...]) -> Any:
    return init_device_mesh(device_type, shape, mesh_dim_names=names)


def grid_mesh(ctx: Context, outer: str, inner: str) -> Any:
    """The inner axis has the largest size up to 8 that leaves two rows, or else every rank."""
    sizes = [size for size in range(2, 9) if ctx.world % size == 0 and size < ctx.world]
    across = max(sizes, default=ctx.world)
    return cached_mesh(ctx.mesh.device_type, (ctx.world // across, across), (outer, inner))


def chunk(tensor: torch.Tensor, dim: int, index: int, count: int) -> torch.Tensor:
    length = tensor.shape[dim]
    step = math.ceil(length / count)
    start = min(index * step, length)
    return tensor.narrow(dim, start, min(step, length - start))


def part_on_mesh(full: torch.Tensor, mesh: Any, placements: Sequence[Any]) -> torch.Tensor:
    """This rank's elements, cut without a collective. The driver checks them against its layouts.

    distribute_tensor fails on uneven rows under FSDP2 over tensor parallelism, and on sums.
    """
    axes = list(zip(placements, mesh.shape, mesh.get_coordinate()))
    # The last axis cuts first. A strided shard counts the cuts of later axes in its split factor.
    cuts: dict[int, int] = collections.defaultdict(lambda: 1)
    nested = any(getattr(placement, "split_factor", 1) > 1 for placement in placements)
    for placement, size, _ in reversed(axes):
        if hasattr(placement, "dim"):
            nested &= getattr(placement, "split_factor", 1) == cuts[placement.dim]
            cuts[placement.dim] *= size
    for placement, size, index in reversed(axes) if nested else axes:
        if hasattr(placement, "dim"):
            dim, count = placement.dim, 1 if nested else getattr(placement, "split_factor", 1)
            parts = [chunk(chunk(full, dim, i, count), dim, index, size) for i in range(count)]
            full = torch.cat(parts, dim) if count > 1 else parts[0]
        elif placement.is_partial() and size > 1:
            # No term is the sum, and they add up to it exactly.
            full = full * {0: -1, size - 1: 2}.get(index, 0)
    return full


def on_mesh(full: torch.Tensor, mesh: Any, placements: Sequence[Any]) -> Any:
    local = part_on_mesh(full.detach(), mesh, placements).clone(
        memory_format=torch.contiguous_format
    )
    stride = torch.empty(full.shape, device="meta").stride()
    return DTensor.from_local(
        local, mesh, placements, run_check=False, shape=full.shape, stride=stride
    )


def place_parameters(
    model: nn.Module, mesh: Any, placements: Sequence[Any], dims_min: int = 0
) -> nn.Module:
    """Keeps ties. A dimension is split once at most, and a 0-d parameter is replicated."""
    made: dict[int, tuple[Any, nn.Parameter]] = {}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is None or isinstance(parameter, DTensor) or parameter.dim() < dims_min:
                continue
            own: list[Any] = []
            for placement in placements:
                if hasattr(placement, "dim"):
                    placement = Shard(placement.dim % max(parameter.dim(), 1))
                    placement = (
                        Replicate() if placement in own or not parameter.dim() else placement
                    )
                own.append(placement)
            fresh = nn.Parameter(on_mesh(parameter, mesh, own), parameter.requires_grad)
            module._parameters[name] = made.setdefault(id(parameter), (parameter, fresh))[1]
    return model


def parallelize_layers(model: nn.Module, mesh: Any) -> nn.Module:
    """Splits linear layers and embeddings, by columns and by rows in turn.

    Each takes and gives whole tensors, so any model still runs. parallelize_module would untie a
    weight, so layers that share one are left whole.
    """
    owners = collections.Counter(
        id(tensor)
        for module in model.modules()
        for tensor in (*module._parameters.values(), *module._buffers.values())
    )
    layers = [module for module in model.modules() if type(module) in (nn.Linear, nn.Embedding)]
    for index, layer in enumerate(layers):
        own = [parameter for parameter in layer._parameters.values() if parameter is not None]
        held = [*own, *layer.buffers(recurse=False)]
        if any(isinstance(tensor, DTensor) or owners[id(tensor)] > 1 for tensor in held):
            continue
        if index % 2 == 0:
            style = tensor_parallel.ColwiseParallel(output_layouts=Replicate())
        else:
            style = tensor_parallel.RowwiseParallel(input_layouts=Replicate())
        tensor_parallel.parallelize_module(layer, mesh, style)
        # Older releases make every parallelised parameter a trained one.
        for was, now in zip(own, layer.parameters(recurse=False)):
            now.requires_grad_(was.requires_grad)
    return model
