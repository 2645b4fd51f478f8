"""A broadcast load into FSDP1 does not give the other ranks a tied weight's second name."""

import ranks
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as dsd


def case(tied: bool) -> None:
    model = ranks.model()
    if tied:
        model[1].weight = model[0].weight
    saved = {key: value.clone() for key, value in model.state_dict().items()}
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    state = saved if dist.get_rank() == 0 else {}
    dsd.set_model_state_dict(ranks.fsdp1(model), state, options=options)


ranks.check(case, 'rank 1: .*Missing key.*"1.weight"')
