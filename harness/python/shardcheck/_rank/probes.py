"""Finds out what this interpreter can do by trying it."""

from __future__ import annotations

import platform
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context
from ..compat import dcp, state_api
from ..recipes import RECIPES
from ..routes import load_broadcast, load_state_dict, save_optimizer, save_sharded


def describe_environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "gpus": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "gloo": dist.is_gloo_available(),
        "fake": True,
        "nccl": dist.is_nccl_available(),
    }


def probe_forward(recipe: str, ctx: Context) -> None:
    model = nn.Sequential(nn.Linear(2, 2, device=ctx.device), nn.Linear(2, 2, device=ctx.device))
    RECIPES[recipe](model, ctx)(torch.ones(1, 2, device=ctx.device)).sum().backward()


def probe_optimizer(kind: str, ctx: Context) -> None:
    parameters = list(RECIPES["dtensor"](nn.Linear(2, 2, device=ctx.device), ctx).parameters())
    optimizer = getattr(torch.optim, kind)(parameters, lr=0.5, foreach=False)
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()


def probe(capability: str, ctx: Context) -> None:
    """Raises if `capability` does not work on the plainest of models."""
    model = nn.Linear(2, 2, device=ctx.device)
    kind, _, which = capability.partition(":")
    if capability in RECIPES:
        wrapped = RECIPES[capability](model, ctx)
        # Whether these can be loaded at all is for the cases to find out.
        if capability not in ("fsdp2_tp", "hsdp", "expert_fsdp2"):
            state = nn.Linear(2, 2, device=ctx.device).state_dict()
            load_state_dict(wrapped, state, ctx)
    elif kind == "forward":
        probe_forward(which, ctx)
    elif kind == "optimizer":
        probe_optimizer(which, ctx)
    elif kind == "collectives":
        tensor = model.bias.detach().to(getattr(torch, which))
        dist.broadcast(tensor, 0)
        dist.all_gather([tensor.clone() for _ in range(ctx.world)], tensor)
    elif kind == "flag":
        getattr(state_api.StateDictOptions, which)
    elif capability == "async_save":
        dcp.async_save({"w": model.weight}, checkpoint_id=str(ctx.dir / "probe")).result()
    elif capability == "safetensors":
        writer = dcp.HuggingFaceStorageWriter(str(ctx.dir / "probe"), save_distributed=True)
        dcp.save({"w": model.weight.detach()}, storage_writer=writer)
    elif capability == "fsdp2_mixed_dtypes":
        model.bias = nn.Parameter(model.bias.to(torch.int8), requires_grad=False)
        RECIPES["fsdp2"](model, ctx)
    elif capability == "broadcast":
        dist.all_gather_object([0] * ctx.world, 0)
        load_broadcast(model, model.state_dict(), ctx)
    elif capability == "fsdp1_sharded":
        dist.all_gather_object([0] * ctx.world, 0)
        save_sharded(RECIPES["fsdp1"](model, ctx), ctx)
    elif capability == "fsdp1_optimizer":
        wrapped = RECIPES["fsdp1_orig_params"](model, ctx)
        save_optimizer(wrapped, torch.optim.Adam(wrapped.parameters()), ctx)
    else:
        raise ValueError(f"no probe for '{capability}'")
