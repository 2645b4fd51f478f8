"""Finds the modules whose parameters a forward pass uses only through a call of the module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def self_contained(modules: Mapping[str, nn.Module], run_forward: Callable[[], Any]) -> list[str]:
    """The paths of those that are called. FSDP gathers a unit's parameters only for its call.

    Neither hooks nor a function mode would do here: both turn off torch.nn's fused kernels.
    """
    active: list[int] = []
    called: set[int] = set()
    # For each tensor, the modules that were being called at every one of its uses.
    users: dict[int, set[int]] = {}
    call: Any = nn.Module._call_impl

    def noted_call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        called.add(id(module))
        active.append(id(module))
        try:
            return call(module, *args, **kwargs)
        finally:
            active.pop()

    class Uses(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            for leaf in tree_leaves((args, kwargs)):
                if isinstance(leaf, nn.Parameter):
                    users.setdefault(id(leaf), set(active)).intersection_update(active)
            return op(*args, **kwargs or {})

    with mock.patch.object(nn.Module, "_call_impl", noted_call), Uses():  # type: ignore[no-untyped-call]
        run_forward()
    return [
        path
        for path, module in modules.items()
        if id(module) in called
        and all(id(module) in users.get(id(p), {id(module)}) for p in module.parameters())
    ]
