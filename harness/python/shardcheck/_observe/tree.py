"""Walks a wrapped model by the paths that its modules had before they were wrapped.

Names are never edited as text: `module` is also a legal name for a child.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from torch import nn

from ..compat import ActivationWrapper, FSDPModule, FullyShardedDataParallel, OptimizedModule


@dataclasses.dataclass
class Node:
    path: str
    module: nn.Module
    # The wrappers round `module`, innermost first.
    stack: list[str]
    # How `path` is spelled in the wrapped model's own state_dict().
    wrapped_path: str


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def peel(module: nn.Module, original: nn.Module | None) -> tuple[str, str, nn.Module] | None:
    """If `module` is a wrapper: its recipe, its segment in state_dict() keys, its content."""
    if module is original:
        return None
    if isinstance(module, nn.parallel.DistributedDataParallel):
        return "ddp", "module", module.module
    if isinstance(module, OptimizedModule):
        return "compile", "_orig_mod", module._orig_mod
    if isinstance(module, ActivationWrapper):
        return "checkpoint", "", module._checkpoint_wrapped_module
    if isinstance(module, FullyShardedDataParallel):
        recipe = "fsdp1_orig_params" if module._use_orig_params else "fsdp1"
        return recipe, "", module._fsdp_wrapped_module
    for child in module.children():
        if any(inner is original for inner in child.modules()):
            return "own", "", child
    return None


def walk(
    module: nn.Module, originals: Mapping[str, nn.Module], path: str = "", wrapped_path: str = ""
) -> Iterator[Node]:
    """Visits parents before children, and a shared module once for each of its paths."""
    stack: list[str] = []
    while True:
        if isinstance(module, FSDPModule):
            stack.insert(0, "fsdp2")
        layer = peel(module, originals.get(path))
        if layer is None:
            break
        recipe, segment, module = layer
        stack.insert(0, recipe)
        wrapped_path = join(wrapped_path, segment)
    yield Node(path, module, stack, wrapped_path)
    for name, child in module._modules.items():
        if child is not None:
            yield from walk(child, originals, join(path, name), join(wrapped_path, name))


def respell(key: str, paths: Mapping[str, str]) -> str:
    """Replaces the longest module path that `key` starts with."""
    parts = key.split(".")
    for length in range(len(parts) - 1, -1, -1):
        path = ".".join(parts[:length])
        if path in paths:
            return join(paths[path], ".".join(parts[length:]))
    return key
