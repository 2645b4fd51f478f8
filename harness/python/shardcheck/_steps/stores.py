"""Steps that save to files and load from them.

Ranks read only files that the same case wrote, so their pickles are the subject's own.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..compat import FullyShardedDataParallel, cuda_calls_allowed, dcp, fsdp1_api, state_api
from ..routes import state_for
from .hooks import call_hook
from .optimizers import optimizer_state, restore_optimizer
from .run import Run, object_report
from .state_steps import load_state, save_state, step_poison


def step_use_folder(run: Run, path: str) -> None:
    """Makes `ctx.dir` a folder that outlasts this world."""
    run.ctx = dataclasses.replace(run.ctx, dir=pathlib.Path(path))


def files_path(run: Run) -> pathlib.Path:
    """Its name is one that a subject's own files in `ctx.dir` will not have."""
    path: pathlib.Path = run.ctx.dir / "shardcheck-files"
    return path


def meet_ranks() -> None:
    if dist.is_initialized():
        dist.barrier()


def blank_like(value: Any) -> Any:
    """What a new process might hold in place of a saved value that is no tensor."""
    if isinstance(value, dict):
        return {key: blank_like(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(blank_like, value))
    if isinstance(value, torch.Tensor):
        return torch.zeros_like(value)
    return type(value)() if type(value) in (bool, int, float, str) else value


def sharded_state(run: Run) -> dict[str, Any]:
    if run.optimizer is None:
        return {"model": save_state(run, "sharded")}
    with cuda_calls_allowed():
        return dict(zip(("model", "optimizer"), state_api.get_state_dict(run.model, run.optimizer)))


def save_while_changing(run: Run, state: dict[str, Any], poison: int) -> None:
    """Training goes on as soon as async_save returns, so the model changes before it is written."""
    changed = threading.Event()

    class LateWriter(dcp.FileSystemWriter):  # type: ignore[misc]
        def write_data(self, *arguments: Any) -> Any:
            changed.wait()
            return super().write_data(*arguments)

    try:
        done = dcp.async_save(state, storage_writer=LateWriter(str(files_path(run))))
        step_poison(run, poison, 1)
    finally:
        changed.set()
    done.result()


def step_save_dcp(run: Run, form: str, extras: Mapping[str, Any], poison: int) -> None:
    state, path = {**sharded_state(run), **extras}, str(files_path(run))
    if form == "dcp_async":
        save_while_changing(run, state, poison)
    elif form == "safetensors":
        dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(path, save_distributed=True))
    else:
        dcp.save(state, checkpoint_id=path)


def step_load_dcp(run: Run, form: str, extras: Mapping[str, Any], name: str = "") -> None:
    """Reports the `extras` as they came back."""
    state, path = {**sharded_state(run), **blank_like(dict(extras))}, str(files_path(run))
    for key, value in state["model"].items():
        if key.rpartition(".")[2] == "_extra_state":
            state["model"][key] = blank_like(value)
    reader = dcp.HuggingFaceStorageReader if form == "safetensors" else dcp.FileSystemReader
    dcp.load(state, storage_reader=reader(path))
    if run.optimizer is not None:
        restore_optimizer(run, "sharded", state["optimizer"])
    load_state(run, "sharded", state["model"], strict=True)
    if name:
        run.report(object_report(name, {key: state.get(key) for key in extras}))


def step_save_file(run: Run, route: str) -> None:
    state = {"model": save_state(run, route)}
    if run.optimizer is not None:
        state["optimizer"] = optimizer_state(run, "full")
    if run.ctx.rank == 0:
        torch.save(state, files_path(run))
    meet_ranks()


def step_load_file(run: Run, route: str, versions: bool, ignored: Sequence[str] = ()) -> None:
    """The source supplies those of the `ignored` keys that the file lacks."""
    state = torch.load(files_path(run), map_location="cpu", weights_only=False)
    lacking = {*ignored} - {*state["model"]}
    state["model"].update({key: value for key, value in run.source.items() if key in lacking})
    if not versions:
        state["model"] = dict(state["model"])
    if run.optimizer is not None:
        given = route != "broadcast" or run.ctx.rank == 0
        restore_optimizer(run, route, state["optimizer"] if given else {})
    built_in = route not in ("own", "plain", "reference")
    model = state_for(route, run.model, state["model"], run.ctx) if built_in else state["model"]
    load_state(run, route, model, strict=True)


def fsdp1_state_type(run: Run, kind: str) -> Any:
    if kind == "full":
        return contextlib.nullcontext()
    state_type = getattr(fsdp1_api.StateDictType, f"{kind.upper()}_STATE_DICT")
    return FullyShardedDataParallel.state_dict_type(run.model, state_type)


def step_save_rank_file(run: Run, fsdp1_type: str) -> None:
    with fsdp1_state_type(run, fsdp1_type):
        torch.save(run.model.state_dict(), f"{files_path(run)}-{run.ctx.rank}")


def step_load_rank_file(run: Run, fsdp1_type: str) -> None:
    state = torch.load(f"{files_path(run)}-{run.ctx.rank}", weights_only=False)
    with fsdp1_state_type(run, fsdp1_type):
        run.model.load_state_dict(state)


def step_own_files(run: Run, hook: str) -> None:
    step = "save" if hook == "write" else "load"
    call_hook(run, step, None, getattr(run.subject, hook), run.model, files_path(run), run.ctx)


def step_store_source(run: Run, damage: str = "") -> None:
    """Writes the source as a Distributed Checkpoint, then cuts or removes its largest part."""
    dcp.save({"model": {**run.source, **run.objects}}, checkpoint_id=str(files_path(run)))
    if damage and run.ctx.rank == 0:
        part = max(sorted(files_path(run).glob("*.distcp")), key=os.path.getsize)
        if damage == "lost_file":
            part.unlink()
        else:
            os.truncate(part, os.path.getsize(part) // 2)
    meet_ranks()
