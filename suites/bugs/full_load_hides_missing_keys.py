"""A lenient load of a full state dict does not report the key that it lacks."""

import ranks
from torch.distributed.checkpoint import state_dict as dsd


def case(full: bool) -> None:
    state = ranks.model(seed=1).state_dict()
    del state["0.weight"]
    options = dsd.StateDictOptions(full_state_dict=full, strict=False)
    missing = dsd.set_model_state_dict(ranks.model(), state, options=options).missing_keys
    ranks.expect(missing == ["0.weight"], f"missing_keys is {missing}")


ranks.check(case, r"missing_keys is \[\]", world=1)
