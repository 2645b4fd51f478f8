"""A broadcast load of an optimizer hangs if FSDP1 and torch.compile are both used."""

import ranks
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as dsd


def case(compiled: bool) -> None:
    model = ranks.fsdp1(ranks.model(), use_orig_params=True)
    if compiled:
        model = torch.compile(model, backend="eager")
    optimizer = torch.optim.Adam(model.parameters())
    options = dsd.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    state = state if dist.get_rank() == 0 else {}
    dsd.set_optimizer_state_dict(model, optimizer, state, options=options)


ranks.check(case, "rank 1: KeyError: 'param_groups'")
