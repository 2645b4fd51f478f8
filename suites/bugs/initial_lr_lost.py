"""A broadcast load of an optimizer gives a scheduler's initial_lr to rank 0 alone."""

import ranks
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.fsdp import fully_shard


def case(broadcast: bool) -> None:
    model = fully_shard(ranks.model())
    optimizer = torch.optim.Adam(model.parameters())
    torch.optim.lr_scheduler.StepLR(optimizer, step_size=1)
    ranks.train(model, optimizer)
    options = dsd.StateDictOptions(full_state_dict=broadcast, broadcast_from_rank0=broadcast)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    if broadcast and dist.get_rank() != 0:
        state = {}
    restored = torch.optim.Adam(model.parameters())
    dsd.set_optimizer_state_dict(model, restored, state, options=options)
    ranks.expect("initial_lr" in restored.param_groups[0], "initial_lr is lost")


ranks.check(case, "rank 1: Wrong: initial_lr is lost")
