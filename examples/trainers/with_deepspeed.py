"""DeepSpeed's ZeRO in bfloat16, as it resumes by itself and with the generator."""

import pathlib

import deepspeed

# DeepSpeed imports these lazily, which would cost each new rank seconds.
import deepspeed.runtime.engine
import deepspeed.runtime.zero.muon.muon_optimizer
import torch
import torch.distributed as dist
from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

import shardcheck as sc
from parts import SIZES, STEPS, Regression, make_rows

OPERATORS = deepspeed.ops.__compatible_ops__


class Stock:
    def __init__(self, ctx: sc.Context, width: int, stage: int) -> None:
        if ctx.device.type == "cpu":
            deepspeed.accelerator.set_accelerator(CPU_Accelerator())
            # It would compile an all-reduce over shared memory, to use in place of gloo's.
            OPERATORS["deepspeed_shm_comm"] = False
        torch.manual_seed(0)
        model = Regression(width)
        buckets = {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
        config = {
            "train_micro_batch_size_per_gpu": 2,
            "bf16": {"enabled": True},
            "zero_optimization": {"stage": stage, **buckets},
            "scheduler": {
                "type": "WarmupLR",
                "params": {"warmup_num_steps": STEPS, "warmup_max_lr": 0.05},
            },
        }
        optimizer = torch.optim.AdamW(model.parameters())
        self.engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        self.ctx = ctx
        torch.manual_seed(100 + ctx.rank)

    def step(self) -> torch.Tensor:
        rows = make_rows(2, seed=100 * self.engine.global_steps + self.ctx.rank)
        loss = self.engine(rows.to(self.ctx.device, torch.bfloat16))["loss"]
        self.engine.backward(loss)
        self.engine.step()
        return loss.detach()

    def save(self, folder: pathlib.Path) -> None:
        self.engine.save_checkpoint(str(folder))

    def load(self, folder: pathlib.Path) -> int:
        self.engine.load_checkpoint(str(folder))
        return int(self.engine.global_steps)


class Complete(Stock):
    def save(self, folder: pathlib.Path) -> None:
        generators = [None] * self.ctx.world
        dist.all_gather_object(generators, torch.get_rng_state())
        self.engine.save_checkpoint(str(folder), client_state={"generators": generators})

    def load(self, folder: pathlib.Path) -> int:
        _, client = self.engine.load_checkpoint(str(folder))
        torch.set_rng_state(client["generators"][self.ctx.rank])
        return int(self.engine.global_steps)


PARAMS = dict(SIZES, stage=sc.choice(1, 2, 3))
stock = sc.trainer(Stock, params=PARAMS, steps=STEPS)
complete = sc.trainer(Complete, params=PARAMS, steps=STEPS)
