"""Real bugs of Accelerate, which docs/guide/frameworks.md describes."""

import transformers
from torch import nn

import shardcheck as sc
from shardcheck import stacks


@sc.subject(stack=stacks.accelerate_fsdp(version=1), properties=["optimizer"])
def fsdp1_sharded_optimizer() -> nn.Module:
    return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


@sc.subject(stack=stacks.accelerate_fsdp(), properties=["load"])
def t5_ties() -> nn.Module:
    config = transformers.T5Config(
        vocab_size=3, d_model=2, d_kv=2, d_ff=2, num_layers=1, num_heads=1
    )
    return transformers.T5ForConditionalGeneration(config)


@sc.subject(stack=stacks.accelerate_fsdp(), properties=["load"])
def bert_embedding() -> nn.Module:
    config = transformers.BertConfig(
        vocab_size=3, hidden_size=2, intermediate_size=2, num_hidden_layers=1, num_attention_heads=1
    )
    return transformers.BertModel(config)
