"""SGD without momentum cannot load its own full state."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(stateless: bool) -> None:
    model = ranks.model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0 if stateless else 0.9)
    ranks.train(model, optimizer)
    options = dsd.StateDictOptions(full_state_dict=True)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    dsd.set_optimizer_state_dict(model, optimizer, state, options=options)


ranks.check(case, "Expected device to be set", world=1)
