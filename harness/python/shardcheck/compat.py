"""Every difference between torch releases, detected by what is there and not by version."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch


def first_found(name: str, *modules: str) -> Any:
    for module in modules:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    raise ImportError(f"torch {torch.__version__} has no {name}")


def deprecated_class(name: str, module: str) -> Any:
    """Once torch has dropped it, nothing is one, and only the recipes that make one fail."""

    def refuse(*_: Any, **__: Any) -> None:
        first_found(name, module)

    try:
        return first_found(name, module)
    except ImportError:
        return type(name, (), {"__init__": refuse})


_TENSOR_MODULES = ("torch.distributed.tensor", "torch.distributed._tensor")
_FSDP2_MODULES = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
_CHECKPOINT_MODULE = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper"

DTensor = first_found("DTensor", *_TENSOR_MODULES)
distribute_tensor = first_found("distribute_tensor", *_TENSOR_MODULES)
init_device_mesh = first_found("init_device_mesh", "torch.distributed.device_mesh")
ShardedTensor = deprecated_class("ShardedTensor", "torch.distributed._shard.sharded_tensor")
fully_shard = first_found("fully_shard", *_FSDP2_MODULES)
FullyShardedDataParallel = deprecated_class("FullyShardedDataParallel", "torch.distributed.fsdp")
checkpoint_wrapper = first_found("checkpoint_wrapper", _CHECKPOINT_MODULE)
ActivationWrapper = first_found("ActivationWrapper", _CHECKPOINT_MODULE)
OptimizedModule = first_found("OptimizedModule", "torch._dynamo.eval_frame")
Replicate = first_found("Replicate", *_TENSOR_MODULES)
Shard = first_found("Shard", *_TENSOR_MODULES)
apply_activation_checkpointing = first_found("apply_activation_checkpointing", _CHECKPOINT_MODULE)
fsdp1_api: Any = importlib.import_module("torch.distributed.fsdp")
tensor_parallel: Any = importlib.import_module("torch.distributed.tensor.parallel")
dcp: Any = importlib.import_module("torch.distributed.checkpoint")
state_api: Any = importlib.import_module("torch.distributed.checkpoint.state_dict")

try:
    FSDPModule = first_found("FSDPModule", *_FSDP2_MODULES)
except ImportError:
    FSDPModule = first_found("FSDP", "torch.distributed._composable.fsdp")

try:
    Partial = first_found("Partial", *_TENSOR_MODULES)
except ImportError:
    Partial = first_found("_Partial", "torch.distributed._tensor.placement_types")


@contextlib.contextmanager
def cuda_calls_allowed() -> Iterator[None]:
    """FSDP1's first releases synchronise CUDA when they gather an optimizer, even on the CPU."""
    cuda: Any = torch.cuda
    before = cuda.synchronize, cuda.memory_summary
    if not cuda.is_initialized():
        cuda.synchronize = cuda.memory_summary = lambda *_, **__: ""
    try:
        yield
    finally:
        cuda.synchronize, cuda.memory_summary = before


def offloads(model: Any) -> bool:
    """Whether FSDP keeps some of the model's shards on the CPU."""
    for module in model.modules():
        if isinstance(module, FullyShardedDataParallel) and module.cpu_offload.offload_params:
            return True
        state = module._get_fsdp_state() if isinstance(module, FSDPModule) else None
        groups = getattr(state, "_fsdp_param_groups", [getattr(state, "_fsdp_param_group", None)])
        if any("CPU" in type(getattr(group, "offload_policy", None)).__name__ for group in groups):
            return True
    return False


def describe_placement(placement: Any) -> dict[str, Any]:
    if hasattr(placement, "split_factor"):
        return {"kind": "shard", "dim": placement.dim, "split_factor": int(placement.split_factor)}
    kind = type(placement).__name__.lstrip("_")
    if kind == "Shard":
        return {"kind": "shard", "dim": placement.dim}
    if kind == "Partial":
        # Releases differ between a string and a ReduceOp member.
        return {"kind": "partial", "reduce": str(placement.reduce_op).split(".")[-1].lower()}
    return {"kind": "replicate" if kind == "Replicate" else kind}


def shard_order(spec: Any) -> tuple[Any, ...]:
    return tuple(getattr(spec, "shard_order", None) or ())


def has_own_shard_order(placements: Sequence[Any], order: Sequence[Any]) -> bool:
    """Whether mesh axes split a dimension in an order that the placements do not show."""
    if any(hasattr(placement, "split_factor") for placement in placements):
        return False
    return any(list(entry.mesh_dims) != sorted(entry.mesh_dims) for entry in order)
