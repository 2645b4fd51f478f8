"""FSDP2 by a model's own block classes, as trainers apply it."""

from __future__ import annotations

import inspect
from collections import Counter

from torch import nn

from .api import Context
from .compat import fully_shard
from .recipes import is_container


def block_classes(model: nn.Module) -> set[str]:
    """The classes that a model says belong together, or else those that it can checkpoint."""
    modules = list(model.modules())
    named = {name for m in modules for name in getattr(m, "_no_split_modules", None) or ()}
    classes = {type(module) for module in modules}
    layers = (c for c in classes if any("CheckpointingLayer" in b.__name__ for b in c.__mro__))
    return {c.__name__ for c in classes} & named or {c.__name__ for c in layers}


def blocks_of(model: nn.Module) -> list[nn.Module]:
    """Inner blocks come first. One that shares a parameter with the rest cannot be a unit."""

    def uses(module: nn.Module) -> Counter[int]:
        return Counter(id(p) for _, p in module.named_parameters(remove_duplicate=False))

    classes, everywhere = block_classes(model), uses(model)
    blocks = [m for m in model.modules() if type(m).__name__ in classes and m is not model]
    return [
        block
        for block in reversed(blocks)
        if not is_container(block) and all(everywhere[p] == n for p, n in uses(block).items())
    ]


def unshardable_parameters(model: nn.Module) -> set[nn.Parameter]:
    return {p for p in model.parameters() if p.dim() == 0 or not p.is_contiguous()}


def can_leave_parameters_whole() -> bool:
    return "ignored_params" in inspect.signature(fully_shard).parameters


def shard_by_blocks(model: nn.Module, ctx: Context) -> nn.Module:
    """Makes a unit of each block and of the rest. What FSDP2 refuses stays whole on every rank."""
    whole = unshardable_parameters(model)
    for unit in (*blocks_of(model), model):
        fully_shard(unit, mesh=ctx.mesh, **({"ignored_params": whole} if whole else {}))
    return model
