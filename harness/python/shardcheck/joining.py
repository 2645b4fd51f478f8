"""Makes this process a rank."""

from __future__ import annotations

import datetime
import importlib
import os
import pathlib

import torch
import torch.distributed as dist

from .api import Context
from .compat import init_device_mesh
from .meeting import AbsentFolder, cluster_store

# Whoever started the ranks owns every deadline. c10d's own would turn slowness into an exception.
_NEVER = datetime.timedelta(days=7)


def join_world(
    rank: int, world: int, backend: str, gpu: int, folder: str, name: str = ""
) -> Context:
    """Meets the other ranks in `folder`, or under `name` in a cluster's store.

    An empty `backend` makes no process group.
    """
    device, mesh = torch.device("cpu"), None
    if gpu >= 0:
        device = torch.device("cuda", gpu)
        torch.cuda.set_device(device)
    if backend == "fake":
        fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
        dist.init_process_group("fake", store=fake.FakeStore(), rank=rank, world_size=world)
        device, mesh = torch.device("meta"), init_device_mesh("cpu", (world,))
    elif backend:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(gpu if gpu >= 0 else rank))
        os.environ.update(WORLD_SIZE=str(world))
        path = os.path.join(folder, "store")
        store = cluster_store(name, _NEVER) if name else dist.FileStore(path, world)
        store.set_timeout(_NEVER)
        dist.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=_NEVER)
        mesh = init_device_mesh(device.type, (world,))
    shared = pathlib.Path(folder, "shared") if os.path.isdir(folder) else AbsentFolder()
    return Context(rank, world, device, mesh, shared)
