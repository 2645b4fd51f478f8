"""A broadcast load gives the other ranks wrong values for a tensor that is not contiguous."""

import ranks
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.fsdp import fully_shard


def case(strided: bool) -> None:
    model = fully_shard(nn.Linear(4, 4, bias=False))
    saved = torch.arange(16.0).view(4, 4).t()
    state = {"weight": saved if strided else saved.contiguous()} if dist.get_rank() == 0 else {}
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    dsd.set_model_state_dict(model, state, options=options)
    held, wanted = model.weight.to_local(), saved.chunk(2)[dist.get_rank()]
    ranks.expect(held.equal(wanted), f"holds {held.tolist()}, not {wanted.tolist()}")


ranks.check(case, "rank 0: ok\nrank 1: Wrong: holds")
