"""What the scripts in this folder share: forked gloo ranks on the CPU, and a small model.

A script exits 0 if PyTorch behaves, 1 if its bug shows, and 2 if there is no verdict.
"""

# ruff: noqa: E402
from __future__ import annotations

import os
import sys
import traceback


def exit_without_verdict(*error: Any) -> None:
    traceback.print_exception(*error)
    os._exit(2)


# Python's own status for an uncaught error is 1, so this comes before any import that can fail.
sys.excepthook = exit_without_verdict

import multiprocessing
import re
import tempfile
import time
import warnings
from multiprocessing.connection import Connection, wait
from typing import Any, Callable, NoReturn

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

Case = Callable[[bool], None]

OK = "ok"
HANGS = "hangs"
# How long a rank may go on after another has finished.
HANG_SECONDS = 5
# For the control and for the first rank to finish, which on a busy machine can take long.
ANSWER_SECONDS = 60


class Wrong(Exception):
    """PyTorch returned, but with the wrong result."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Wrong(otherwise)


def model(seed: int = 0, rows: int = 4) -> nn.Sequential:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, rows), nn.Linear(rows, 4))


def fsdp1(module: nn.Module, **options: Any) -> nn.Module:
    return FullyShardedDataParallel(module, device_id=torch.device("cpu"), **options)


def train(module: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    module(torch.ones(1, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def folder() -> str:
    """A folder that all ranks see, and that is removed when they end."""
    return os.getcwd()


def run_rank(case: Case, rank: int, world: int, shared: str, parent: Connection) -> None:
    os.chdir(shared)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    store = dist.FileStore(os.path.join(shared, "store"), world)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    for trigger in (False, True):
        try:
            case(trigger)
            parent.send(OK)
        except BaseException as error:  # CheckpointException is not an Exception.
            parent.send(" ".join(f"{type(error).__name__}: {error}".split()))
        # Leaving would turn another rank's hang into a broken connection.
        if not parent.poll(3 * ANSWER_SECONDS):
            return
        parent.recv()


def outcomes(pipes: list[Connection], seconds: float) -> list[str]:
    deadline = time.monotonic() + seconds
    return [
        pipe.recv() if pipe.poll(max(deadline - time.monotonic(), 0)) else HANGS for pipe in pipes
    ]


def describe(results: list[str]) -> str:
    return "\n".join(f"rank {rank}: {result}" for rank, result in enumerate(results))


def judge(pipes: list[Connection], symptom: str) -> int:
    control = outcomes(pipes, ANSWER_SECONDS)
    if set(control) != {OK}:
        print(f"{describe(control)}\nno verdict: the control fails")
        return 2
    for pipe in pipes:
        pipe.send("go on")
    wait(pipes, ANSWER_SECONDS)
    results = outcomes(pipes, HANG_SECONDS)
    print(describe(results))
    if set(results) == {OK}:
        print("PyTorch behaves")
        return 0
    if re.search(symptom, describe(results), re.DOTALL):
        print("the bug shows")
        return 1
    print("no verdict: this is not the bug's symptom")
    return 2


def check(case: Case, symptom: str, world: int = 2) -> NoReturn:
    """Runs `case(False)`, the control, and then `case(True)` on every rank, and exits.

    `symptom` is a regular expression for the lines `rank N: OUTCOME` of the second run. An outcome
    is `ok`, `hangs`, or an exception's type and message.
    """
    forking = multiprocessing.get_context("fork")
    pipes, children = [], []
    with tempfile.TemporaryDirectory() as shared:
        try:
            for rank in range(world):
                ours, theirs = forking.Pipe()
                child = forking.Process(target=run_rank, args=(case, rank, world, shared, theirs))
                child.start()
                children.append(child)
                theirs.close()
                pipes.append(ours)
            status = judge(pipes, symptom)
        finally:
            for child in children:
                child.kill()
            for child in children:
                child.join()
    sys.exit(status)
