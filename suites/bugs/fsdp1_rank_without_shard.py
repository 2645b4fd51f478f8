"""dcp.load misses a key that was saved, if a rank holds no part of one of FSDP1's tensors."""

import ranks
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import state_dict as dsd


def case(one_row: bool) -> None:
    model = ranks.fsdp1(ranks.model(rows=1 if one_row else 2))
    optimizer = torch.optim.Adam(model.parameters())
    ranks.train(model, optimizer)
    state = dict(zip(("model", "optimizer"), dsd.get_state_dict(model, optimizer)))
    path = f"{ranks.folder()}/{one_row}"
    dcp.save(state, checkpoint_id=path)
    dcp.load(state, checkpoint_id=path)


ranks.check(case, "Missing key in checkpoint state_dict: optimizer.param_groups")
