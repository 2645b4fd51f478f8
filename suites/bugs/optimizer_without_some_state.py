"""An optimizer cannot load its own state if one of its parameters has never had a gradient."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(unused: bool) -> None:
    model = ranks.model()
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model[0] if unused else model, optimizer)
    dsd.set_optimizer_state_dict(model, optimizer, dsd.get_optimizer_state_dict(model, optimizer))


ranks.check(case, "Missing optimizer state for parameter '1.weight'", world=1)
