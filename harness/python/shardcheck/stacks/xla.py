"""torch_xla's FSDP under Fabric's `XLAFSDPStrategy`, on XLA's CPU device.

XLA's collectives do not cross CPU processes. Sharding, saving, consolidating and loading use none,
so they run as they are, and gloo carries Fabric's barriers and its broadcast of the path.
"""

from __future__ import annotations

import os
import pathlib
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context
from .base import check_option, import_stack, stack_environment, stack_hooks, unused_path
from .fabric import fabric_cluster, import_fabric


def xla_strategy_on(ctx: Context, options: dict[str, Any]) -> Any:
    base: Any = import_fabric("strategies").XLAFSDPStrategy

    class OverGloo(base):  # type: ignore[misc]
        def _configure_launcher(self) -> None:
            pass

        def setup_environment(self) -> None:
            self._launched = True

        def barrier(self, *arguments: Any, **keywords: Any) -> None:
            dist.barrier()

        def broadcast(self, obj: Any, src: int = 0) -> Any:
            objects = [obj]
            dist.broadcast_object_list(objects, src)
            return objects[0]

    strategy = OverGloo(
        parallel_devices=[ctx.device] * ctx.world,
        sharding_groups=[list(range(ctx.world))],
        sharding_rank=ctx.rank,
        sharding_world_size=ctx.world,
        **options,
    )
    strategy.cluster_environment = fabric_cluster(ctx)
    return strategy


class XlaStack:
    def __init__(self, key: str, options: dict[str, Any]) -> None:
        # The runtime reads these for as long as it lives. The second keeps torch_xla from asking
        # a cloud's metadata server about TPUs.
        os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
        self.fsdp = import_stack("torch_xla.distributed.fsdp", "xla")
        self.lightning = import_fabric()
        self.key = key
        self.options = options
        self.fabric: Any = None

    def shard(self, model: nn.Module, ctx: Context) -> Any:
        with stack_environment():
            strategy = xla_strategy_on(ctx, self.options)
            self.fabric = self.lightning.Fabric(
                accelerator="cpu", devices=ctx.world, strategy=strategy
            )
            self.fabric.launch()
            # Moving a model to XLA unties its weights. The wrapper moves the shards itself.
            return self.fabric.setup_module(model, move_to_device=False)

    def write(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        self.fabric.save(path, {self.key: model})

    def read(self, model: nn.Module, path: pathlib.Path, ctx: Context, strict: bool = True) -> None:
        self.fabric.load(path, {self.key: model}, strict=strict)

    def whole_state(self, path: pathlib.Path) -> Any:
        if path.is_file():
            return torch.load(path, weights_only=False)["model"]
        state, _ = self.fsdp.consolidate_sharded_model_checkpoints(
            str(path / "checkpoint"), "_rank-*-of-*.pth", save_model=False
        )
        return state

    def read_plain(
        self, model: nn.Module, path: pathlib.Path, ctx: Context, strict: bool = True
    ) -> None:
        if path.is_dir():
            model.load_state_dict(self.whole_state(path), strict=strict)
        else:
            strategy = self.lightning.strategies.XLAFSDPStrategy(state_dict_type="full")
            strategy.load_checkpoint(path, {self.key: model}, strict=strict)

    def save(self, model: nn.Module, ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        self.write(model, path, ctx)
        return self.whole_state(path) if ctx.rank == 0 else {}


def fabric_xla_fsdp(*, checkpoint: str = "sharded", key: str = "model", **strategy: Any) -> Any:
    """Other keywords go to `XLAFSDPStrategy`, and through it to torch_xla's wrapper."""
    check_option("checkpoint", checkpoint, "sharded", "full")
    hooks = stack_hooks(XlaStack(key, {"state_dict_type": checkpoint, **strategy}))
    # The wrapper takes only float32, and a full checkpoint loads only before set-up.
    hooks.update(dtype="float32", reshards=False, supports=["save", "reshard"])
    if checkpoint == "full":
        del hooks["read"]
    return hooks
