"""Lightning Fabric's FSDP and model-parallel strategies: `setup_module`, `save` and `load`."""

from __future__ import annotations

import importlib.util
import math
import pathlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import nn

from ..api import Context
from ..compat import FullyShardedDataParallel, fully_shard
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

FABRIC_PRECISIONS: dict[Any, str] = {torch.bfloat16: "bf16-true", torch.float16: "16-true"}


def import_fabric(part: str = "") -> Any:
    """Fabric is published twice: inside `lightning`, and alone."""
    root = "lightning.fabric" if importlib.util.find_spec("lightning") else "lightning_fabric"
    return import_stack(f"{root}.{part}" if part else root, "fabric", "lightning-fabric")


def fabric_cluster(ctx: Context) -> Any:
    """Tells Fabric that the ranks are already running, so that it starts none."""
    cluster = import_fabric("plugins.environments").LightningEnvironment()
    cluster.set_global_rank(ctx.rank)
    cluster.set_world_size(ctx.world)
    cluster.local_rank = lambda: ctx.rank
    cluster.node_rank = lambda: 0
    return cluster


class FabricStack:
    def __init__(self, strategy: Callable[[Context], Any], sharded: bool, key: str) -> None:
        self.lightning = import_fabric()
        self.strategy = strategy
        self.sharded = sharded
        self.key = key
        # A process stays in one world, and each launch would make new process groups.
        self.launched: dict[str, Any] = {}
        self.fabric: Any = None

    def launch(self, ctx: Context, precision: str) -> Any:
        strategy = self.strategy(ctx)
        strategy.parallel_devices = [ctx.device] * ctx.world
        strategy.cluster_environment = fabric_cluster(ctx)
        # Without these Fabric would choose a port to meet at, which nothing will use.
        with stack_environment(MASTER_ADDR="127.0.0.1", MASTER_PORT="0"):
            fabric = self.lightning.Fabric(
                accelerator=ctx.device.type,
                devices=ctx.world,
                strategy=strategy,
                precision=precision,
            )
            fabric.launch()
        return fabric

    def shard(self, model: nn.Module, ctx: Context) -> Any:
        # Fabric casts the model to its precision, which is float32 unless it is told otherwise.
        dtypes = {parameter.dtype for parameter in model.parameters()}
        precision = FABRIC_PRECISIONS.get(dtypes.pop() if len(dtypes) == 1 else None, "32-true")
        if precision not in self.launched:
            self.launched[precision] = self.launch(ctx, precision)
        self.fabric = self.launched[precision]
        return self.fabric.setup_module(model)

    def write(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        self.fabric.save(path, {self.key: model})

    def read(self, model: nn.Module, path: pathlib.Path, ctx: Context, strict: bool = True) -> None:
        self.fabric.load(path, {self.key: model}, strict=strict)

    def read_plain(
        self, model: nn.Module, path: pathlib.Path, ctx: Context, strict: bool = True
    ) -> None:
        """The strategies load only into a model that is set up, so a plain Fabric does this."""
        if path.is_dir():
            # What `fabric consolidate` does.
            content = import_fabric("utilities.load")._load_distributed_checkpoint(path)
            path = path.with_name(f"{path.name}-consolidated-{ctx.rank}")
            torch.save(content, path)
        strategy = self.lightning.strategies.SingleDeviceStrategy("cpu")
        strategy.load_checkpoint(path, {self.key: model}, strict=strict)

    def load(
        self, model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool = True
    ) -> None:
        self.read(model, self.as_checkpoint({self.key: state}, ctx), ctx, strict)

    def save(self, model: nn.Module, ctx: Context) -> Any:
        return self.as_content({self.key: model}, ctx)[self.key]

    def save_optimizer(self, model: nn.Module, optimizer: Any, ctx: Context) -> Any:
        return self.as_content({self.key: model, "optimizer": optimizer}, ctx)["optimizer"]

    def load_optimizer(self, model: nn.Module, optimizer: Any, state: Any, ctx: Context) -> None:
        """Fabric loads an optimizer only with its model, so the model is saved beside it."""
        path = self.as_checkpoint({self.key: self.save(model, ctx), "optimizer": state}, ctx)
        self.fabric.load(path, {self.key: model, "optimizer": optimizer})

    def as_content(self, objects: dict[str, Any], ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        with offloading_copies(ctx):
            self.fabric.save(path, objects)
        return read_whole(path)

    def as_checkpoint(self, content: dict[str, Any], ctx: Context) -> pathlib.Path:
        path = unused_path(ctx, "load")
        write_whole(content, path, ctx, self.sharded)
        if self.sharded:
            write_whole({}, path / "meta.pt", ctx, sharded=False)
        return path


def fsdp_strategy_on(ctx: Context, options: dict[str, Any]) -> Any:
    strategy: Any = import_fabric("strategies").FSDPStrategy
    if ctx.device.type != "cpu":
        return strategy(**options)

    # Fabric refuses FSDPStrategy itself on a CPU, and names FSDP's device by an index.
    class OnCpu(strategy):  # type: ignore[misc]
        def setup_module(self, module: nn.Module) -> Any:
            construct = FullyShardedDataParallel.__init__

            def on_cpu(*arguments: Any, **keywords: Any) -> None:
                construct(*arguments, **{**keywords, "device_id": ctx.device})

            with mock.patch.object(FullyShardedDataParallel, "__init__", on_cpu):
                return super().setup_module(module)

    return OnCpu(**options)


def fabric_fsdp(*, checkpoint: str = "sharded", key: str = "model", **strategy: Any) -> Any:
    """Other keywords go to `FSDPStrategy`."""
    check_option("checkpoint", checkpoint, "sharded", "full")
    options = {"state_dict_type": checkpoint, **strategy}
    stack = FabricStack(lambda ctx: fsdp_strategy_on(ctx, options), checkpoint == "sharded", key)
    return stack_hooks(stack)


def shard_data_parallel(model: nn.Module, mesh: Any) -> nn.Module:
    fully_shard(model, mesh=mesh["data_parallel"])
    return model


def fabric_model_parallel(
    parallelize: Callable[[Any, Any], nn.Module] = shard_data_parallel,
    *,
    tensor_parallel: int = 1,
    checkpoint: str = "sharded",
    key: str = "model",
) -> Any:
    """`parallelize(model, mesh)` is the strategy's `parallelize_fn`."""
    check_option("checkpoint", checkpoint, "sharded", "full")

    def strategy(ctx: Context) -> Any:
        degree = math.gcd(tensor_parallel, ctx.world)
        return import_fabric("strategies").ModelParallelStrategy(
            parallelize,
            data_parallel_size=ctx.world // degree,
            tensor_parallel_size=degree,
            save_distributed_checkpoint=checkpoint == "sharded",
        )

    return stack_hooks(FabricStack(strategy, checkpoint == "sharded", key))
