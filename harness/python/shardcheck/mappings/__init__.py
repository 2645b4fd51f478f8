"""Ready mappings for third-party loaders. Importing this imports none of those packages."""

from .litgpt import litgpt_converter, litgpt_tensor_parallel
from .megatron import megatron_gpt
from .titan import torchtitan_adapter
from .verl import verl_merger
from .vllm import vllm_loader
from .vllm_sync import fsdp2_to_vllm

__all__ = [
    "fsdp2_to_vllm",
    "litgpt_converter",
    "litgpt_tensor_parallel",
    "megatron_gpt",
    "torchtitan_adapter",
    "verl_merger",
    "vllm_loader",
]
