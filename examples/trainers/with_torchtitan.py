"""torchtitan's `CheckpointManager` round an FSDP2 model, with and without asynchronous saves."""

import pathlib
import types
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import fully_shard
from torchtitan.components.checkpointer import CheckpointManager

import shardcheck as sc
from parts import SIZES, STEPS, Regression, make_rows


class Moments:
    def __init__(self, model: Any, optimizer: Any) -> None:
        self.parts = model, optimizer

    def state_dict(self) -> dict[str, Any]:
        return get_optimizer_state_dict(*self.parts)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_optimizer_state_dict(*self.parts, state)


class Managed:
    def __init__(self, ctx: sc.Context, width: int, mode: str) -> None:
        torch.manual_seed(0)
        self.model: Any = fully_shard(Regression(width).to(ctx.device), mesh=ctx.mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.05)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.8)
        self.manager = CheckpointManager.Config(interval=1, keep_latest_k=2, async_mode=mode).build(
            model_parts=[self.model],
            optimizers=Moments(self.model, self.optimizer),
            lr_schedulers=self.scheduler,
            ema=None,
            extra_states={"train_state": self},
            sd_adapter=None,
        )
        self.ctx, self.done = ctx, 0
        torch.manual_seed(100 + ctx.rank)

    def state_dict(self) -> dict[str, Any]:
        # The manager saves no generator. Under one key, only one rank's would be kept.
        return {"step": self.done, f"generator_{self.ctx.rank}": torch.get_rng_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.done = state["step"]
        torch.set_rng_state(state[f"generator_{self.ctx.rank}"])

    def step(self) -> torch.Tensor:
        rows = make_rows(2, seed=100 * self.done + self.ctx.rank).to(self.ctx.device)
        loss = self.model(rows)["loss"]
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()
        self.done += 1
        return loss.detach()

    def save(self, folder: pathlib.Path) -> Any:
        self.manager.folder = str(folder)
        self.manager.save(self.done)
        saving = types.SimpleNamespace(result=self.manager.maybe_wait_for_saving)
        return saving if self.manager.save_future else None

    def load(self, folder: pathlib.Path) -> int:
        self.manager.folder = str(folder)
        self.manager.load()
        return self.done


managed = sc.trainer(Managed, params=dict(SIZES, mode=sc.choice("disabled", "async")), steps=STEPS)
