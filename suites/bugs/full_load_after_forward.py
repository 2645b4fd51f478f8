"""FSDP2 cannot load a full state dict after a forward pass with no backward pass."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.fsdp import fully_shard


def case(forward: bool) -> None:
    model = fully_shard(ranks.model())
    if forward:
        with torch.no_grad():
            model(torch.ones(1, 4))
    options = dsd.StateDictOptions(full_state_dict=True)
    dsd.set_model_state_dict(model, ranks.model(seed=1).state_dict(), options=options)


ranks.check(case, "While copying the parameter")
