"""ignore_frozen_params keeps a frozen, tied weight under its second name."""

import ranks
from torch.distributed.checkpoint import state_dict as dsd


def case(tied: bool) -> None:
    model = ranks.model()
    if tied:
        model[1].weight = model[0].weight
    model[0].weight.requires_grad = model[1].weight.requires_grad = False
    options = dsd.StateDictOptions(ignore_frozen_params=True)
    keys = sorted(dsd.get_model_state_dict(model, options=options))
    ranks.expect(keys == ["0.bias", "1.bias"], f"the keys are {keys}")


ranks.check(case, "the keys are .*'1.weight'", world=1)
