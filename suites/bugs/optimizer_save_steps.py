"""Saving an optimizer that has made no update changes its first one."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(save: bool) -> None:
    model, twin = ranks.model(), ranks.model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    if save:
        dsd.get_optimizer_state_dict(model, optimizer)
    ranks.train(model, optimizer)
    ranks.train(twin, torch.optim.Adam(twin.parameters(), lr=0.1))
    ranks.expect(model[0].weight.equal(twin[0].weight), "the first update differs")


ranks.check(case, "the first update differs", world=1)
