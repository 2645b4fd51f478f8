"""A full load gives a strided shard on a mesh of one axis the rows of an ordinary shard."""

import ranks
import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard


def case(strided: bool) -> None:
    placement = _StridedShard(0, split_factor=2) if strided else Shard(0)
    model, rows = nn.Linear(1, 8, bias=False), torch.arange(8.0).view(8, 1)
    mesh = init_device_mesh("cpu", (2,))
    weight = distribute_tensor(torch.zeros(8, 1), mesh, [placement])
    model.weight = nn.Parameter(weight)
    options = dsd.StateDictOptions(full_state_dict=True)
    dsd.set_model_state_dict(model, {"weight": rows}, options=options)
    loaded = weight.full_tensor()
    ranks.expect(torch.equal(loaded, rows), f"the rows are {loaded.flatten().tolist()}")


ranks.check(case, "the rows are")
