"""Recipes that drive a training stack's own sharding, save and load.

Each returns a dict of arguments for `subject`, to be given as its `stack`.
"""

from .accelerate import accelerate_fsdp
from .deepspeed import deepspeed_zero
from .fabric import fabric_fsdp, fabric_model_parallel
from .peft import peft_adapter
from .titan import torchtitan
from .xla import fabric_xla_fsdp

__all__ = [
    "accelerate_fsdp",
    "deepspeed_zero",
    "fabric_fsdp",
    "fabric_model_parallel",
    "fabric_xla_fsdp",
    "peft_adapter",
    "torchtitan",
]
