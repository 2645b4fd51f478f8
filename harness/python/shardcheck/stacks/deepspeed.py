"""DeepSpeed's ZeRO: `initialize`, `save_checkpoint`, `load_checkpoint` and `zero_to_fp32`."""

from __future__ import annotations

import contextlib
import pathlib
from collections.abc import Iterator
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
    def __init__(self, zero: dict[str, Any], weights_only: bool) -> None:
        self.deepspeed = import_stack("deepspeed", "deepspeed")
        self.converter = import_stack("deepspeed.utils.zero_to_fp32", "deepspeed")
        self.zero = zero
        self.weights_only = weights_only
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
        optimizer = torch.optim.AdamW((p for p in model.parameters() if p.requires_grad), lr=0.0)
        with stack_environment():
            return self.deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]

    def write(self, model: Any, path: pathlib.Path, ctx: Context) -> None:
        # Checkpoints hold the optimizer's float32 copy of the weights. A training step keeps the
        # two in line, but shardcheck puts its values straight into the model.
        model.optimizer.refresh_fp32_params()
        model.save_checkpoint(str(path))

    def read(self, model: Any, path: pathlib.Path, ctx: Context, strict: bool = True) -> None:
        model.load_checkpoint(
            str(path), load_module_strict=strict, load_module_only=self.weights_only
        )

    def read_plain(self, model: nn.Module, path: pathlib.Path, ctx: Context) -> None:
        self.converter.load_state_dict_from_zero_checkpoint(model, str(path))

    def load(self, model: Any, state: dict[str, Any], ctx: Context, strict: bool = True) -> None:
        with self.changing_weights(model, gather=False):
            gather = self.zero["stage"] == 3
            model.load_module_state_dict({"module": state}, strict, fetch_z3_params=gather)

    @contextlib.contextmanager
    def changing_weights(self, model: Any, gather: bool = True) -> Iterator[None]:
        """The next update would write the optimizer's float32 copy over what is loaded here."""
        parameters = list(model.parameters())
        with self.deepspeed.zero.GatheredParameters(parameters, modifier_rank=0, enabled=gather):
            yield
        model.optimizer.refresh_fp32_params()

    def idle_update(self, model: Any, ctx: Context) -> None:
        """The learning rate is 0, and the loss needs no inputs."""
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        with self.deepspeed.zero.GatheredParameters(trained):
            model.backward(
                0 * torch.stack([parameter.float().sum() for parameter in trained]).sum()
            )
        model.step()

    def save(self, model: Any, ctx: Context) -> Any:
        path = unused_path(ctx, "save")
        model.save_16bit_model(str(path.parent), path.name)
        dist.barrier()
        return read_whole(path) if ctx.rank == 0 else {}


def zero_stack(stage: int, weights_only: bool = False, **zero: Any) -> DeepSpeedStack:
    check_option("stage", stage, 1, 2, 3)
    # The default buckets take gigabytes on every rank.
    options = {"stage": stage, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
    options["stage3_gather_16bit_weights_on_model_save"] = True
    return DeepSpeedStack({**options, **zero}, weights_only)


def deepspeed_zero(*, stage: int = 3, weights_only: bool = False, **zero: Any) -> Any:
    """With `weights_only`, a checkpoint is read with `load_module_only`.

    Other keywords go into the configuration's `zero_optimization`.
    """
    stack = zero_stack(stage, weights_only, **zero)
    return stack_hooks(stack, reshards=False, supports=["load", "save", "reshard", "refusal"])
