"""An optimizer cannot load its own state if that is both full and flattened."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(full: bool) -> None:
    model = ranks.model()
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    options = dsd.StateDictOptions(full_state_dict=full, flatten_optimizer_state_dict=True)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    dsd.set_optimizer_state_dict(model, optimizer, state, options=options)


ranks.check(case, "KeyError: '(param_groups|state)", world=1)
