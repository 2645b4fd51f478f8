"""FSDP1 mixes the moments of different parameters when a used optimizer loads a flattened state."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(flatten: bool) -> None:
    model = ranks.fsdp1(ranks.model(), use_orig_params=True)
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    saved = {held: state["exp_avg"].clone() for held, state in optimizer.state.items()}
    options = dsd.StateDictOptions(flatten_optimizer_state_dict=flatten)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    dsd.set_optimizer_state_dict(model, optimizer, state, options=options)
    for held, moment in saved.items():
        ranks.expect(optimizer.state[held]["exp_avg"].equal(moment), "exp_avg has other values")


ranks.check(case, "Wrong: exp_avg has other values")
