"""A correct subject, under a PyTorch whose loader forgets every bias."""

from torch import nn
from torch.distributed.checkpoint import state_dict

import shardcheck as sc

real_loader = state_dict.set_model_state_dict


def forgetful_loader(model, *arguments, **options):
    biases = {key: p.detach().clone() for key, p in model.named_parameters() if "bias" in key}
    result = real_loader(model, *arguments, **options)
    for key, value in biases.items():
        model.get_parameter(key).detach().copy_(value)
    return result


state_dict.set_model_state_dict = forgetful_loader
victim = sc.subject(lambda: nn.Linear(2, 2), dtype="float32", load="full")
