"""Lightning's `Trainer`, as it comes and with the generators and the data's position."""

import pathlib
from collections.abc import Iterator
from typing import Any

import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

import shardcheck as sc
from parts import SIZES, STEPS, Regression, make_rows
from shardcheck.loops import PausedLoop


class Module(lightning.LightningModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.model = Regression(width)

    def training_step(self, rows: torch.Tensor) -> torch.Tensor:
        return self.model(rows)["loss"]

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.05)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Stock(lightning.Callback):
    def __init__(self, ctx: sc.Context, width: int) -> None:
        lightning.seed_everything(0, verbose=False)
        self.module, self.ctx = Module(width), ctx
        self.trainer = lightning.Trainer(
            accelerator=ctx.device.type,
            devices=ctx.world,
            strategy=DDPStrategy(cluster_environment=LightningEnvironment()),
            max_steps=STEPS + 1,
            callbacks=[self],
            default_root_dir=ctx.dir,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        self.checkpoint: pathlib.Path | None = None
        self.data = self.make_data()
        self.loop = PausedLoop(
            lambda: self.trainer.fit(self.module, self.data, ckpt_path=self.checkpoint)
        )

    def make_data(self) -> Any:
        return torch.utils.data.DataLoader(make_rows(8 * self.ctx.world), 2, shuffle=True)

    def on_train_start(self, *_: Any) -> None:
        if self.checkpoint:
            self.loop.pause()

    def on_train_batch_end(self, _trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        self.loop.pause(outputs["loss"])

    def step(self) -> Any:
        return self.loop.advance()

    def save(self, folder: pathlib.Path) -> None:
        self.trainer.save_checkpoint(folder / "last.ckpt")

    def load(self, folder: pathlib.Path) -> int:
        self.checkpoint = folder / "last.ckpt"
        self.loop.advance()
        return self.trainer.global_step


class Stream:
    """Lightning saves the state of a loader that has these methods, from rank 0."""

    def __init__(self, ctx: sc.Context) -> None:
        self.rank, self.taken = ctx.rank, 0

    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            self.taken += 1
            yield make_rows(2, seed=100 * self.taken + self.rank)

    def state_dict(self) -> dict[str, int]:
        return {"taken": self.taken}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.taken = state["taken"]


class SizedStream(Stream):
    """Lightning reads one batch ahead of a loader with no length, and a resume skips that batch."""

    def __len__(self) -> int:
        return 1000


class Complete(Stock):
    def make_data(self) -> Any:
        return SizedStream(self.ctx)

    def on_save_checkpoint(self, _trainer: Any, _module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["generators"] = [None] * self.ctx.world
        dist.all_gather_object(checkpoint["generators"], torch.get_rng_state())

    def on_load_checkpoint(self, _trainer: Any, _module: Any, checkpoint: dict[str, Any]) -> None:
        torch.set_rng_state(checkpoint["generators"][self.ctx.rank])


class Unsized(Complete):
    def make_data(self) -> Any:
        return Stream(self.ctx)


stock = sc.trainer(Stock, params=SIZES, steps=STEPS)
complete = sc.trainer(Complete, params=SIZES, steps=STEPS)
unsized = sc.trainer(Unsized, params=SIZES, steps=STEPS)
