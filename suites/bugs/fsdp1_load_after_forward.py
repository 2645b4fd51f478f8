"""FSDP1 computes with its old weights after a load of a local dict that follows a forward pass."""

import ranks
import torch
from torch.distributed.fsdp import StateDictType


def case(forward: bool) -> None:
    model, saved = ranks.fsdp1(ranks.model()), ranks.fsdp1(ranks.model(seed=1))
    inputs = torch.ones(1, 4)
    for each in (model, saved):
        each.set_state_dict_type(each, StateDictType.LOCAL_STATE_DICT)
    if forward:
        model(inputs)
    model.load_state_dict(saved.state_dict())
    outputs = model(inputs)
    ranks.expect(not outputs.allclose(ranks.model()(inputs)), "the old weights were used")
    torch.testing.assert_close(outputs, ranks.model(seed=1)(inputs))


ranks.check(case, "the old weights were used")
