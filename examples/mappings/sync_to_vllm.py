"""A weight sync from an FSDP2 trainer to vLLM on the same ranks, as in reinforcement learning."""

from typing import Any

import shardcheck as sc
from shardcheck import mappings


def send_weights(trainer: Any, engine: Any, ctx: sc.Context) -> None:
    """Gathers one parameter at a time, on every rank. vLLM takes its own part of each."""
    for name, parameter in trainer.named_parameters():
        engine.load_weights([(name, parameter.full_tensor())])


qwen3 = mappings.fsdp2_to_vllm("qwen3", sync=send_weights)
qwen3_moe = mappings.fsdp2_to_vllm("qwen3_moe", sync=send_weights)
