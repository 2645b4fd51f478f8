"""Runs a vLLM model on one prompt, with plain torch standing in for its compiled kernels."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from .vllm_engine import configured, vllm_module

ACTIVATIONS: dict[str, Any] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def attend(query: Any, key: Any, value: Any, scale: float, settings: Any = None) -> Any:
    """Causal attention. The tensors are [token, head, channel]."""
    key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
    scores = torch.einsum("ihc,jhc->hij", query, key) * scale
    ahead = torch.arange(len(query)) - torch.arange(len(query))[:, None]
    hidden = ahead > 0
    if settings is not None:
        if settings.logits_soft_cap:
            scores = torch.tanh(scores / settings.logits_soft_cap) * settings.logits_soft_cap
        if settings.alibi_slopes is not None:
            scores = scores + settings.alibi_slopes[:, None, None] * ahead
        if settings.sliding_window > 0:
            hidden |= ahead <= -settings.sliding_window
    shares = scores.masked_fill(hidden, -torch.inf).softmax(-1).to(value.dtype)
    return torch.einsum("hij,jhc->ihc", shares, value).flatten(1)


def attention(layer: Any, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    settings = layer.impl
    if settings.attn_type != "decoder" or settings.sinks is not None:
        raise NotImplementedError("only causal attention without sinks has a stand-in")
    if layer.kv_sharing_target_layer_name is not None:
        raise NotImplementedError("layers that share a KV cache have no stand-in")
    key, value = (t.reshape(len(t), layer.num_kv_heads, -1) for t in (key, value))
    query = query.reshape(len(query), layer.num_heads, -1)
    return attend(query, key, value, settings.scale, settings)


def latent_attention(layer: Any, query: Any, latent: Any, rotary: Any, *_: Any, **__: Any) -> Any:
    both = layer.kv_b_proj(latent)[0].view(len(latent), layer.num_heads, -1)
    key, value = both.split([layer.qk_nope_head_dim, layer.v_head_dim], -1)
    key = torch.cat([key, rotary.expand(-1, layer.num_heads, -1)], -1)
    return attend(query, key, value, layer.scale)


def experts(layer: Any, x: Any, topk_weights: Any, topk_ids: Any, *_: Any, **__: Any) -> Any:
    """This rank's share of the sum over the chosen experts."""
    activation = ACTIVATIONS.get(layer.activation.value)
    if activation is None or layer.apply_router_weight_on_input or hasattr(layer, "w2_bias"):
        raise NotImplementedError("only plain gated experts have a stand-in")
    slots = topk_ids if layer.expert_map is None else layer.expert_map[topk_ids.long()]
    total = torch.zeros_like(x)
    for slot, (w13, w2) in enumerate(zip(layer.w13_weight, layer.w2_weight)):
        gate, up = functional.linear(x, w13).chunk(2, -1)
        share = (topk_weights * (slots == slot)).sum(-1, keepdim=True).to(x.dtype)
        total += share * functional.linear(activation(gate) * up, w2)
    return total


@contextlib.contextmanager
def plain_kernels(model: nn.Module) -> Iterator[None]:
    layers = "model_executor.layers"
    kinds = vllm_module(f"{layers}.attention")
    stand_ins = {kinds.Attention: attention, kinds.MLAAttention: latent_attention}
    # With no cache, any other layer that keeps state would skip its work and not say so.
    stateful = vllm_module(f"{layers}.attention_layer_base").AttentionLayerBase
    for module in model.modules():
        if isinstance(module, stateful) and type(module) not in stand_ins:
            raise NotImplementedError(f"the kernels of {type(module).__name__} have no stand-in")
        if hasattr(module, "quant_method"):
            module.cpu_linear = functional.linear  # type: ignore[assignment]
    routed = vllm_module(f"{layers}.fused_moe.routed_experts").RoutedExperts
    with contextlib.ExitStack() as stack:
        for kind, forward in stand_ins.items():
            stack.enter_context(mock.patch.object(kind, "forward", forward))
        stack.enter_context(mock.patch.object(routed, "forward_modular", experts))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def engine_logits(model: Any, tokens: torch.Tensor) -> Any:
    """None on a stage that is not the last."""
    settings = model.shardcheck_vllm_config
    stages = vllm_module("distributed").get_pp_group()
    running = vllm_module("forward_context").set_forward_context(None, settings)
    with configured(settings), plain_kernels(model), running:
        received = None
        if not stages.is_first_rank:
            tensors = stages.recv_object(stages.rank_in_group - 1)
            received = vllm_module("sequence").IntermediateTensors(tensors)
        positions = torch.arange(len(tokens))
        result = model(input_ids=tokens, positions=positions, intermediate_tensors=received)
        if stages.is_last_rank:
            return model.compute_logits(result)
        stages.send_object(result.tensors, stages.rank_in_group + 1)
        return None
