"""A compiled module in FSDP1 is saved with _orig_mod in its keys."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(fsdp_outside: bool) -> None:
    if fsdp_outside:
        model = ranks.fsdp1(torch.compile(ranks.model(), backend="eager"), use_orig_params=True)
    else:
        model = torch.compile(ranks.fsdp1(ranks.model(), use_orig_params=True), backend="eager")
    keys = sorted(dsd.get_model_state_dict(model))
    ranks.expect(keys == sorted(ranks.model().state_dict()), f"the keys are {keys}")


ranks.check(case, "the keys are .*_orig_mod")
