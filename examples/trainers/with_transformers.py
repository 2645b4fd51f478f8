"""The transformers `Trainer`, as it resumes by itself and with a mark on whole checkpoints."""

import os
import pathlib
from typing import Any

import transformers

import shardcheck as sc
from parts import SIZES, STEPS, Regression, make_rows, mark_whole, newest_whole
from shardcheck.loops import PausedLoop

Trainer = transformers.Trainer


class Stock(transformers.TrainerCallback):
    def __init__(self, ctx: sc.Context, width: int) -> None:
        os.environ["LOCAL_WORLD_SIZE"] = str(ctx.world)
        transformers.set_seed(0)
        arguments = transformers.TrainingArguments(
            output_dir=str(ctx.dir),
            max_steps=STEPS + 1,
            per_device_train_batch_size=2,
            learning_rate=0.05,
            save_strategy="no",
            save_total_limit=2,
            use_cpu=ctx.device.type == "cpu",
            ddp_backend="gloo" if ctx.device.type == "cpu" else None,
            report_to="none",
            disable_tqdm=True,
        )
        # An epoch has four steps.
        rows = [{"rows": row} for row in make_rows(8 * ctx.world)]
        self.trainer = Trainer(Regression(width), arguments, train_dataset=rows, callbacks=[self])
        self.checkpoint: Any = None
        self.loop = PausedLoop(lambda: self.trainer.train(resume_from_checkpoint=self.checkpoint))

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if self.checkpoint:
            self.loop.pause()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.loop.pause()

    def on_save(self, *_: Any, **__: Any) -> None:
        self.loop.pause()

    def step(self) -> None:
        self.loop.advance()

    def save(self, folder: pathlib.Path) -> None:
        self.trainer.args.output_dir = str(folder)
        self.trainer.control.should_save = True
        self.loop.advance()

    def choose(self, folder: pathlib.Path) -> Any:
        return True

    def load(self, folder: pathlib.Path) -> int:
        self.trainer.args.output_dir, self.checkpoint = str(folder), self.choose(folder)
        self.loop.advance()
        return int(self.trainer.state.global_step)


class Marked(Stock):
    def save(self, folder: pathlib.Path) -> None:
        super().save(folder)
        mark_whole(folder / f"checkpoint-{self.trainer.state.global_step}")

    def choose(self, folder: pathlib.Path) -> Any:
        return str(newest_whole(folder))


stock = sc.trainer(Stock, params=SIZES, steps=STEPS)
marked = sc.trainer(Marked, params=SIZES, steps=STEPS)
