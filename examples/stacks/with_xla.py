"""torch_xla's FSDP under Fabric's XLA strategy. Needs shardcheck[xla]."""

from small_model import Block, SmallModel

import shardcheck as sc
from shardcheck import stacks

# Shards are padded to 128 elements, so only larger tensors reach a second rank.
# Tied weights are left out, since they fail: see suites/xla_bugs.py.
SIZES = dict(vocab=sc.ints(20, 40), width=sc.choice(7, 9))

sharded = sc.subject(
    SmallModel, params=SIZES, stack=stacks.fabric_xla_fsdp(auto_wrap_policy={Block})
)
full_flattened = sc.subject(
    SmallModel,
    params=SIZES,
    stack=stacks.fabric_xla_fsdp(checkpoint="full", flatten_parameters=True),
)
