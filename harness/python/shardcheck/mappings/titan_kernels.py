"""Stand-ins for the GPU kernels that torchtitan's models call in a forward pass."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn import functional


def grouped_mm(rows: torch.Tensor, weights: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    groups = rows.tensor_split(offs.tolist())
    products = [group @ weight for group, weight in zip(groups, weights)]
    return torch.cat([*products, rows.new_zeros(len(groups[-1]), weights.shape[-1])])


def unit_length(x: torch.Tensor, eps: float = 1e-6, **_: Any) -> torch.Tensor:
    return x * (x.square().sum(-1, keepdim=True) + eps).rsqrt()


def attend_to_all(q: Any, k: Any, v: Any, *_: Any, scale: Any = None, **__: Any) -> Any:
    """For one sequence, with no mask."""
    q, k, v = (tensor.transpose(0, 1) for tensor in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, scale=scale).transpose(0, 1)


def by_reference(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
    """Attention Gym's kernels each have a twin in plain PyTorch."""
    return kernel(*arguments, **{**keywords, "impl": "reference", "kernel_options": None})


def patches() -> Iterator[Any]:
    # The kernels take only bfloat16, whose rounding would hide a fault as small as a wrong norm.
    cast = torch.Tensor.to

    def keeping_precision(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        narrows = any(value is torch.bfloat16 for value in (*arguments, *keywords.values()))
        return tensor if narrows else cast(tensor, *arguments, **keywords)

    yield mock.patch.object(torch.Tensor, "to", keeping_precision)
    yield mock.patch.object(torch.Tensor, "bfloat16", lambda tensor: tensor)
    yield mock.patch.object(torch, "_grouped_mm", grouped_mm)
    plain = {"l2norm": unit_length, "varlen_attn": attend_to_all}
    for name, module in list(sys.modules.items()):
        found = vars(module) if name.startswith("torchtitan.models.") else {}
        for kernel in found.keys() & plain.keys():
            yield mock.patch.object(module, kernel, plain[kernel])
        for kernel in found.keys() & {"chunk_gdn", "gather_attn", "lightning_indexer"}:
            yield mock.patch.object(module, kernel, functools.partial(by_reference, found[kernel]))


@contextlib.contextmanager
def cpu_kernels() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # FlexAttention compiles only for a GPU.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for patch in patches():
            stack.enter_context(patch)
        yield
