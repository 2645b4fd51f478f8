"""What every rank would otherwise do on its first use of torch, done once before the forks."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

import torch
import torch.distributed as dist

from .._observe.generators import global_generators
from .elementwise import remember_elementwise_results
from .ledger import collective_operators


def warm_up() -> None:
    """Starts no thread, touches no GPU and draws no random number."""
    collective_operators()
    global_generators()
    remember_elementwise_results()
    # These are private, and only save time.
    with contextlib.suppress(Exception):
        importlib.import_module("torch.utils.serialization")
        dist.BackendConfig(dist.Backend("gloo"))
    # DTensor works out each operator on fake tensors.
    fakes = importlib.import_module("torch._subclasses.fake_tensor")
    with contextlib.suppress(Exception), fakes.FakeTensorMode():
        one = torch.ones(2, 2, device="cpu")
        torch.zeros_like(one).add_(one).mul_(2).lerp_(one, 0.5).addcmul_(one, one)
        one.addcdiv_(one.sqrt() / 2, one.detach().clone()).copy_(one)


def import_compiler() -> None:
    """What the first `torch.compile` imports, which takes longer than dozens of cases."""
    with contextlib.suppress(Exception):
        importlib.import_module("torch._dynamo.repro.after_dynamo")
        rules: Any = importlib.import_module("torch._dynamo.trace_rules")
        rules.clear_lru_cache()
        rules.get_torch_obj_rule_map()
        # A new process group would clear it, in case it was made halfway through torch's import.
        rules.clear_lru_cache = lambda: None
