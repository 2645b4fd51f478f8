"""Makes this process a rank."""

from __future__ import annotations

import datetime
import importlib
import os
import pathlib
from typing import Any

import torch
import torch.distributed as dist

from ..api import Context
from ..compat import init_device_mesh
from .gpus import take_gpu
from .meeting import AbsentFolder, cluster_store

# Whoever started the ranks owns every deadline. c10d's own would turn slowness into an exception.
_NEVER = datetime.timedelta(days=7)


def refuse_objects(*_: Any, **__: Any) -> None:
    raise RuntimeError("ranks on the meta device cannot send each other Python objects")


def join_fake_group(rank: int, world: int) -> None:
    """Its collectives move nothing, so one that carries objects would return garbage."""
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    dist.init_process_group("fake", store=fake.FakeStore(), rank=rank, world_size=world)
    for module in (dist, dist.distributed_c10d):
        for name in dir(module):
            if name.endswith(("_object", "_object_list")) and not name.startswith("_"):
                setattr(module, name, refuse_objects)
    # Where set_model_state_dict puts the tensors of a model that has no device yet.
    vars(dist.distributed_c10d)["_get_pg_default_device"] = lambda *_: torch.device("meta")


def leave_deadlines_to_the_driver() -> None:
    """Groups that meshes and users make take c10d's defaults, and NCCL has a watchdog besides."""
    vars(dist.distributed_c10d).update(default_pg_timeout=_NEVER, default_pg_nccl_timeout=_NEVER)
    os.environ.setdefault("TORCH_NCCL_ENABLE_MONITORING", "0")
    # A wait then blocks, as gloo's does, so that a stack shows where a rank is stuck.
    os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")


def backend_by_device(backend: str, device: torch.device) -> str:
    """`async_save` needs a backend for the CPU.

    Over plain "gloo", a mesh on GPUs makes an NCCL group, which ranks on one GPU cannot join.
    """
    return backend if device.type == "cpu" else f"cpu:gloo,cuda:{backend}"


def join_world(
    rank: int, world: int, backend: str, gpu: int, folder: str, name: str = ""
) -> Context:
    """Meets the other ranks in `folder`, or under `name` in a cluster's store.

    An empty `backend` makes no process group.
    """
    device, mesh = take_gpu(gpu) if gpu >= 0 else torch.device("cpu"), None
    if backend == "fake":
        join_fake_group(rank, world)
        device, mesh = torch.device("meta"), init_device_mesh("cpu", (world,))
    elif backend:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(gpu if gpu >= 0 else rank))
        os.environ.update(WORLD_SIZE=str(world))
        leave_deadlines_to_the_driver()
        path = os.path.join(folder, "store")
        store = cluster_store(name, _NEVER) if name else dist.FileStore(path, world)
        store.set_timeout(_NEVER)
        dist.init_process_group(
            backend_by_device(backend, device),
            store=store,
            rank=rank,
            world_size=world,
            timeout=_NEVER,
        )
        mesh = init_device_mesh(device.type, (world,))
        if gpu >= 0:
            # NCCL connects at its first collective, and a failure there is no subject's.
            dist.all_reduce(torch.ones(1, device=device))
            torch.cuda.synchronize()
    shared = pathlib.Path(folder, "shared") if os.path.isdir(folder) else AbsentFolder()
    return Context(rank, world, device, mesh, shared)
