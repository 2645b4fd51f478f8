"""Recipes that drive a training stack's own sharding, save and load.

Each returns a dict of arguments for `subject`, to be given as its `stack`.
"""

from .stack_accelerate import accelerate_fsdp
from .stack_deepspeed import deepspeed_zero
from .stack_fabric import fabric_fsdp, fabric_model_parallel
from .stack_peft import peft_adapter
from .stack_torchtitan import torchtitan
from .stack_xla import fabric_xla_fsdp

__all__ = [
    "accelerate_fsdp",
    "deepspeed_zero",
    "fabric_fsdp",
    "fabric_model_parallel",
    "fabric_xla_fsdp",
    "peft_adapter",
    "torchtitan",
]
