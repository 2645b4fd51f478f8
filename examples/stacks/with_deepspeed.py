"""DeepSpeed's three ZeRO stages. Needs shardcheck[deepspeed]."""

from small_model import SIZES, SmallModel

import shardcheck as sc
from shardcheck import stacks

zero1 = sc.subject(SmallModel, params=SIZES, stack=stacks.deepspeed_zero(stage=1))
zero2 = sc.subject(SmallModel, params=SIZES, stack=stacks.deepspeed_zero(stage=2))
zero3 = sc.subject(SmallModel, params=SIZES, stack=stacks.deepspeed_zero(stage=3))
weights_only = sc.subject(SmallModel, params=SIZES, stack=stacks.deepspeed_zero(weights_only=True))
