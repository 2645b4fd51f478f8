"""torchtitan: a model's `parallelize_fn`, and the trainer's `CheckpointManager`."""

from __future__ import annotations

import copy
import functools
import math
import pathlib
import types
from collections.abc import Callable
from typing import Any
from unittest import mock

from torch import nn

from ..api import Context
from ..recipes import materialize
from .base import import_stack, read_whole, stack_hooks, unused_path, write_whole

# A process stays in one world, and each new mesh would make new process groups.
_titan_meshes: dict[str, Any] = {}


class TitanStack:
    def __init__(self, tensor_parallel: int, options: dict[str, Any]) -> None:
        self.config = import_stack("torchtitan.config", "torchtitan")
        self.meshes = import_stack("torchtitan.distributed.parallel_dims", "torchtitan")
        self.checkpointer = import_stack("torchtitan.components.checkpointer", "torchtitan")
        self.tensor_parallel = tensor_parallel
        self.options = options
        # Otherwise each new rank would import it, and all that it imports.
        import_stack("torchtitan.trainer", "torchtitan")

    def parallelism(self, degree: int) -> Any:
        return self.config.ParallelismConfig(tensor_parallel_degree=degree, **self.options)

    def builder(self, describe: Callable[..., Any]) -> Callable[..., nn.Module]:
        """Modules learn how to shard from their configuration, as they are built."""

        @functools.wraps(describe)
        def build(**params: Any) -> Any:
            spec = describe(**params)
            if not hasattr(spec, "parallelize_fn"):
                raise TypeError("torchtitan() needs a subject that returns a ModelSpec")
            config = copy.deepcopy(spec.model)
            job = types.SimpleNamespace(parallelism=self.parallelism(self.tensor_parallel))
            config.update_from_config(config=job)
            model = config.build()
            vars(model)["_spec"] = spec
            return model

        return build

    def shard(self, model: Any, ctx: Context) -> Any:
        parallelism = self.parallelism(math.gcd(self.tensor_parallel, ctx.world))
        dims = self.meshes.ParallelDims.from_config(parallelism, ctx.world)
        if (shape := repr(dims)) not in _titan_meshes:
            # torchtitan assumes CUDA where it finds no accelerator.
            with mock.patch.object(self.meshes, "device_type", ctx.device.type):
                dims.build_mesh()
            _titan_meshes[shape] = dims
        model = model._spec.parallelize_fn(
            model,
            parallel_dims=_titan_meshes[shape],
            training=self.config.TrainingConfig(),
            parallelism=parallelism,
            compile_config=self.config.CompileConfig(),
            ac_config=None,
            dump_folder="",
        )
        return materialize(model, ctx)

    def manager(self, model: nn.Module, path: pathlib.Path, **options: Any) -> Any:
        config = self.checkpointer.CheckpointManager.Config(
            enable=True, folder=f"{path}-steps", keep_latest_k=0, **options
        )
        unused = dict.fromkeys(("dataloader", "optimizers", "lr_schedulers", "sd_adapter"))
        return config.build(model_parts=[model], states={}, **unused)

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
    """For a subject that returns a `ModelSpec`. Other keywords go to `ParallelismConfig`."""
    stack = TitanStack(tensor_parallel, parallelism)
    return stack_hooks(stack, builder=stack.builder)
