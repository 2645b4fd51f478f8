"""Accelerate's FSDP: `prepare`, `save_state`, `load_state` and `get_state_dict`."""

from __future__ import annotations

import pathlib
from typing import Any

from torch import nn

from ..api import Context
from ..recipes import materialize
from .base import (
    check_option,
    import_stack,
    offloading_copies,
    read_whole,
    stack_environment,
    stack_hooks,
    unused_path,
    write_whole,
)


class AccelerateStack:
    def __init__(self, sharded: bool, options: dict[str, Any]) -> None:
        self.accelerate = import_stack("accelerate", "accelerate")
        self.sharded = sharded
        self.options = options

    def launched(self, ctx: Context) -> Any:
        return stack_environment(
            ACCELERATE_USE_FSDP="true",
            ACCELERATE_TORCH_DEVICE=str(ctx.device),
            LOCAL_WORLD_SIZE=str(ctx.world),
        )

    def start(self, ctx: Context) -> Any:
        """A new accelerator in the process group that is already there."""
        self.accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        plugin = self.accelerate.FullyShardedDataParallelPlugin(**self.options)
        accelerator = self.accelerate.Accelerator(cpu=ctx.device.type == "cpu", fsdp_plugin=plugin)
        if ctx.device.type == "cpu":
            # Accelerate picks FSDP only for accelerators, and would silently use DDP here.
            fsdp = self.accelerate.DistributedType.FSDP
            accelerator.state.distributed_type = fsdp
            accelerator.state.fsdp_plugin = plugin
            self.accelerate.PartialState().distributed_type = fsdp
        return accelerator

    def weights_in(self, folder: pathlib.Path) -> pathlib.Path:
        return folder / ("pytorch_model_fsdp_0" if self.sharded else "pytorch_model_fsdp.bin")

    def shard(self, model: nn.Module, ctx: Context) -> Any:
        # Accelerate leaves it to the caller to give a meta model storage. Only plain FSDP2 can
        # shard it first.
        if self.options["fsdp_version"] == 1 or self.options.get("cpu_ram_efficient_loading"):
            materialize(model, ctx)
        with self.launched(ctx):
            accelerator = self.start(ctx)
            prepared = materialize(accelerator.prepare(model), ctx)
        vars(prepared)["_accelerator"] = accelerator
        return prepared

    def write(self, model: Any, path: pathlib.Path, ctx: Context) -> None:
        """`path` links to the weights, which lie in a folder with the state of the generators."""
        folder = path.with_suffix(".state")
        with self.launched(ctx):
            model._accelerator.save_state(str(folder))
            if ctx.rank == 0:
                path.symlink_to(self.weights_in(folder).relative_to(path.parent))
            model._accelerator.wait_for_everyone()

    def read(self, model: Any, path: pathlib.Path, ctx: Context) -> None:
        with self.launched(ctx):
            model._accelerator.load_state(str(path.with_suffix(".state")))

    def read_plain(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        state = read_whole(path)
        model.load_state_dict(state["model"] if self.sharded else state)

    def load(self, model: nn.Module, state: dict[str, Any], ctx: Context) -> None:
        path = unused_path(ctx, "load")
        content = {"model": state} if self.sharded else state
        write_whole(content, self.weights_in(path.with_suffix(".state")), ctx, self.sharded)
        self.read(model, path, ctx)

    def save(self, model: Any, ctx: Context) -> Any:
        with self.launched(ctx):
            return model._accelerator.get_state_dict(model)

    def optimizer_in(self, folder: pathlib.Path) -> pathlib.Path:
        return folder / ("optimizer_0" if self.sharded else "optimizer.bin")

    def call(self, name: str, model: Any, optimizer: Any, path: pathlib.Path, ctx: Context) -> None:
        """Calls what `save_state` or `load_state` does for a prepared optimizer."""
        accelerator = model._accelerator
        with self.launched(ctx), offloading_copies(ctx):
            function = getattr(self.accelerate.utils, name)
            function(accelerator.state.fsdp_plugin, accelerator, optimizer, model, str(path))
            accelerator.wait_for_everyone()

    def save_optimizer(self, model: nn.Module, optimizer: Any, ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        self.call("save_fsdp_optimizer", model, optimizer, path, ctx)
        state = read_whole(self.optimizer_in(path))
        return state["optimizer"] if self.sharded else state

    def load_optimizer(self, model: nn.Module, optimizer: Any, state: Any, ctx: Context) -> None:
        path = unused_path(ctx, "load")
        content = {"optimizer": state} if self.sharded else state
        write_whole(content, self.optimizer_in(path), ctx, self.sharded)
        self.call("load_fsdp_optimizer", model, optimizer, path, ctx)


def accelerate_fsdp(*, version: int = 2, checkpoint: str = "sharded", **plugin: Any) -> Any:
    """Other keywords go to `FullyShardedDataParallelPlugin`."""
    check_option("version", version, 1, 2)
    check_option("checkpoint", checkpoint, "sharded", "full")
    options = {"fsdp_version": version, "state_dict_type": f"{checkpoint.upper()}_STATE_DICT"}
    defaults = {"auto_wrap_policy": "transformer_based_wrap"}
    if version == 1:
        # What `accelerate config` proposes, and the only way to have frozen parameters.
        options["use_orig_params"] = plugin.pop("use_orig_params", True)
    return stack_hooks(AccelerateStack(checkpoint == "sharded", {**defaults, **options, **plugin}))
