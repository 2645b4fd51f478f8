"""megatron-core's GPTModel, saved at one layout and loaded at another."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context, MappingSubject, choice, ints
from ..stacks.base import check_option, unused_path
from .megatron_layouts import (
    LAYOUTS,
    Layout,
    enter_layout,
    import_megatron,
    layout_on,
    on_the_cpu,
    one_device,
)
from .megatron_parts import checkpointed_parts, fill_by_partitions, partitioned_parts

TOKENS = 7
HEAD_SIZE = 2


@dataclasses.dataclass(frozen=True)
class Gpt:
    """One case's model, which can be built at any layout that it fits."""

    saved: str
    loaded: str
    layers: int
    heads: int
    kv: int
    vocab: int
    experts: int
    gated: bool
    tied: bool
    config: Mapping[str, Any]

    def fits(self, layout: Layout | None) -> bool:
        return (
            layout is not None
            and self.heads % self.kv == 0
            and self.heads % layout.tp == 0
            and (self.kv % layout.tp == 0 or layout.tp % self.kv == 0)
            and (self.heads + 2 * self.kv) * HEAD_SIZE % layout.tp == 0
            and self.layers >= layout.pp
            and max(self.experts, 1) % layout.ep == 0
        )

    def configure(self, layout: Layout, dtype: torch.dtype) -> Any:
        settings = {
            "num_layers": self.layers,
            "hidden_size": 8,
            "ffn_hidden_size": self.heads,
            "num_attention_heads": self.heads,
            "num_query_groups": self.kv,
            "kv_channels": HEAD_SIZE,
            "gated_linear_unit": self.gated,
            "activation_func": nn.functional.silu if self.gated else nn.functional.gelu,
            "num_moe_experts": self.experts or None,
            # The all-to-all dispatcher works only on CUDA tensors.
            "moe_token_dispatcher_type": "allgather",
            "add_bias_linear": not self.experts,
            "params_dtype": dtype,
            "pipeline_dtype": dtype,
            "use_cpu_initialization": True,
        }
        if self.layers % layout.pp:
            first = self.layers // layout.pp + self.layers % layout.pp
            settings["num_layers_in_first_pipeline_stage"] = first
        transformer = import_megatron("transformer")
        return transformer.TransformerConfig(**{**settings, **self.config}, **layout.arguments())

    def build(self, layout: Layout, dtype: torch.dtype) -> Any:
        """This rank's part. Megatron's groups must be at `layout`."""
        config = self.configure(layout, dtype)
        state = import_megatron("parallel_state")
        spec = import_megatron("models.gpt.gpt_layer_specs").get_gpt_decoder_block_spec(
            config, use_transformer_engine=False, normalization=config.normalization
        )
        model = import_megatron("models.gpt").GPTModel(
            config,
            spec,
            vocab_size=self.vocab + -self.vocab % layout.tp,
            max_sequence_length=TOKENS,
            pre_process=state.is_pipeline_first_stage(),
            post_process=state.is_pipeline_last_stage(),
            parallel_output=False,
            share_embeddings_and_output_weights=self.tied,
        )
        model.case = self
        return model.to(dtype).eval()

    def start_job(self, layout_name: str, ctx: Context) -> Any:
        layout = layout_on(layout_name, ctx.world)
        assert layout is not None
        enter_layout(layout)
        return self.build(layout, ctx.dtype)


class OneDevice(nn.Module):
    """The parameters of the model on one device. Unlike that model, it outlives its groups."""

    def __init__(self, case: Gpt) -> None:
        super().__init__()
        self.case = case
        with on_the_cpu(), one_device():
            model = case.build(Layout(), torch.float32)
        for key, parameter in model.named_parameters():
            *path, name = key.split(".")
            holder: Any = self
            for word in path:
                holder = holder._modules.setdefault(word, nn.Module())
            holder._parameters[name] = nn.Parameter(parameter.data)


def logits(model: Any) -> torch.Tensor | None:
    """Passes one batch from stage to stage. Only the last has a result."""
    state, vocab = import_megatron("parallel_state"), model.case.vocab
    positions = torch.arange(TOKENS).expand(2, -1)
    tokens = torch.linspace(0, vocab - 1, 2 * TOKENS).long().view(TOKENS, 2).T
    future = torch.ones(1, 1, TOKENS, TOKENS, dtype=torch.bool).triu(1)
    if not model.pre_process:
        received = torch.empty(TOKENS, 2, model.config.hidden_size, dtype=model.config.params_dtype)
        dist.recv(received, state.get_pipeline_model_parallel_prev_rank())
        model.set_input_tensor(received)
    result: torch.Tensor = model(tokens, positions, future)
    if model.post_process:
        return result[..., :vocab]
    dist.send(result.contiguous(), state.get_pipeline_model_parallel_next_rank())
    return None


def logits_on_one_device(source: Any, ctx: Context, **_: Any) -> torch.Tensor | None:
    with on_the_cpu(), one_device():
        model = source.case.build(Layout(), ctx.dtype)
        for key, parameter in model.named_parameters():
            parameter.data.copy_(source.get_parameter(key))
        return logits(model)


def logits_on_ranks(model: Any, ctx: Context, **_: Any) -> torch.Tensor | None:
    with on_the_cpu():
        return logits(model)


def declared_parts(model: Any, ctx: Context) -> list[dict[str, Any]]:
    with on_the_cpu():
        return [*checkpointed_parts(model), *partitioned_parts(model)]


class Job(nn.Module):
    """Brings a case's parameters to `load`, which cannot have a model of the second job yet."""

    def __init__(self, case: Gpt) -> None:
        super().__init__()
        self.case = case


def save_and_load(job: Any, state: Mapping[str, torch.Tensor], ctx: Context) -> Any:
    checkpoints, case = import_megatron("dist_checkpointing"), job.case
    folder = unused_path(ctx, "megatron").parent
    with on_the_cpu():
        saver = case.start_job(case.saved, ctx)
        fill_by_partitions(saver, state)
        checkpoints.save(saver.sharded_state_dict(), str(folder))
        loader = case.start_job(case.loaded, ctx)
        loader.load_state_dict(checkpoints.load(loader.sharded_state_dict(), str(folder)))
    return loader


def megatron_gpt(
    saved: str | Sequence[str] = LAYOUTS,
    loaded: str | Sequence[str] = LAYOUTS,
    params: Mapping[str, Any] | None = None,
    **config: Any,
) -> MappingSubject:
    """`params` replaces spaces of the model's sizes, and `config` goes to TransformerConfig."""
    import_megatron("dist_checkpointing")
    spaces: dict[str, Any] = {}
    for side, names in (("saved", saved), ("loaded", loaded)):
        names = [names] if isinstance(names, str) else names
        for name in names:
            check_option(side, name, *LAYOUTS)
        spaces[side] = choice(*names)
    spaces.update(
        layers=ints(1, 5),
        heads=choice(12, 24),
        kv=choice(4, 1, 2, 6, 12),
        vocab=ints(5, 20),
        experts=choice(0, 4, 6),
        gated=choice(False, True),
        tied=choice(False, True),
    )
    for name in params or {}:
        check_option("params", name, *spaces)

    def fits(world: int, **drawn: Any) -> bool:
        case = Gpt(**drawn, config=config)
        return all(case.fits(layout_on(name, world)) for name in (case.saved, case.loaded))

    return MappingSubject(
        lambda **drawn: OneDevice(Gpt(**drawn, config=config)),
        params={**spaces, **(params or {})},
        where=fits,
        into=lambda ctx, **drawn: Job(Gpt(**drawn, config=config)),
        load=save_and_load,
        declares=declared_parts,
        outputs=logits_on_one_device,
        into_outputs=logits_on_ranks,
        about="megatron-core's GPTModel, sharded_state_dict() and dist_checkpointing; "
        "on the CPU, with stand-ins for its CUDA calls",
    )
