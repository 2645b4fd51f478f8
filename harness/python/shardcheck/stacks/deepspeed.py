"""DeepSpeed's ZeRO: `initialize`, `save_checkpoint`, `load_checkpoint` and `zero_to_fp32`."""

from __future__ import annotations

import contextlib
import pathlib
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context
from ..recipes import materialize
from .base import (
    check_option,
    import_stack,
    read_whole,
    stack_environment,
    stack_hooks,
    unused_path,
)


class DeepSpeedStack:
    def __init__(self, zero: dict[str, Any]) -> None:
        self.deepspeed = import_stack("deepspeed", "deepspeed")
        self.converter = import_stack("deepspeed.utils.zero_to_fp32", "deepspeed")
        self.zero = zero
        # Otherwise each new rank would take seconds over these lazy imports and probes.
        for module in ("engine", "zero.muon.muon_optimizer"):
            with contextlib.suppress(ImportError):
                import_stack(f"deepspeed.runtime.{module}", "deepspeed")
        self.operators = self.deepspeed.ops.__compatible_ops__

    def shard(self, model: nn.Module, ctx: Context) -> Any:
        if ctx.device.type == "cpu":
            cpu = import_stack("deepspeed.accelerator.cpu_accelerator", "deepspeed")
            self.deepspeed.accelerator.set_accelerator(cpu.CPU_Accelerator())
            # It would compile an all-reduce over shared memory, to use in place of gloo's.
            self.operators["deepspeed_shm_comm"] = False
        materialize(model, ctx)
        dtypes = {parameter.dtype for parameter in model.parameters()}
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "bf16": {"enabled": torch.bfloat16 in dtypes},
            "fp16": {"enabled": torch.float16 in dtypes},
            "zero_optimization": dict(self.zero),
        }
        optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
        with stack_environment():
            return self.deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    def write(self, model: Any, path: pathlib.Path, ctx: Context) -> None:
        # Checkpoints hold the optimizer's float32 copy of the weights. A training step keeps the
        # two in line, but shardcheck puts its values straight into the model.
        model.optimizer.refresh_fp32_params()
        model.save_checkpoint(str(path))

    def read(self, model: Any, path: pathlib.Path, ctx: Context) -> None:
        model.load_checkpoint(str(path))

    def read_plain(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        self.converter.load_state_dict_from_zero_checkpoint(model, str(path))

    def load(self, model: Any, state: dict[str, Any], ctx: Context) -> None:
        model.load_module_state_dict({"module": state}, fetch_z3_params=self.zero["stage"] == 3)

    def save(self, model: Any, ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        model.save_16bit_model(str(path.parent), path.name)
        dist.barrier()
        return read_whole(path) if ctx.rank == 0 else {}


def deepspeed_zero(*, stage: int = 3, **zero: Any) -> Any:
    """Other keywords go into the configuration's `zero_optimization`."""
    check_option("stage", stage, 1, 2, 3)
    # The default buckets take gigabytes on every rank.
    options = {"stage": stage, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
    options["stage3_gather_16bit_weights_on_model_save"] = True
    stack = DeepSpeedStack({**options, **zero})
    return stack_hooks(stack, reshards=False, supports=["load", "save", "reshard"])
