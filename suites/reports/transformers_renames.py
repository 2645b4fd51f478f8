"""Checkpoints under the keys of released models, which from_pretrained and save_pretrained keep.

hf:NAME takes its keys from save_pretrained, so it cannot see a name that is wrong both ways.
"""

from __future__ import annotations

from typing import Any

import transformers
from torch import nn

import shardcheck as sc
from shardcheck.hf.models import read_architecture
from shardcheck.hf.published import PublishedModel, from_folder, read_weights, write_weights
from shardcheck.hf.shrink import Shrinker
from shardcheck.hf.sizes import Proportions


def released_as(model: Any, prefix: str) -> Any:
    """The released checkpoint has the model's own keys, with `prefix` for the first word."""
    state = {
        prefix + key[len("model") :] if key.startswith("model.") else key: tensor
        for key, tensor in model.state_dict().items()
    }

    def load(_: Any, state: Any, ctx: sc.Context) -> Any:
        write_weights(state, ctx.dir)
        return from_folder(type(model), ctx.dir, model.config, ctx.dtype)

    def save(loaded: Any, ctx: sc.Context) -> Any:
        loaded.save_pretrained(ctx.dir / "saved")
        return read_weights(ctx.dir / "saved")

    def source() -> nn.Module:
        return PublishedModel(model, {key: tensor.clone() for key, tensor in state.items()})

    return sc.mapping(source, load=load, save=save, where=lambda world: world == 1)


def small(model_type: str) -> Any:
    full = read_architecture(model_type)
    return full.build(Shrinker(full.build, full.values, full.whole).shrink(Proportions()).config)


qwen3_5 = released_as(small("qwen3_5"), "model")

dense_hybrid = transformers.NemotronHConfig(
    layers_block_type=["mamba", "attention"],
    **dict(vocab_size=16, hidden_size=16, num_attention_heads=2, num_key_value_heads=2, head_dim=8),
    **dict(mamba_num_heads=4, mamba_head_dim=8, n_groups=2, ssm_state_size=4),
)
nemotron_h = released_as(transformers.NemotronHForCausalLM(dense_hybrid), "backbone")
