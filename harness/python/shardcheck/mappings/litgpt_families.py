"""Small models of the families that litgpt converts, as transformers and litgpt describe them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

CONTEXT = 16


@dataclasses.dataclass(frozen=True)
class Family:
    # One of litgpt's configurations. Its name chooses the converters, and only its sizes are cut.
    name: str
    model_type: str
    # What that model's config.json has beyond its sizes and transformers' defaults.
    published: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The numbers of KV heads that four heads may have.
    kv: tuple[int, ...] = (4, 2, 1)
    head_size: int = 8
    # Whether the heads together may be wider than the model.
    free_heads: bool = False
    # What transformers calls the number of experts.
    experts: str = ""
    has_vision: bool = False


GEMMA3 = {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256}
# Its published files have the head beside the embedding, and litgpt needs both.
FALCON = {"tie_word_embeddings": False}
QWEN = {"rope_theta": 1e6}
FAMILIES = {
    "llama": Family("Llama-3-8B", "llama", {"rope_theta": 5e5}),
    "mistral": Family("Mistral-7B-Instruct-v0.2", "mistral", {"rope_theta": 1e6}),
    "mixtral": Family("Mixtral-8x7B-v0.1", "mixtral", experts="num_local_experts"),
    "gpt_neox": Family("pythia-14m", "gpt_neox", kv=(4,), head_size=16),
    "falcon": Family("falcon-7b", "falcon", FALCON, kv=(1,)),
    "falcon_40b": Family("falcon-40b", "falcon", {**FALCON, "new_decoder_architecture": True}),
    "gemma": Family("Gemma-7b", "gemma", free_heads=True),
    "gemma2": Family("Gemma-2-2b", "gemma2", free_heads=True),
    "gemma3": Family("Gemma-3-1b-it", "gemma3_text", GEMMA3, free_heads=True),
    "gemma3_vision": Family(
        "Gemma-3-4b-it",
        "gemma3_text",
        {**GEMMA3, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        free_heads=True,
        has_vision=True,
    ),
    "phi": Family("phi-2", "phi", {"partial_rotary_factor": 0.4}, head_size=10),
    "phi3": Family("Phi-3-mini-4k-instruct", "phi3"),
    "qwen2": Family("Qwen2.5-7B", "qwen2", QWEN),
    "qwen3": Family("Qwen3-8B", "qwen3", QWEN, free_heads=True),
    "qwen3_moe": Family(
        "Qwen3-30B-A3B",
        "qwen3_moe",
        {**QWEN, "norm_topk_prob": True},
        free_heads=True,
        experts="num_experts",
    ),
    "olmo2": Family("OLMo-2-1124-7B", "olmo2", {"rope_theta": 5e5}),
}


@dataclasses.dataclass(frozen=True)
class SmallModel:
    family: Family
    layers: int
    kv: int
    vocab: int
    # Of the feed-forward layers.
    hidden: int = 12
    heads: int = 4
    experts: int = 0

    @property
    def width(self) -> int:
        return 12 if self.family.free_heads else self.heads * self.family.head_size

    def litgpt_sizes(self) -> dict[str, Any]:
        sizes = {
            "block_size": CONTEXT,
            "n_layer": self.layers,
            "n_embd": self.width,
            "n_head": self.heads,
            "n_query_groups": self.kv,
            "head_size": self.family.head_size,
            "vocab_size": self.vocab,
            "padded_vocab_size": self.vocab,
            "intermediate_size": self.hidden,
        }
        if self.experts:
            sizes.update(n_expert=self.experts, n_expert_per_token=2)
            sizes.update(moe_intermediate_size=self.hidden)
        return sizes

    def transformers_sizes(self) -> dict[str, Any]:
        sizes: dict[str, Any] = {
            "max_position_embeddings": CONTEXT,
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "vocab_size": self.vocab,
            **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
        }
        if self.family.model_type == "falcon":
            sizes.update(num_kv_heads=self.kv, ffn_hidden_size=self.hidden)
        else:
            sizes.update(num_key_value_heads=self.kv, intermediate_size=self.hidden)
        if self.family.free_heads:
            sizes.update(head_dim=self.family.head_size)
        if self.experts:
            sizes.update({self.family.experts: self.experts}, num_experts_per_tok=2)
            sizes.update(moe_intermediate_size=self.hidden)
        return sizes
