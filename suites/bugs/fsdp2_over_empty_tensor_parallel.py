"""A full save hangs under FSDP2 if row-wise tensor parallelism leaves a rank no column."""

import ranks
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel


def case(one_column: bool) -> None:
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "tensor"))
    model = nn.Linear(1 if one_column else 3, 2, bias=False)
    parallel.parallelize_module(model, mesh["tensor"], parallel.RowwiseParallel())
    fully_shard(model, mesh=mesh["data"])
    dsd.get_model_state_dict(model, options=dsd.StateDictOptions(full_state_dict=True))


ranks.check(case, "rank 0: hangs")
