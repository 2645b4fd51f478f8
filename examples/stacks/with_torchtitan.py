"""torchtitan's Llama 3, by its own parallel plan. Needs shardcheck[torchtitan]."""

import dataclasses
from typing import Any

from torchtitan.models import llama3
from torchtitan.models.common import ComplexRoPE

import shardcheck as sc
from shardcheck import stacks

LAYERS = dict(n_layers=2, dim=8, n_heads=4, n_kv_heads=2, attn_backend="flex")


def with_layers(config: Any, layers: Any, vocab: int) -> Any:
    replace = dataclasses.replace
    return replace(
        config,
        dim=8,
        vocab_size=vocab,
        tok_embeddings=replace(config.tok_embeddings, num_embeddings=vocab, embedding_dim=8),
        layers=layers,
        norm=replace(config.norm, normalized_shape=8),
        lm_head=replace(config.lm_head, in_features=8, out_features=vocab),
    )


def small_config(vocab: int, hidden: int) -> Any:
    """Release 0.4 describes a model by its configuration."""
    from torchtitan.config.parallelism import ParallelismConfig

    rope = ComplexRoPE.Config(dim=2, max_context_length=8)
    layers = llama3.flavors._build_llama3_layers(
        **LAYERS, hidden_dim=hidden, rope=rope, enable_sp=True
    )
    config = llama3.build_model_config("debugmodel", parallelism=ParallelismConfig())
    return with_layers(config, layers, vocab)


def small_spec(vocab: int, hidden: int, fused: bool) -> Any:
    """Release 0.3 describes it by a ModelSpec, and can keep Q, K and V apart."""
    rope = ComplexRoPE.Config(dim=2, max_seq_len=8)
    layers = llama3._build_llama3_layers(**LAYERS, hidden_dim=hidden, rope=rope, fuse_qkv=fused)
    spec = llama3.model_registry("debugmodel")
    return dataclasses.replace(spec, model=with_layers(spec.model, layers, vocab))


HAS_SPECS = hasattr(llama3, "model_registry")
small_llama = small_spec if HAS_SPECS else small_config
FUSED = dict(fused=sc.choice(False, True)) if HAS_SPECS else {}

fsdp = sc.subject(
    small_llama,
    params=dict(vocab=sc.ints(1, 9), hidden=sc.ints(1, 9), **FUSED),
    stack=stacks.torchtitan(),
)
fsdp_over_tensor_parallel = sc.subject(
    small_llama,
    params=dict(vocab=sc.choice(4, 8), hidden=sc.choice(4, 12), **FUSED),
    stack=stacks.torchtitan(tensor_parallel=2),
)
