"""Makes this process a rank."""

from __future__ import annotations

import datetime
import os
import pathlib

import torch
import torch.distributed as dist

from .api import Context
from .compat import init_device_mesh

# Whoever started the ranks owns every deadline. c10d's own would turn slowness into an exception.
_NEVER = datetime.timedelta(days=7)


def join_world(rank: int, world: int, backend: str, gpu: int, folder: str) -> Context:
    """Meets the other ranks in `folder`. An empty `backend` makes no process group."""
    device, mesh = torch.device("cpu"), None
    if gpu >= 0:
        device = torch.device("cuda", gpu)
        torch.cuda.set_device(device)
    if backend:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(gpu if gpu >= 0 else rank))
        os.environ.update(WORLD_SIZE=str(world))
        store = dist.FileStore(os.path.join(folder, "store"), world)
        store.set_timeout(_NEVER)
        dist.init_process_group(backend, store=store, rank=rank, world_size=world, timeout=_NEVER)
        mesh = init_device_mesh(device.type, (world,))
    return Context(rank, world, device, mesh, pathlib.Path(folder, "shared"))
