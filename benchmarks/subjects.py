"""The work that case_cost.py measures. As a script: one rank of a bare loop over the same work."""

from __future__ import annotations

import os
import pathlib
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shardcheck as sc

WIDTHS = range(1, 9)


def build(width: int) -> nn.Module:
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(4)))


def shard(model: nn.Module, ctx: sc.Context) -> nn.Module:
    for unit in [*model.children(), model]:
        fully_shard(unit, mesh=ctx.mesh)
    return model


def load(model: nn.Module, state: dict[str, Any], ctx: sc.Context) -> None:
    set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))


def subject(load: Callable[..., None]) -> Any:
    width = sc.ints(WIDTHS[0], WIDTHS[-1])
    return sc.subject(build, params={"width": width}, dtype="float32", shard=shard, load=load)


def failing(fail: Callable[[], Any]) -> Any:
    """Rank 1 notes the time and fails, once rank 0 is being watched."""

    def load_and_fail(model: nn.Module, state: dict[str, Any], ctx: sc.Context) -> None:
        folder = pathlib.Path(os.environ["BENCHMARK_FOLDER"])
        if ctx.rank == 0:
            (folder / "peer").write_text(f"{os.getpid()}\n")
            dist.barrier()
            return
        while not (folder / "watching").exists():
            time.sleep(0.01)
        if not (folder / "failed").exists():
            (folder / "failed").write_text(f"{time.monotonic()}\n")
        fail()

    return subject(load_and_fail)


correct = subject(load)
raising = failing(lambda: 1 / 0)
dying = failing(lambda: os.kill(os.getpid(), signal.SIGKILL))


def bare_loop(rank: int, store: str, cases: int) -> float:
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    ctx = sc.Context(rank, 2, torch.device("cpu"), init_device_mesh("cpu", (2,)), None)
    states = {width: build(width).state_dict() for width in WIDTHS}
    start = time.monotonic()
    for case in range(cases):
        width = WIDTHS[case % len(WIDTHS)]
        load(shard(build(width), ctx), dict(states[width]), ctx)
    seconds = time.monotonic() - start
    dist.barrier()
    dist.destroy_process_group()
    return seconds


if __name__ == "__main__":
    print(bare_loop(int(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
