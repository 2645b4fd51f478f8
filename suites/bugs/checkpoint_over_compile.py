"""A compiled module in a checkpoint wrapper is saved with _orig_mod in its keys."""

import ranks
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as dsd


def case(checkpoint_outside: bool) -> None:
    model = ranks.model()
    if checkpoint_outside:
        model[0] = checkpoint_wrapper(torch.compile(model[0], backend="eager"))
    else:
        model[0] = torch.compile(checkpoint_wrapper(model[0]), backend="eager")
    keys = sorted(dsd.get_model_state_dict(model))
    ranks.expect(keys == sorted(ranks.model().state_dict()), f"the keys are {keys}")


ranks.check(case, "the keys are .*_orig_mod", world=1)
