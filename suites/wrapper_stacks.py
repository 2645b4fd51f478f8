"""A plain torch.nn model under every built-in recipe, so that what fails is PyTorch's."""

from torch import nn

import shardcheck as sc


@sc.subject(
    params={"depth": sc.ints(1, 3), "width": sc.ints(1, 7)},
    init=sc.choice("eager", "meta"),
    shard=sc.choice("fsdp2", "fsdp1", "fsdp1_orig_params", "ddp"),
    wrappers=["checkpoint", "compile"],
)
def plain_layers(depth: int, width: int) -> nn.Module:
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(depth)))
