"""FSDP2 on the meta device cannot take a broadcast load of a tensor that is not contiguous."""

import ranks
import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.fsdp import fully_shard


def case(strided: bool) -> None:
    model = fully_shard(nn.Linear(4, 4, bias=False, device="meta"))
    saved = torch.arange(16.0).view(4, 4).t()
    state = {"weight": saved if strided else saved.contiguous()}
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    dsd.set_model_state_dict(model, state, options=options)


ranks.check(case, "view size is not compatible", world=1)
