"""Finds out what this interpreter can do by trying it."""

from __future__ import annotations

import platform
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .api import Context
from .recipes import RECIPES
from .routes import load_broadcast, load_state_dict, save_optimizer, save_sharded


def describe_environment() -> dict[str, Any]:
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "gpus": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "gloo": dist.is_gloo_available(),
        "nccl": dist.is_nccl_available(),
    }


def probe(capability: str, ctx: Context) -> None:
    """Raises if `capability` does not work on the plainest of models."""
    model = nn.Linear(2, 2, device=ctx.device)
    if capability in RECIPES:
        load_state_dict(RECIPES[capability](model, ctx), nn.Linear(2, 2).state_dict(), ctx)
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
