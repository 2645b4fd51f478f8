"""Meets other machines through the c10d store that torchrun or srun's variables name.

Only text passes through the store here: nothing is unpickled.
"""

from __future__ import annotations

import datetime
import os
from typing import Any

import torch.distributed as dist

# Under srun, the first machine's store is the server, and must last as long as the run.
_stores: list[Any] = []


def meet(invitation: str, seconds: float) -> dict[str, str]:
    """The first machine leaves its invitation, and every machine reads it."""
    # A launcher that restarts its workers keeps its store.
    key = f"shardcheck/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/invitation"
    try:
        patience = datetime.timedelta(seconds=seconds)
        store, rank, _ = next(dist.rendezvous("env://", timeout=patience))
        _stores.append(store)
        if rank == 0:
            store.set(key, invitation)
        return {"invitation": store.get(key).decode()}
    except (RuntimeError, ValueError) as error:
        return {"problem": str(error).partition("\n")[0]}


def cluster_store(name: str, patience: datetime.timedelta) -> Any:
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return dist.PrefixStore(name, dist.TCPStore(*address, timeout=patience))


class NoSharedFolder(Exception):
    """The driver takes this for a case that cannot be judged, and not for the subject's fault."""


class AbsentFolder:
    """Stands in for `ctx.dir` on a machine that does not see the driver's files."""

    def refuse(self, *_: Any) -> Any:
        raise NoSharedFolder("ctx.dir needs a folder that every machine sees; set TMPDIR to one")

    __fspath__ = __getattr__ = __str__ = __truediv__ = refuse
