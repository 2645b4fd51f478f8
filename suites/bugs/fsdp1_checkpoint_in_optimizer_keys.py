"""FSDP1 with a child in a checkpoint wrapper cannot load its own optimizer state."""

import ranks
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as dsd


def case(checkpointed: bool) -> None:
    model = ranks.model()
    if checkpointed:
        model[0] = checkpoint_wrapper(model[0])
    model = ranks.fsdp1(model)
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    dsd.set_optimizer_state_dict(model, optimizer, dsd.get_optimizer_state_dict(model, optimizer))


ranks.check(case, "Error: .*0._checkpoint_wrapped_module")
