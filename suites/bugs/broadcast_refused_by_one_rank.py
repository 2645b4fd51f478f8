"""When a broadcast load into DDP lacks a key, rank 0 raises and the other ranks wait for it."""

import ranks
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


def case(broadcast: bool) -> None:
    model = nn.parallel.DistributedDataParallel(ranks.model())
    state = ranks.model(seed=1).state_dict()
    del state["0.weight"]
    if broadcast and dist.get_rank() != 0:
        state = {}
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
    try:
        dsd.set_model_state_dict(model, state, options=options)
    except RuntimeError as error:
        if "Missing key" not in str(error):
            raise
    else:
        raise ranks.Wrong("the load accepted a dict without 0.weight")


ranks.check(case, "rank 0: ok\nrank 1: hangs")
