"""A pipeline stage of Nemotron-H fails an assertion if only other stages have experts."""

from on_cpu import TEXT, load_in_vllm
from transformers import NemotronHConfig, NemotronHForCausalLM

sizes = {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 32}
config = NemotronHConfig(**TEXT, **sizes, layers_block_type=["moe", "full_attention"])
load_in_vllm(NemotronHForCausalLM(config), stages=2, stage=1)
