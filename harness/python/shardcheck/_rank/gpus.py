"""What a rank does about GPUs, whether it has one or must leave them alone."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map

# As MALLOC_PERTURB_ does for the host's memory.
_STALE_BYTE = 75
_FREE_SHARE_MIN = 0.25
# Gloo has these operators only for CPU tensors. Each writes its first argument, unless it sends.
HOST_OPERATORS = frozenset(
    {
        *("allgather_into_tensor_coalesced_", "allgather_coalesced_", "allreduce_coalesced_"),
        *("reduce_scatter_tensor_coalesced_", "alltoall_", "send", "recv_"),
    }
)


def hide_gpus() -> None:
    """`dcp.save` and `optimizer.step` would start CUDA on any GPU that they can see."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    getattr(torch.cuda.device_count, "cache_clear", lambda: None)()


def take_gpu(index: int) -> torch.device:
    torch.cuda.set_device(index)
    # These round far more than a CPU does, so its goldens would fail.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    return torch.device("cuda", index)


def spoils_forks() -> bool:
    """Merely counting GPUs does, where torch cannot ask NVML and so starts the driver."""
    child = os.fork()
    if child == 0:
        os._exit(torch.cuda._is_in_bad_fork())
    return os.waitpid(child, 0)[1] != 0 and torch.cuda.device_count() > 0


def overwrite_free_memory(device: torch.device) -> None:
    """`to_empty` could otherwise return a block that holds an earlier model's right answer."""
    gc.collect()
    segments = (s for s in torch.cuda.memory_snapshot() if s["device"] == device.index)
    sizes = [b["size"] for s in segments for b in s["blocks"] if b["state"] == "inactive"]
    # The allocator takes the smallest block that fits, and all are held until the last is filled.
    held = []
    for size in sorted(sizes, reverse=True):
        try:
            held.append(torch.full((size,), _STALE_BYTE, dtype=torch.uint8, device=device))
        except torch.cuda.OutOfMemoryError:
            continue


def release_memory(device: torch.device) -> bool:
    """Returns whether the GPU is nearly full even so."""
    overwrite_free_memory(device)
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(device)
    return bool(free < _FREE_SHARE_MIN * total)


def on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cuda


def through_host(name: str, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs one of HOST_OPERATORS on copies. Only a send or a receive returns before it is over."""
    staged = tree_map(lambda value: value.to("cpu", copy=True) if on_gpu(value) else value, args)
    work = call(*staged, **kwargs)

    def copy_back() -> None:
        vars(dist)["Work"].unbox(work[-1] if name == "alltoall_" else work).wait()
        for tensor, copy in zip(tree_leaves(args[0]), tree_leaves(staged[0])):
            tensor.detach().copy_(copy)

    if name == "recv_":
        return work_of_thread(copy_back)
    if name != "send":
        copy_back()
    return (args[0], work[-1]) if name == "alltoall_" else work


def work_of_thread(task: Callable[[], None]) -> Any:
    """A second wait on Gloo's own receive would be for a second message."""
    begun: Any = torch.futures.Future()
    done = begun.then(lambda _: task())
    threading.Thread(target=begun.set_result, args=([],), daemon=True).start()
    return torch._C._distributed_c10d._create_work_from_future(done).boxed()
