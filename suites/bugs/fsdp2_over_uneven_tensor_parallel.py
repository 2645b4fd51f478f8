"""FSDP2 over tensor parallelism, on 2 by 2 ranks, cannot load a full weight of 5 rows."""

import ranks
import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel


def case(uneven: bool) -> None:
    rows = 5 if uneven else 4
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    model, saved = nn.Linear(4, rows, bias=False), torch.arange(4.0 * rows).view(rows, 4)
    parallel.parallelize_module(model, mesh["tensor"], parallel.ColwiseParallel())
    fully_shard(model, mesh=mesh["data"])
    options = dsd.StateDictOptions(full_state_dict=True)
    dsd.set_model_state_dict(model, {"weight": saved}, options=options)
    torch.testing.assert_close(model.weight.full_tensor(), saved)


ranks.check(case, r"rank 3: AssertionError:$", world=4)
