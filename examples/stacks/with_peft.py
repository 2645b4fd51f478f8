"""LoRA adapters and a fully trained head, through PEFT's files. Needs shardcheck[peft]."""

import importlib.util

from peft import LoraConfig, get_peft_model
from small_model import SmallModel
from torch import nn

import shardcheck as sc
from shardcheck import stacks


@sc.subject(
    params=dict(vocab=sc.ints(1, 9), width=sc.ints(1, 6), rank=sc.ints(1, 5)),
    shard=sc.choice("fsdp2", "fsdp1_orig_params", "ddp"),
    stack=stacks.peft_adapter(),
)
def lora(vocab: int, width: int, rank: int) -> nn.Module:
    config = LoraConfig(r=rank, target_modules=["up", "down"], modules_to_save=["head"])
    return get_peft_model(SmallModel(vocab, width), config)


# Needs shardcheck[deepspeed] too.
if importlib.util.find_spec("deepspeed"):
    lora_zero3 = sc.subject(lora.build, params=lora.params, stack=stacks.peft_adapter(zero_stage=3))
