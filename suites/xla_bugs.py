"""Real bugs of torch_xla and of Fabric's XLA strategy, which docs/guide/frameworks.md describes."""

from torch import nn

import shardcheck as sc
from shardcheck import stacks


@sc.subject(stack=stacks.fabric_xla_fsdp(), properties=["save"])
def tied_weights() -> nn.Module:
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    return model


@sc.subject(stack=stacks.fabric_xla_fsdp(key="network"), properties=["reshard"])
def another_key() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 2))
