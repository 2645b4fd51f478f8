"""torchtitan's Llama 3, by its own parallel plan. Needs shardcheck[torchtitan]."""

import dataclasses
from typing import Any

from torchtitan.models import llama3
from torchtitan.models.common import ComplexRoPE, Embedding, Linear, RMSNorm

import shardcheck as sc
from shardcheck import stacks


def small_llama(vocab: int, hidden: int, fused: bool) -> Any:
    layers = llama3._build_llama3_layers(
        n_layers=2,
        dim=8,
        n_heads=4,
        n_kv_heads=2,
        hidden_dim=hidden,
        rope=ComplexRoPE.Config(dim=2, max_seq_len=8),
        fuse_qkv=fused,
        attn_backend="flex",
    )
    model = llama3.Llama3Model.Config(
        dim=8,
        vocab_size=vocab,
        tok_embeddings=Embedding.Config(num_embeddings=vocab, embedding_dim=8),
        layers=layers,
        norm=RMSNorm.Config(normalized_shape=8),
        lm_head=Linear.Config(in_features=8, out_features=vocab),
    )
    return dataclasses.replace(llama3.model_registry("debugmodel"), model=model)


fsdp = sc.subject(
    small_llama,
    params=dict(vocab=sc.ints(1, 9), hidden=sc.ints(1, 9), fused=sc.choice(False, True)),
    stack=stacks.torchtitan(),
)
fsdp_over_tensor_parallel = sc.subject(
    small_llama,
    params=dict(vocab=sc.choice(4, 8), hidden=sc.choice(4, 12), fused=sc.choice(False, True)),
    stack=stacks.torchtitan(tensor_parallel=2),
)
