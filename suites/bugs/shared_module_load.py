"""A model that holds one module under two names cannot load its own state under DDP."""

import ranks
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


def case(shared: bool) -> None:
    model = ranks.model()
    if shared:
        model[1] = model[0]
    model = nn.parallel.DistributedDataParallel(model)
    dsd.set_model_state_dict(model, dsd.get_model_state_dict(model))


ranks.check(case, 'Missing key.*"module.1.weight"', world=1)
