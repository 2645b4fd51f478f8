"""A broadcast load into FSDP2 accepts a 2 by 1 tensor for a 4 by 4 weight."""

import ranks
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.fsdp import fully_shard


def case(broadcast: bool) -> None:
    model = fully_shard(ranks.model())
    state = {**ranks.model().state_dict(), "0.weight": torch.ones(2, 1)}
    if broadcast and dist.get_rank() != 0:
        state = {}
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=broadcast)
    try:
        dsd.set_model_state_dict(model, state, options=options)
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
    else:
        raise ranks.Wrong("the load accepted a weight of another shape")


ranks.check(case, "rank 0: Wrong: the load accepted")
