"""Tells the driver of each collective and each new group as it begins.

Collectives are caught at the dispatcher, which DTensor's and DDP's C++ calls also pass. A kernel
on c10d's operators alone costs nothing elsewhere, unlike a dispatch mode, and works on releases
whose gloo has no flight recorder.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from . import gpus

_KEY = "ADInplaceOrView"
# Dropping a library removes its kernels.
_libraries: list[Any] = []

if TYPE_CHECKING:
    Send = Callable[[dict[str, Any]], None]


def first_tensor(value: Any) -> Any:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return value if isinstance(value, torch.Tensor) else None


def describe_call(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    members = dist.get_process_group_ranks(group)
    call = {"event": "collective", "op": name, "group": group.group_name, "members": members}
    for peer in ("root_rank", "src", "dst"):
        if peer in arguments:
            call["peer"] = members[arguments[peer]]
    tensor = first_tensor(list(arguments.values()))
    if tensor is not None:
        call.update(count=tensor.numel(), dtype=str(tensor.dtype))
    return call


def recording_kernel(name: str, operator: Any, send: Send, backend: str) -> Callable[..., Any]:
    names = [argument.name for argument in operator._schema.arguments]
    core: Any = torch._C
    below = core.DispatchKeySet(getattr(core.DispatchKey, _KEY))

    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args), **kwargs)
        try:
            call = describe_call(name, arguments)
        except (KeyError, IndexError, ValueError, RuntimeError):
            # A group made outside torch.distributed's registry, or a peer that c10d will refuse.
            call = {"event": "collective", "op": name, "group": "", "members": []}
        # Autograd's threads are not Python's, and the main thread waits for them.
        if type(threading.current_thread()).__name__ not in ("_MainThread", "_DummyThread"):
            call["background"] = True
        send(call)
        with core._ExcludeDispatchKeyGuard(below):
            if (
                backend == "gloo"
                and name in gpus.HOST_OPERATORS
                and gpus.on_gpu(first_tensor(args))
            ):
                return gpus.through_host(name, operator, *args, **kwargs)
            result = operator(*args, **kwargs)
        # NCCL has only queued it, and gives nothing to wait for. A stuck rank must stand here.
        if backend == "nccl" and not arguments.get("async_op", True):
            torch.cuda.current_stream().synchronize()
        return result

    return kernel


def spy(module: Any, name: str, on_call: Callable[[dict[str, Any]], None]) -> None:
    """Shows `on_call` the arguments of a private torch function, if this release has it."""
    function = getattr(module, name, None)
    if function is None:
        return
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def spied(*args: Any, **kwargs: Any) -> Any:
        on_call(dict(zip(names, args), **kwargs))
        return function(*args, **kwargs)

    setattr(module, name, spied)


@functools.lru_cache(None)
def collective_operators() -> dict[str, Any]:
    names = (qualified.partition("::") for qualified in torch._C._dispatch_get_all_op_names())
    operators = {
        name: getattr(torch.ops.c10d, name).default
        for namespace, _, name in names
        if namespace == "c10d" and "." not in name
    }
    return {
        name: operator
        for name, operator in operators.items()
        if any(argument.name == "process_group" for argument in operator._schema.arguments)
    }


def start_ledger(send: Send, backend: str) -> None:
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    for name, operator in collective_operators().items():
        library.impl(name, recording_kernel(name, operator, send, backend), _KEY)

    def on_new_group(arguments: dict[str, Any]) -> None:
        members = list(arguments.get("global_ranks_in_group", ()))
        if dist.is_initialized() and dist.get_rank() in members:
            group = str(arguments.get("group_name"))
            send({"event": "collective", "op": "new_group", "group": group, "members": members})

    spy(dist.distributed_c10d, "_new_process_group_helper", on_new_group)

    def on_split(arguments: dict[str, Any]) -> None:
        parent: Any = arguments.get("parent_pg") or dist.group.WORLD
        call = {"event": "collective", "op": "new_group", "group": f"splits of {parent.group_name}"}
        send({**call, "members": dist.get_process_group_ranks(parent)})

    for module in (
        dist,
        dist.distributed_c10d,
        importlib.import_module("torch.distributed.device_mesh"),
    ):
        spy(module, "split_group", on_split)
