"""A full load leaves the moments of a 0-d DTensor parameter as plain tensors."""

import ranks
import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as dsd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, distribute_module


def case(scalar: bool) -> None:
    model = ranks.model()
    model.gain = nn.Parameter(torch.ones(() if scalar else (1,)))
    distribute_module(model, init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.Adam(model.parameters())
    options = dsd.StateDictOptions(full_state_dict=True)
    state = dsd.get_optimizer_state_dict(model, optimizer, options=options)
    dsd.set_optimizer_state_dict(model, optimizer, state, options=options)
    moment = optimizer.state[model.gain]["exp_avg"]
    ranks.expect(isinstance(moment, DTensor), "exp_avg is now a plain tensor")


ranks.check(case, "now a plain tensor")
