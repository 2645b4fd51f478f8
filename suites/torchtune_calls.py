"""torchtune's loader and gatherer as hooks. Their signatures differ between releases."""

from __future__ import annotations

import inspect
from typing import Any

from torch import nn
from torchtune import training

import shardcheck as sc


def load(model: nn.Module, state: dict[str, Any], ctx: sc.Context) -> Any:
    loader = training.load_from_full_model_state_dict
    older = "is_rank_zero" in inspect.signature(loader).parameters
    return loader(model, state, ctx.device, *[ctx.rank == 0] * older)


def save(model: nn.Module, ctx: sc.Context, **options: Any) -> Any:
    if not hasattr(training, "gather_cpu_state_dict"):
        return training.get_full_model_state_dict(model, ctx.rank == 0, ctx.device)
    gather = training.gather_cpu_state_dict
    takes_model = "model" in inspect.signature(gather).parameters
    return gather(
        model if takes_model else model.state_dict(), ctx.rank == 0, ctx.device, **options
    )
