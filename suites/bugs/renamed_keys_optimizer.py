"""An optimizer cannot load its own state if _fqn_modifiers renames one of its parameters."""

import ranks
import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


class Renaming(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = nn.Linear(4, 4, bias=False)

    def _fqn_modifiers(self) -> dict:
        return {"weight": "inner"}


def case(renamed: bool) -> None:
    model = nn.Sequential(Renaming() if renamed else nn.Linear(4, 4))
    optimizer = torch.optim.Adam(model.parameters())
    dsd.set_optimizer_state_dict(model, optimizer, dsd.get_optimizer_state_dict(model, optimizer))


ranks.check(case, "Missing optimizer state for parameter '0.weight'", world=1)
