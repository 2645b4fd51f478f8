"""ignore_frozen_params raises on a frozen parameter outside the submodules that are saved."""

import ranks
from torch.distributed.checkpoint import state_dict as dsd


def case(frozen: bool) -> None:
    model = ranks.model()
    model[0].requires_grad_(not frozen)
    options = dsd.StateDictOptions(ignore_frozen_params=True)
    dsd.get_model_state_dict(model, submodules={model[1]}, options=options)


ranks.check(case, "KeyError: '0.weight'", world=1)
