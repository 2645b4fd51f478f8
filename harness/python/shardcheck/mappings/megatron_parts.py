"""Megatron's two accounts of which part of the one-device model a rank's parameter is."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .megatron_layouts import import_megatron

NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")


def renumbered(key: str, numbers: Sequence[int]) -> str:
    """`key` with those numbers of its layer and expert."""
    rest = iter(numbers)
    return NUMBER.sub(lambda found: str(next(rest, found[0])), key)


def whole_key(model: Any, key: str) -> str:
    """The key on one device, by the numbers that layers and experts have in the forward pass."""
    if key == "output_layer.weight" and model.share_embeddings_and_output_weights:
        return "embedding.word_embeddings.weight"
    numbers = [int(number) for number in NUMBER.findall(key)]
    if numbers:
        layer = model.decoder.layers[numbers[0]]
        experts = [layer.mlp.local_expert_indices[number] for number in numbers[1:]]
        numbers = [layer.layer_number - 1, *experts]
    return renumbered(key, numbers)


def partitioned_parts(model: Any) -> Iterator[dict[str, Any]]:
    """By the attributes with which Megatron cuts a weight when it initialises one."""
    state = import_megatron("parallel_state")
    for key, parameter in model.named_parameters():
        part = {"by": "its partition_dim", "key": key, "source": whole_key(model, key)}
        if not getattr(parameter, "tensor_model_parallel", False):
            yield {**part, "offsets": [0] * parameter.dim()}
            continue
        group = (
            state.get_expert_tensor_parallel_group()
            if ".local_experts." in key
            else state.get_tensor_model_parallel_group()
        )
        dim, stride = parameter.partition_dim, parameter.partition_stride
        for run in range(stride):
            start, offsets = [0] * parameter.dim(), [0] * parameter.dim()
            shape = list(parameter.shape)
            shape[dim] //= stride
            start[dim] = run * shape[dim]
            offsets[dim] = (run * group.size() + group.rank()) * shape[dim]
            yield {**part, "start": start, "shape": shape, "offsets": offsets}


def start_of(view: torch.Tensor, whole: torch.Tensor) -> list[int]:
    """The index in the contiguous `whole` of the first element of a view of it."""
    position = int(view.storage_offset() - whole.storage_offset())
    return [position // stride % size for stride, size in zip(whole.stride(), whole.shape)]


def checkpointed_parts(model: Any) -> Iterator[dict[str, Any]]:
    """By sharded_state_dict(). A checkpoint stacks layers and experts, or numbers their keys."""
    mapping = import_megatron("dist_checkpointing.mapping")
    nested_values = import_megatron("dist_checkpointing.dict_utils").nested_values
    sharded, parameters = model.sharded_state_dict(), dict(model.named_parameters())
    mapping.apply_factories(sharded)
    for key, parameter in parameters.items():
        for shard in nested_values([sharded.get(key, [])]):
            stacked = shard.prepend_axis_num
            numbers = [*map(int, NUMBER.findall(shard.key)), *shard.global_offset[:stacked]]
            yield {
                "by": "sharded_state_dict()",
                "key": key,
                "start": start_of(shard.data, parameter),
                "shape": shard.local_shape,
                "source": renumbered(key, numbers) if numbers else shard.key,
                "offsets": shard.global_offset[stacked:],
            }


@torch.no_grad()
def fill_by_partitions(model: Any, state: Mapping[str, torch.Tensor]) -> None:
    """Gives a rank its parts of `state` without the checkpoint's code. Padding becomes zero."""
    for part in partitioned_parts(model):
        target, whole = model.get_parameter(part["key"]), state[part["source"]]
        shape, start = part.get("shape", target.shape), part.get("start", [0] * target.dim())
        target = target[tuple(slice(at, at + size) for at, size in zip(start, shape))]
        values = whole[tuple(slice(at, at + size) for at, size in zip(part["offsets"], shape))]
        target.zero_()[tuple(map(slice, values.shape))] = values
