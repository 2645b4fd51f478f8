"""vLLM has a router bias only if `topk_method` says so, which DeepseekV3Config lacks."""

from on_cpu import TEXT, load_in_vllm
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

experts = {"n_routed_experts": 16, "moe_intermediate_size": 32, "first_k_dense_replace": 1}
load_in_vllm(DeepseekV3ForCausalLM(DeepseekV3Config(**TEXT, **experts)))
