"""A transformers model under Accelerate's FSDP. Needs shardcheck[accelerate]."""

from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

import shardcheck as sc
from shardcheck import stacks

SIZES = dict(vocab=sc.ints(3, 9), hidden=sc.ints(1, 7), tied=sc.choice(False, True))


def llama(vocab: int, hidden: int, tied: bool) -> nn.Module:
    config = LlamaConfig(
        vocab_size=vocab,
        hidden_size=4,
        intermediate_size=hidden,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=tied,
    )
    return LlamaForCausalLM(config)


fsdp2_sharded = sc.subject(llama, params=SIZES, stack=stacks.accelerate_fsdp())
fsdp2_full = sc.subject(llama, params=SIZES, stack=stacks.accelerate_fsdp(checkpoint="full"))
# This one loses an optimizer's state: see suites/accelerate_bugs.py.
fsdp1_sharded = sc.subject(
    llama,
    params=SIZES,
    stack=stacks.accelerate_fsdp(version=1),
    properties=["load", "names", "save", "reshard"],
)
fsdp1_full = sc.subject(
    llama, params=SIZES, stack=stacks.accelerate_fsdp(version=1, checkpoint="full")
)
