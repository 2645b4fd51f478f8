"""torchtitan: a model's own parallel plan, and the trainer's `CheckpointManager`."""

from __future__ import annotations

import functools
import math
import pathlib
from collections.abc import Callable
from typing import Any

from torch import nn

from ..api import Context
from ..recipes import materialize
from .base import read_whole, stack_hooks, unused_path, write_whole
from .titan_releases import installed_release


class TitanStack:
    def __init__(self, tensor_parallel: int, options: dict[str, Any]) -> None:
        self.release = installed_release()
        self.tensor_parallel = tensor_parallel
        self.options = options

    def parallelism(self, degree: int) -> Any:
        return self.release.parallelism(tensor_parallel_degree=degree, **self.options)

    def builder(self, describe: Callable[..., Any]) -> Callable[..., nn.Module]:
        @functools.wraps(describe)
        def build(**params: Any) -> Any:
            description = describe(**params)
            model = self.release.build(description, self.parallelism(self.tensor_parallel))
            vars(model)["_description"] = description
            return model

        return build

    def shard(self, model: Any, ctx: Context) -> Any:
        parallelism = self.parallelism(math.gcd(self.tensor_parallel, ctx.world))
        meshes = self.release.meshes_for(parallelism, ctx)
        model = self.release.parallelize(model._description, model, meshes, parallelism)
        return materialize(model, ctx)

    def manager(self, model: nn.Module, path: pathlib.Path, **options: Any) -> Any:
        return self.release.manager([model], folder=f"{path}-steps", **options)

    def write(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        dtype = str(next(model.parameters()).dtype).partition(".")[2]
        manager = self.manager(model, path, export_dtype=dtype)
        manager._create_checkpoint_id = lambda step: str(path)
        manager.save(1, last_step=True)

    def read(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        self.manager(model, path, initial_load_path=str(path)).load()

    def read_plain(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        model.load_state_dict(read_whole(path))

    def load(self, model: nn.Module, state: dict[str, Any], ctx: Context) -> None:
        path = unused_path(ctx, "load")
        write_whole(state, path, ctx, sharded=True)
        self.read(model, path, ctx)

    def save(self, model: nn.Module, ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        self.write(model, path, ctx)
        return read_whole(path) if ctx.rank == 0 else {}


def torchtitan(*, tensor_parallel: int = 1, **parallelism: Any) -> Any:
    """For a subject that returns a model's `Config`, or on release 0.3 a `ModelSpec`.

    Other keywords go to `ParallelismConfig`.
    """
    stack = TitanStack(tensor_parallel, parallelism)
    return stack_hooks(stack, builder=stack.builder)
