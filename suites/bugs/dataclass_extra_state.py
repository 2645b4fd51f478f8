"""A full state dict cannot be gathered if a module's extra state holds a dataclass."""

import dataclasses

import ranks
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd


@dataclasses.dataclass
class Recipe:
    margin: int = 0


class Layer(nn.Linear):
    recipe: object

    def get_extra_state(self) -> object:
        return {"recipe": self.recipe}


def case(as_dataclass: bool) -> None:
    model = Layer(2, 2)
    model.recipe = Recipe() if as_dataclass else {"margin": 0}
    dsd.get_model_state_dict(model, options=dsd.StateDictOptions(full_state_dict=True))


ranks.check(case, "Unexpected value type", world=1)
