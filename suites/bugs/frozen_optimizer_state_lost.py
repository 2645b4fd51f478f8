"""An optimizer's load drops the state of a parameter that is frozen."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(frozen: bool) -> None:
    model = ranks.model()
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    model[0].requires_grad_(not frozen)
    state = dsd.get_optimizer_state_dict(model, optimizer)
    ranks.expect("0.weight" in state["state"], "it was not saved")
    dsd.set_optimizer_state_dict(model, optimizer, state)
    ranks.expect(optimizer.state[model[0].weight], "0.weight has lost its moments")


ranks.check(case, "Wrong: 0.weight has lost", world=1)
