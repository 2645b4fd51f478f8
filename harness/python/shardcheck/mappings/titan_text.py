"""torchtitan's families of text models."""

from __future__ import annotations

from typing import Any

from .titan_family import (
    EXPERTS_PER_TOKEN,
    HEAD_WIDTH,
    HEADS,
    WIDTH,
    TitanFamily,
    TitanSizes,
    changed,
    short_rope,
)

# Shorter than the input, so that it shows which layers slide.
WINDOW = 4
KV_RANK = 14
PLAIN_HEAD_WIDTH = 4
VALUE_HEAD_WIDTH = 6


def decoder_config(sizes: TitanSizes) -> dict[str, Any]:
    return {
        "vocab_size": sizes.vocab,
        "hidden_size": WIDTH,
        "intermediate_size": sizes.hidden,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": HEADS,
        "num_key_value_heads": sizes.kv,
        "head_dim": HEAD_WIDTH,
        "tie_word_embeddings": sizes.tied,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
    }


def decoder_layers(sizes: TitanSizes) -> dict[str, Any]:
    return {
        "n_layers": sizes.layers,
        "dim": WIDTH,
        "n_heads": HEADS,
        "n_kv_heads": sizes.kv,
        "head_dim": HEAD_WIDTH,
        "fuse_qkv": sizes.fused,
        "num_experts": sizes.experts,
        **dict.fromkeys(("hidden_dim", "moe_hidden_dim", "dense_hidden_dim"), sizes.hidden),
        **dict.fromkeys(("top_k", "router_top_k"), EXPERTS_PER_TOKEN),
        "rope": short_rope(HEAD_WIDTH),
    }


def yarn(theta: float, factor: float, length: int = 4096) -> dict[str, Any]:
    return {
        "rope_type": "yarn",
        "rope_theta": theta,
        "factor": factor,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "original_max_position_embeddings": length,
    }


class Llama3(TitanFamily):
    package, flavor, model_class = "llama3", "8B", "LlamaForCausalLM"
    drawn = ("kv", "tied", "fused")

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0}
        rope.update(low_freq_factor=1.0, high_freq_factor=4.0)
        return {
            **decoder_config(sizes),
            "rms_norm_eps": 1e-5,
            "max_position_embeddings": 131072,
            "rope_parameters": {**rope, "original_max_position_embeddings": 8192},
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        return {"_build_llama3_layers": decoder_layers(sizes)}


class Qwen3(TitanFamily):
    package, flavor, model_class = "qwen3", "8B", "Qwen3ForCausalLM"
    drawn = ("kv", "tied", "fused")

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        rope = {"rope_type": "default", "rope_theta": 1e6}
        return {**decoder_config(sizes), "rope_parameters": rope}

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        names = ("_build_qwen3_layers", "_build_qwen3_moe_layers")
        return dict.fromkeys(names, decoder_layers(sizes))


class Qwen3Moe(Qwen3):
    flavor, model_class = "30B-A3B", "Qwen3MoeForCausalLM"
    drawn = ("kv", "fused", "experts")
    keeps = ("expert_bias_E",)

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        return {
            **super().source_config(sizes),
            "moe_intermediate_size": sizes.hidden,
            "num_experts": sizes.experts,
            "num_experts_per_tok": EXPERTS_PER_TOKEN,
            "norm_topk_prob": True,
        }


class GptOss(TitanFamily):
    package, flavor, model_class = "gpt_oss", "20b", "GptOssForCausalLM"
    drawn = ("kv", "fused", "experts")
    keeps = ("expert_bias_E",)

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        return {
            **decoder_config(sizes),
            "num_local_experts": sizes.experts,
            "num_experts_per_tok": EXPERTS_PER_TOKEN,
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        heads = {"n_heads": HEADS, "n_kv_heads": sizes.kv, "head_dim": HEAD_WIDTH}
        return {"_build_gptoss_layers": decoder_layers(sizes), "_make_gptoss_attn_config": heads}


class DeepSeekV3(TitanFamily):
    package, flavor, model_class = "deepseek_v3", "671B", "DeepseekV3ForCausalLM"
    drawn = ("q_rank", "experts")

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        return {
            **decoder_config(sizes),
            "first_k_dense_replace": 1,
            "q_lora_rank": sizes.q_rank or None,
            "kv_lora_rank": KV_RANK,
            "qk_rope_head_dim": HEAD_WIDTH,
            "qk_nope_head_dim": PLAIN_HEAD_WIDTH,
            "v_head_dim": VALUE_HEAD_WIDTH,
            "moe_intermediate_size": sizes.hidden,
            "n_routed_experts": sizes.experts,
            "num_experts_per_tok": EXPERTS_PER_TOKEN,
            "n_group": 1,
            "topk_group": 1,
            "max_position_embeddings": 163840,
            "rope_parameters": {**yarn(1e4, 40.0), "mscale": 1.0, "mscale_all_dim": 1.0},
        }

    def latent_layers(self, sizes: TitanSizes) -> dict[str, Any]:
        # Release 0.3 scales YaRN only for a context that is longer than the original one.
        lengths = dict.fromkeys(("max_seq_len", "max_context_length"), 4097)
        return {
            **decoder_layers(sizes),
            "n_dense_layers": 1,
            "q_lora_rank": sizes.q_rank,
            "kv_lora_rank": KV_RANK,
            "qk_rope_head_dim": HEAD_WIDTH,
            "qk_nope_head_dim": PLAIN_HEAD_WIDTH,
            "v_head_dim": VALUE_HEAD_WIDTH,
            **dict.fromkeys(("router_num_expert_groups", "router_num_limited_groups")),
            "rope": lambda rope: changed(rope, dim=HEAD_WIDTH, **lengths),
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        return {"_build_dsv3_layers": self.latent_layers(sizes)}

    def cut_ends(self, config: Any, sizes: TitanSizes) -> None:
        super().cut_ends(config, sizes)
        # transformers fixes this for the latent norms, and torchtitan's releases differ in it.
        for _, norm, *_ in config.traverse(type(config.norm)):
            norm.eps = 1e-6


class DeepSeekV4(TitanFamily):
    package, flavor, model_class = "deepseek_v4", "deepseek_v4_flash", "DeepseekV4ForCausalLM"
    drawn = ("experts", "hashed")
    options: dict[str, Any] = {}  # noqa: RUF012
    renames = (
        (r"^model\.", ""),
        ("^embed_tokens", "embed"),
        (r"^hc_head\.hc_", "hc_head_"),
        (r"\.attn\.norm\.", ".attn.kv_norm."),
    )

    def make_runnable(self, model: Any, sizes: TitanSizes) -> None:
        """Each token's row of the routing table must name two different experts."""
        for key, table in model.state_dict().items():
            if key.endswith("tid2eid"):
                table[:, 1] = table[:, 0] + 1 + table[:, 1] % (sizes.experts - 1)
                table %= sizes.experts

    def spaces(self) -> dict[str, Any]:
        return {**super().spaces(), "layers": 3}

    def ratios(self, sizes: TitanSizes) -> tuple[int, ...]:
        """One layer of each kind of attention. A ratio of 1 only slides."""
        return tuple((1, 4, 128)[layer % 3] for layer in range(sizes.layers))

    def shared(self) -> dict[str, Any]:
        return {
            "head_dim": 2 * HEAD_WIDTH,
            "q_lora_rank": 10,
            "o_lora_rank": KV_RANK,
            "index_n_heads": 2,
            "index_head_dim": 16,
            "index_topk": 4,
        }

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        return {
            **decoder_config(sizes),
            **self.shared(),
            "num_key_value_heads": 1,
            "qk_rope_head_dim": HEAD_WIDTH,
            "compress_ratios": [ratio if ratio > 1 else 0 for ratio in self.ratios(sizes)],
            "o_groups": 2,
            "sliding_window": WINDOW,
            "num_hash_layers": sizes.hashed,
            "moe_intermediate_size": sizes.hidden,
            "n_routed_experts": sizes.experts,
            "num_experts_per_tok": EXPERTS_PER_TOKEN,
            "rope_parameters": yarn(16e4, 16.0, 65536),
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        layers = {
            **decoder_layers(sizes),
            **self.shared(),
            "rope_head_dim": HEAD_WIDTH,
            "rope_compress": short_rope(HEAD_WIDTH),
            "compress_ratios": self.ratios(sizes),
            "n_groups": 2,
            "window_size": WINDOW,
            "n_hash_layers": sizes.hashed,
            "moe_inter_dim": sizes.hidden,
            "vocab_size": sizes.vocab,
        }
        return {"_build_v4_layers": layers}

    def cut_ends(self, config: Any, sizes: TitanSizes) -> None:
        super().cut_ends(config, sizes)
        config.n_layers, config.compress_ratios = sizes.layers, self.ratios(sizes)
        config.hc_head = changed(config.hc_head, dim=WIDTH)
