"""set_model_state_dict renames the keys of the dict that it is given."""

import ranks
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


def case(wrapped: bool) -> None:
    model = nn.parallel.DistributedDataParallel(ranks.model()) if wrapped else ranks.model()
    state = ranks.model(seed=1).state_dict()
    before = sorted(state)
    dsd.set_model_state_dict(model, state)
    ranks.expect(sorted(state) == before, f"the caller's keys are now {sorted(state)}")


ranks.check(case, "keys are now .'module", world=1)
