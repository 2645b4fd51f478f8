"""With parameters on the CPU and cpu_offload, FSDP1 saves the values of exp_avg_sq as exp_avg."""

import ranks
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import state_dict as dsd


def case(offload: bool) -> None:
    model = ranks.fsdp1(ranks.model(), use_orig_params=True)
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    options = dsd.StateDictOptions(full_state_dict=True, cpu_offload=offload)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    if dist.get_rank() == 0:
        moments = state["state"]["0.weight"]
        ranks.expect(not moments["exp_avg"].equal(moments["exp_avg_sq"]), "the moments are equal")


ranks.check(case, "the moments are equal")
