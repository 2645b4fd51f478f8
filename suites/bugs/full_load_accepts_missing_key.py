"""A strict load of a full state dict accepts one that lacks a key."""

import ranks
from torch.distributed.checkpoint import state_dict as dsd


def case(full: bool) -> None:
    state = ranks.model(seed=1).state_dict()
    del state["0.weight"]
    options = dsd.StateDictOptions(full_state_dict=full, strict=True)
    try:
        dsd.set_model_state_dict(ranks.model(), state, options=options)
    except RuntimeError as error:
        if "Missing key" not in str(error):
            raise
    else:
        raise ranks.Wrong("the load accepted a dict without 0.weight")


ranks.check(case, "the load accepted", world=1)
