"""Megatron's process groups at a named layout, and what it needs to run without a GPU."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from ..stacks.base import import_stack, stack_environment

# One axis takes all ranks. Of two, the first takes the smallest factor of their number. "tp=ep"
# cuts attention by tensors and deals whole experts to the same ranks.
LAYOUTS = ("dp", "tp", "pp", "ep", "tp=ep", "tp,dp", "tp,pp", "tp,ep", "ep,pp", "ep,dp")


def import_megatron(module: str) -> Any:
    import_stack("megatron", "megatron", "megatron-core")
    return importlib.import_module(f"megatron.core.{module}")


@dataclasses.dataclass(frozen=True)
class Layout:
    tp: int = 1
    pp: int = 1
    ep: int = 1
    expert_tp: int = 1

    def arguments(self) -> dict[str, int]:
        """As both the groups and the configuration name them."""
        return {
            "tensor_model_parallel_size": self.tp,
            "pipeline_model_parallel_size": self.pp,
            "expert_model_parallel_size": self.ep,
            "expert_tensor_parallel_size": self.expert_tp,
        }


def layout_on(name: str, world: int) -> Layout | None:
    """None if that many ranks do not fill the layout's axes."""
    if name == "tp=ep":
        return Layout(tp=world, ep=world)
    axes = name.split(",")
    first = next((n for n in range(2, world) if world % n == 0), world)
    if len(axes) == 2 and first == world:
        return None
    sizes = dict(zip(axes, (first, world // first) if len(axes) == 2 else (world,)))
    sizes.pop("dp", None)
    return Layout(**sizes, expert_tp=sizes.get("tp", 1))


def enter_layout(layout: Layout) -> None:
    """Ends the job at the last layout, and starts one at this. Every rank must call this."""
    state = import_megatron("parallel_state")
    if state.model_parallel_is_initialized():
        if layout == Layout(
            state.get_tensor_model_parallel_world_size(),
            state.get_pipeline_model_parallel_world_size(),
            state.get_expert_model_parallel_world_size(),
            state.get_expert_tensor_parallel_world_size(),
        ):
            return
        dist.barrier()
        state.destroy_model_parallel()
    state.initialize_model_parallel(**layout.arguments(), create_gloo_process_groups=False)


@contextlib.contextmanager
def one_device() -> Iterator[None]:
    """Megatron builds nothing without groups, so a process that is no rank gets a world of one."""
    with contextlib.ExitStack() as undo:
        if not dist.is_initialized():
            undo.enter_context(stack_environment(GLOO_SOCKET_IFNAME="lo"))
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            undo.callback(dist.destroy_process_group)
            undo.callback(import_megatron("parallel_state").destroy_model_parallel)
        enter_layout(Layout())
        yield


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """Stands in for the CUDA calls that Megatron makes whatever its tensors' device is."""
    tracker = import_megatron("tensor_parallel.random").CudaRNGStatesTracker
    stand_ins = [
        (torch.cuda, "current_device", lambda: "cpu"),
        (torch.cuda, "synchronize", lambda *_: None),
        (torch.cuda, "is_current_stream_capturing", lambda: False),
        (torch.Tensor, "cuda", lambda tensor, *_, **__: tensor),
        (tracker, "fork", lambda *_, **__: contextlib.nullcontext()),
    ]
    with contextlib.ExitStack() as undo:
        for owner, name, stand_in in stand_ins:
            undo.enter_context(mock.patch.object(owner, name, stand_in))
        # Its fused functions would be compiled again for each shape.
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield
