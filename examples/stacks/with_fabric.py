"""Lightning Fabric's FSDP and model-parallel strategies. Needs shardcheck[fabric]."""

from typing import Any

from small_model import SIZES, Block, SmallModel
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import shardcheck as sc
from shardcheck import stacks


def parallelize(model: SmallModel, mesh: Any) -> SmallModel:
    for block in model.blocks:
        if mesh["tensor_parallel"].size() > 1:
            plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            parallelize_module(block, mesh["tensor_parallel"], plan)
        fully_shard(block, mesh=mesh["data_parallel"])
    return fully_shard(model, mesh=mesh["data_parallel"])


fsdp_sharded = sc.subject(
    SmallModel, params=SIZES, stack=stacks.fabric_fsdp(auto_wrap_policy={Block})
)
fsdp_full = sc.subject(
    SmallModel,
    params=SIZES,
    stack=stacks.fabric_fsdp(checkpoint="full", key="network", auto_wrap_policy={Block}),
)
parallel_sharded = sc.subject(
    SmallModel,
    params={**SIZES, "width": sc.choice(2, 4)},
    stack=stacks.fabric_model_parallel(parallelize, tensor_parallel=2, key="network"),
)
parallel_full = sc.subject(
    SmallModel, params=SIZES, stack=stacks.fabric_model_parallel(parallelize, checkpoint="full")
)
