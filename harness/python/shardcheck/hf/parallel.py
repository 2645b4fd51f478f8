"""Tensor parallelism by a transformers model's own plan."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

from torch import nn

from ..api import Context
from ..compat import init_device_mesh
from .sizes import counts_of


def why_no_tensor_parallel(model: Any) -> str:
    """Empty if the model has a plan that can be applied here."""
    if not getattr(model, "_tp_plan", None):
        return "it has no tensor-parallel plan"
    if not hasattr(model, "maybe_distribute_model") or not hasattr(model, "_mesh_manager"):
        return "its tensor-parallel plan needs a later transformers"
    return ""


@functools.lru_cache(4)
def parallel_meshes(mesh: Any, tensor_size: int) -> Any:
    """transformers' own function for this picks the machine's accelerator, whatever was asked."""
    utils = importlib.import_module("transformers.distributed.utils")
    shape = (1, 1, mesh.size() // tensor_size, tensor_size)
    return utils.TransformersDeviceMesh(
        *(
            init_device_mesh(mesh.device_type, shape, mesh_dim_names=("pp", "dp_replicate", *last))
            for last in (("fsdp", "tp"), ("efsdp", "ep"))
        )
    )


def tensor_parallel_size(model: Any, world: int) -> int:
    """The most ranks that can each be given whole heads."""
    counts = counts_of(model.config.to_dict(), "heads", "kv_heads")
    return functools.reduce(math.gcd, counts, world)


def untie(model: nn.Module) -> None:
    seen = set()
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None and id(parameter) in seen:
                module._parameters[name] = nn.Parameter(parameter.clone(), parameter.requires_grad)
            seen.add(id(parameter))


def shard_by_plan(model: Any, ctx: Context) -> Any:
    """As from_pretrained does: applies the plan to the untied model, and then ties it.

    Ranks beyond those that the heads divide among hold replicas.
    """
    size = tensor_parallel_size(model, ctx.world)
    model._apply(lambda tensor: tensor if tensor.is_meta else tensor.to(ctx.device))
    if size == 1:
        return model
    settings = importlib.import_module("transformers.distributed").DistributedConfig(tp_size=size)
    untie(model)
    model = model.maybe_distribute_model(model, settings, parallel_meshes(ctx.mesh, size))
    model.tie_weights()
    return model
