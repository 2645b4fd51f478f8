"""get_model_state_dict fails if the module that FSDP1 wraps has extra state."""

import ranks
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


class Versioned(nn.Linear):
    def get_extra_state(self) -> int:
        return 1

    def set_extra_state(self, state: int) -> None:
        pass


def case(wrapped_directly: bool) -> None:
    unit = Versioned(4, 4) if wrapped_directly else nn.Sequential(Versioned(4, 4))
    dsd.get_model_state_dict(nn.Sequential(ranks.fsdp1(unit)))


ranks.check(case, "AttributeError: .*_extra_state")
