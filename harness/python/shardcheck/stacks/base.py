"""What the recipes for training stacks share: imports, the environment and scratch files."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import pathlib
import shutil
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from ..api import Context
from ..errors import TargetUnavailable


def import_stack(module: str, extra: str, package: str = "") -> Any:
    """Imports part of a stack, or says what to install."""
    root = module.partition(".")[0]
    if importlib.util.find_spec(root) is None:
        raise TargetUnavailable(
            f"a recipe needs {package or root}, which {sys.executable} lacks; install it there "
            f"with pip install 'shardcheck[{extra}]', or give --python an interpreter that has it"
        )
    return importlib.import_module(module)


def check_option(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, allowed))}")


@contextlib.contextmanager
def stack_environment(**variables: str) -> Iterator[None]:
    """Sets what a stack's launcher would, and undoes that and whatever the stack sets itself.

    A stack expects a process of its own, but a rank goes on to other cases and subjects.
    """
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def offloading_copies(ctx: Context) -> Any:
    """FSDP1 offloads a gathered tensor with `cpu()` and then reuses its memory.

    That is sound on the GPUs that the stacks run it on, so on CPU ranks `cpu()` copies too.
    """
    if ctx.device.type != "cpu":
        return contextlib.nullcontext()
    return mock.patch.object(torch.Tensor, "cpu", torch.Tensor.clone)


def unused_path(ctx: Context, name: str) -> pathlib.Path:
    """A path that all ranks share and at which nothing exists. Every rank must call this."""
    folder: pathlib.Path = ctx.dir / f"stack-{name}"
    dist.barrier()
    if ctx.rank == 0:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    dist.barrier()
    return folder / "checkpoint"


def write_whole(content: dict[str, Any], path: pathlib.Path, ctx: Context, sharded: bool) -> None:
    """Writes tensors that every rank has whole, by Distributed Checkpoint or by torch.save."""
    if sharded:
        importlib.import_module("torch.distributed.checkpoint").save(content, checkpoint_id=path)
    elif ctx.rank == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, path)
    dist.barrier()


def read_whole(path: pathlib.Path) -> Any:
    """Reads, in this process alone, what a stack has just written in either of those ways."""
    if path.is_dir():
        formats = importlib.import_module("torch.distributed.checkpoint.format_utils")
        joined = path.with_name(f"{path.name}-joined-{os.getpid()}")
        formats.dcp_to_torch_save(path, joined)
        path = joined
    return torch.load(path, map_location="cpu", weights_only=False)


def stack_hooks(stack: object, **defaults: Any) -> dict[str, Any]:
    """The methods of `stack` that are named as arguments of `subject`, and further arguments."""
    names = ["shard", "load", "save", "write", "read", "read_plain"]
    names += ["save_optimizer", "load_optimizer", "idle_update"]
    return {**{name: getattr(stack, name) for name in names if hasattr(stack, name)}, **defaults}
