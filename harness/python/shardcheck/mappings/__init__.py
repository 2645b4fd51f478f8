"""Ready mappings for third-party loaders. Importing this imports none of those packages."""

from .litgpt import litgpt_converter, litgpt_tensor_parallel
from .megatron import megatron_gpt
from .titan import torchtitan_adapter
from .verl import verl_merger

__all__ = [
    "litgpt_converter",
    "litgpt_tensor_parallel",
    "megatron_gpt",
    "torchtitan_adapter",
    "verl_merger",
]
