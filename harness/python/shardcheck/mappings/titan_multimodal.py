"""torchtitan's families that have an encoder of images or sound, and Flux."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch

from ..hf.published import PublishedModel
from ..stacks.titan_releases import TitanRelease, TitanReleaseWithSpecs
from .titan_family import (
    EXPERTS_PER_TOKEN,
    HEAD_WIDTH,
    HEADS,
    TITAN_SPACES,
    TOKENS,
    WIDTH,
    TitanFamily,
    TitanSizes,
    changed,
    short_rope,
)
from .titan_text import (
    KV_RANK,
    PLAIN_HEAD_WIDTH,
    VALUE_HEAD_WIDTH,
    WINDOW,
    DeepSeekV3,
    decoder_config,
    decoder_layers,
    yarn,
)

TEXT_ONLY = "the forward pass runs on the gathered weights, on text alone"
VISION_WIDTH = 16
VISION_HEADS = 2
VISION_HIDDEN = 20
PATCH = 2
GRID = 2
# Four patches are merged into one token.
MERGED_WIDTH = 4 * VISION_WIDTH
ADAPTER_WIDTH = 10


def vision_config() -> dict[str, Any]:
    return {
        "hidden_size": VISION_WIDTH,
        "intermediate_size": VISION_HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": VISION_HEADS,
        "patch_size": PATCH,
        "pos_emb_height": GRID,
        "pos_emb_width": GRID,
    }


def vision_encoder() -> dict[str, Any]:
    grid = ("init_pos_emb_height", "init_pos_emb_width", "pos_emb_grid_h", "pos_emb_grid_w")
    return {
        **dict.fromkeys(("dim", "qkv_dim", "latent_dim"), VISION_WIDTH),
        **dict.fromkeys(("ffn_dim", "hidden_dim", "mlp_hidden_dim"), VISION_HIDDEN),
        **dict.fromkeys(("out_hidden_size", "text_hidden_size", "text_dim"), WIDTH),
        **dict.fromkeys(grid, GRID),
        "mlp_ratio": VISION_HIDDEN / VISION_WIDTH,
        "num_layers": 1,
        "num_heads": VISION_HEADS,
        "patch_size": PATCH,
        "num_position_embeddings": GRID * GRID,
    }


class Qwen35(TitanFamily):
    package, flavor, model_class = "qwen3_5", "9B", "Qwen3_5ForConditionalGeneration"
    drawn = ("kv", "tied")
    forward = TEXT_ONLY

    def __init__(self, release: TitanRelease) -> None:
        super().__init__(release)
        if isinstance(release, TitanReleaseWithSpecs):
            self.runs, self.forward = False, "no forward pass runs, since its kernels need a GPU"

    def text_config(self, sizes: TitanSizes) -> dict[str, Any]:
        rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.5}
        return {
            **decoder_config(sizes),
            "head_dim": 2 * HEAD_WIDTH,
            "full_attention_interval": 2,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": HEADS,
            "linear_key_head_dim": PLAIN_HEAD_WIDTH,
            "linear_value_head_dim": VALUE_HEAD_WIDTH,
            "rope_parameters": {**rope, "mrope_section": [2, 1, 1]},
        }

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        vision = {"depth": 1, "num_heads": VISION_HEADS, "num_position_embeddings": GRID * GRID}
        return {
            "text_config": self.text_config(sizes),
            "vision_config": {**vision_config(), **vision, "out_hidden_size": WIDTH},
            "tie_word_embeddings": sizes.tied,
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        layers = {
            **decoder_layers(sizes),
            "head_dim": 2 * HEAD_WIDTH,
            "rotary_dim": HEAD_WIDTH,
            "rope": short_rope(HEAD_WIDTH, mrope_section=[2, 1, 1]),
            "full_attention_interval": 2,
            "n_key_heads": 2,
            "n_value_heads": HEADS,
            "key_head_dim": PLAIN_HEAD_WIDTH,
            "value_head_dim": VALUE_HEAD_WIDTH,
            "shared_expert_hidden_dim": sizes.hidden,
        }
        return {
            **dict.fromkeys(("_build_qwen35_layers", "_build_qwen35_moe_layers"), layers),
            "_qwen35_vision_encoder_config": vision_encoder(),
        }


class Qwen35Moe(Qwen35):
    flavor, model_class = "35B-A3B", "Qwen3_5MoeForConditionalGeneration"
    drawn = ("kv", "experts")
    keeps = ("expert_bias_E",)

    def released_state(self, model: Any) -> dict[str, torch.Tensor]:
        """The released checkpoints stack their experts, which save_pretrained takes apart."""
        return dict(model.state_dict())

    def text_config(self, sizes: TitanSizes) -> dict[str, Any]:
        return {
            **super().text_config(sizes),
            "moe_intermediate_size": sizes.hidden,
            "shared_expert_intermediate_size": sizes.hidden,
            "num_experts": sizes.experts,
            "num_experts_per_tok": EXPERTS_PER_TOKEN,
        }


class KimiK25(DeepSeekV3):
    package, flavor, model_class = "kimi_k2_7", "Kimi-K2.5", "Kimi_K25ForConditionalGeneration"
    renames = (
        (r"^language_model\.model\.blocks", "language_model.model.layers"),
        ("self_wqkv", "self_attn.q_proj"),
        (r"^model\.mm_projector", "mm_projector"),
        (r"encoder\.patch_embed", "patch_embed"),
    )
    forward = TEXT_ONLY

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        text = {
            **super().source_config(sizes),
            "model_type": "deepseek_v3",
            "routed_scaling_factor": 2.827,
            "max_position_embeddings": 262144,
            "rope_parameters": {**yarn(5e4, 64.0), "mscale": 1.0, "mscale_all_dim": 1.0},
        }
        return {
            "text_config": text,
            "vision_config": vision_config(),
            "projection_hidden_size": VISION_WIDTH,
            "tie_word_embeddings": False,
        }

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        layers = self.latent_layers(sizes)
        return {"_build_kimi_layers": layers, "_vision_encoder_config": vision_encoder()}


class KimiK3(TitanFamily):
    """transformers has no such model, so the adapter's own export from one device is the source."""

    package, flavor = "kimi_k3", "Kimi-K3"
    drawn = ("experts",)
    # The format has these, but the first layer has no earlier one to attend to.
    drops = ("*.layers.0.self_attention_res_*",)
    runs = False
    forward = "no forward pass runs"

    def against(self) -> str:
        return "the adapter's own keys on one device, since transformers lacks the model"

    def source(self, sizes: TitanSizes) -> Any:
        parallelism = self.release.parallelism()
        description = self.describe(parallelism, sizes)
        model = self.release.build(description, parallelism)
        adapter = self.release.adapter_class(description, model)(model.config, None)
        state = adapter.to_hf(model.state_dict())
        return PublishedModel(model, {key: torch.zeros(state[key].shape) for key in state})

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        model = {
            **decoder_layers(sizes),
            "vocab_size": sizes.vocab,
            "num_layers": sizes.layers,
            "full_attention_layers": set(range(1, sizes.layers, 2)),
            "attn_res_block_size": 1,
            "num_heads": HEADS,
            "q_lora_rank": 10,
            "kv_lora_rank": KV_RANK,
            "qk_nope_head_dim": PLAIN_HEAD_WIDTH,
            "qk_rope_head_dim": HEAD_WIDTH,
            "v_head_dim": VALUE_HEAD_WIDTH,
            "latent_dim": 16,
            "expert_hidden_dim": sizes.hidden,
        }
        return {"_kimi_k3_config": model, "_vision_encoder_config": vision_encoder()}


class MuseGlimmer(TitanFamily):
    package, flavor = "muse_glimmer", "30B_mm"
    model_class = "MuseGlimmerForConditionalGeneration"
    drawn: Sequence[str] = ("kv",)
    forward = TEXT_ONLY

    def spaces(self) -> dict[str, Any]:
        return {name: space for name, space in super().spaces().items() if name != "hidden"}

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        text = {
            **decoder_config(sizes),
            "intermediate_size": 3 * WIDTH,
            "sliding_window": WINDOW,
            "rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
            # The two libraries state this scale for heads of the released width.
            "qk_scale_factor": self.flavors._SCALE_QUERY_NUMERATOR / HEAD_WIDTH**0.5,
        }
        return {
            "text_config": text,
            "vision_config": vision_config(),
            "out_hidden_size": MERGED_WIDTH,
            "projector_hidden_size": ADAPTER_WIDTH,
        }

    def vision(self) -> tuple[Any, Any]:
        if hasattr(self.flavors, "muse_glimmer_vision_encoder_config"):
            encoder = self.flavors.muse_glimmer_vision_encoder_config
            adapter = self.flavors.muse_glimmer_vision_adapter_config
        else:
            encoder = self.flavors.muse_spark_navit_encoder_config
            adapter = self.flavors.muse_spark_navit_adapter_config
        sizes = {k: v for k, v in vision_encoder().items() if k in encoder.__kwdefaults__}
        return encoder(**sizes), adapter(input_dim=MERGED_WIDTH, output_dim=ADAPTER_WIDTH)

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        encoder, adapter = self.vision()
        model = {
            **decoder_layers(sizes),
            **dict.fromkeys(("max_seq_len", "max_context_length"), TOKENS),
            "vocab_size": sizes.vocab,
            "window_pattern": [WINDOW, WINDOW, WINDOW, 0],
            "vision_adapter_dim": ADAPTER_WIDTH,
            "vision_encoder": encoder,
            "vision_adapter": adapter,
        }
        return {"_muse_glimmer_config": model}


class MuseSpark(MuseGlimmer):
    package, flavor = "muse_spark", "816B-A42B_mm"
    model_class = "MuseSparkForConditionalGeneration"
    drawn = ("kv", "experts")

    def spaces(self) -> dict[str, Any]:
        return {**super().spaces(), "hidden": TITAN_SPACES["hidden"]}

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        config = super().source_config(sizes)
        config["text_config"].update(
            moe_intermediate_size=sizes.hidden,
            moe_hidden_size=16,
            num_local_experts=sizes.experts,
            num_experts_per_tok=EXPERTS_PER_TOKEN,
        )
        audio = {"patch_sizes": [2], "hidden_sizes": [8], "depths": [2], "num_hidden_layers": 1}
        return {**config, "audio_config": {**audio, "out_hidden_size": WIDTH}}

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        model = super().builders(sizes)["_muse_glimmer_config"]
        audio = {"patch_size": 2, "patchify_sizes": (2,), "hidden_sizes": (8,)}
        model.update(
            num_layers=sizes.layers,
            num_heads=HEADS,
            num_kv_heads=sizes.kv,
            global_attention_layers=set(range(sizes.layers - 1, -1, -4)),
            sliding_window_size=WINDOW,
            compressed_dim=16,
            expert_hidden_dim=sizes.hidden,
            query_scale=self.flavors._SCALE_QUERY_NUMERATOR / HEAD_WIDTH**0.5,
            post_norm_gain_centers=lambda centers: centers[:1] * sizes.layers,
            audio_encoder=self.flavors.muse_spark_audio_encoder_config(WIDTH, **audio),
        )
        return {"_muse_spark_config": model}


class Flux(TitanFamily):
    package, flavor = "flux", "flux-debug"
    library, model_class = "diffusers", "FluxTransformer2DModel"
    options: dict[str, Any] = {}  # noqa: RUF012
    channels, text_width, pooled_width, axes = 8, 10, 14, (2, 2, 4)

    @property
    def layouts(self) -> Sequence[str]:
        return ("fsdp", "hsdp")

    def spaces(self) -> dict[str, Any]:
        return {"files": TITAN_SPACES["files"], "layers": TitanSizes.layers}

    def source(self, sizes: TitanSizes) -> Any:
        return self.source_class(
            in_channels=self.channels,
            num_layers=sizes.layers,
            num_single_layers=sizes.layers,
            attention_head_dim=HEAD_WIDTH,
            num_attention_heads=HEADS,
            joint_attention_dim=self.text_width,
            pooled_projection_dim=self.pooled_width,
            axes_dims_rope=self.axes,
        )

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        names = ("_make_double_block_config", "_make_single_block_config")
        return {name: {"hidden_size": WIDTH, "num_heads": HEADS} for name in names}

    def cut_ends(self, config: Any, sizes: TitanSizes) -> None:
        def linear(old: Any, inputs: int, outputs: int = WIDTH) -> Any:
            return changed(old, in_features=inputs, out_features=outputs)

        def embedder(old: Any, inputs: int) -> Any:
            first, second = linear(old.in_layer, inputs), linear(old.out_layer, WIDTH)
            return changed(old, in_dim=inputs, hidden_dim=WIDTH, in_layer=first, out_layer=second)

        config.hidden_size, config.num_heads, config.axes_dim = WIDTH, HEADS, self.axes
        config.in_channels = config.out_channels = self.channels
        config.depth = config.depth_single_blocks = sizes.layers
        for blocks in (config.double_blocks, config.single_blocks):
            blocks[:] = [copy.deepcopy(blocks[0]) for _ in range(sizes.layers)]
        config.img_in = linear(config.img_in, self.channels)
        config.txt_in = linear(config.txt_in, self.text_width)
        config.pe_config = changed(config.pe_config, dim=HEAD_WIDTH, axes_dim=self.axes)
        config.time_in_config = embedder(config.time_in_config, config.time_in_config.in_dim)
        config.vector_in_config = embedder(config.vector_in_config, self.pooled_width)
        last = config.final_layer_config
        config.final_layer_config = changed(
            last,
            hidden_size=WIDTH,
            out_channels=self.channels,
            linear=linear(last.linear, WIDTH, self.channels),
            adaln_linear=linear(last.adaln_linear, WIDTH, 2 * WIDTH),
        )

    def inputs(self) -> list[torch.Tensor]:
        """The image, the text, the pooled text, the time, and the positions of image and text."""
        generator = torch.Generator().manual_seed(0)
        shapes = [(1, 4, self.channels), (1, 3, self.text_width), (1, self.pooled_width)]
        values = [torch.randn(shape, generator=generator) for shape in shapes]
        positions = [torch.arange(12.0).view(4, 3), torch.zeros(3, 3)]
        return [*values, torch.tensor([1 / 256]), *positions]

    def run_source(self, source: Any, sizes: TitanSizes) -> Any:
        return copy.deepcopy(source).to("cpu").float()(*self.inputs()).sample

    def run(self, model: Any, sizes: TitanSizes) -> Any:
        image, text, pooled, time, image_ids, text_ids = self.inputs()
        return model(image, image_ids[None], text, text_ids[None], time, pooled)
