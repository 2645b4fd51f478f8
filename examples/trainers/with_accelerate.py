"""Accelerate's `save_state`, with its own naming of checkpoints and with a mark on whole ones."""

import os
import pathlib

import accelerate
import torch

import shardcheck as sc
from parts import SIZES, STEPS, Regression, make_rows, mark_whole, newest_whole


class Stock:
    def __init__(self, ctx: sc.Context, width: int) -> None:
        os.environ["LOCAL_WORLD_SIZE"] = str(ctx.world)
        self.accelerator = accelerate.Accelerator(cpu=ctx.device.type == "cpu")
        accelerate.utils.set_seed(0)
        model = Regression(width)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        self.model, self.optimizer, self.scheduler = self.accelerator.prepare(
            model, optimizer, scheduler
        )
        self.accelerator.register_for_checkpointing(self)
        accelerate.utils.set_seed(1, device_specific=True)
        self.ctx, self.done = ctx, 0

    def state_dict(self) -> dict[str, int]:
        return {"done": self.done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.done = state["done"]

    def step(self) -> torch.Tensor:
        rows = make_rows(2, seed=100 * self.done + self.ctx.rank).to(self.ctx.device)
        loss = self.model(rows)["loss"]
        self.accelerator.backward(loss)
        self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()
        self.done += 1
        return loss.detach()

    def use(self, folder: pathlib.Path) -> None:
        project = self.accelerator.project_configuration
        project.project_dir, project.automatic_checkpoint_naming = str(folder), True
        project.total_limit, project.iteration = 2, self.done

    def save(self, folder: pathlib.Path) -> None:
        self.use(folder)
        self.accelerator.save_state()

    def load(self, folder: pathlib.Path) -> int:
        self.use(folder)
        self.accelerator.load_state()
        return self.done


class Marked(Stock):
    def save(self, folder: pathlib.Path) -> None:
        self.accelerator.save_state(str(folder / f"step-{self.done}"))
        mark_whole(folder / f"step-{self.done}")

    def load(self, folder: pathlib.Path) -> int:
        self.accelerator.load_state(str(newest_whole(folder)))
        return self.done


stock = sc.trainer(Stock, params=SIZES, steps=STEPS)
marked = sc.trainer(Marked, params=SIZES, steps=STEPS)
