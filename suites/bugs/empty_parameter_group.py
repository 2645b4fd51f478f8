"""A load loses the settings of an empty parameter group, unless it is the last."""

import ranks
import torch
from torch.distributed.checkpoint import state_dict as dsd


def case(empty_first: bool) -> None:
    model = ranks.model()
    groups = [{"params": list(model.parameters()), "lr": 0.5}, {"params": [], "lr": 0.25}]
    optimizer = torch.optim.Adam(groups[::-1] if empty_first else groups)
    ranks.train(model, optimizer)
    dsd.set_optimizer_state_dict(model, optimizer, dsd.get_optimizer_state_dict(model, optimizer))
    rates = {len(group["params"]): group.get("lr") for group in optimizer.param_groups}
    ranks.expect(rates == {4: 0.5, 0: 0.25}, f"by the size of the group, lr is {rates}")


ranks.check(case, "Wrong: by the size of the group", world=1)
