"""vLLM's router for CPUs loads ERNIE 4.5's bias, and then chooses experts without it."""

import torch
from on_cpu import TEXT, load_in_vllm
from transformers import Ernie4_5_MoeConfig, Ernie4_5_MoeForCausalLM

config = Ernie4_5_MoeConfig(**TEXT, moe_num_experts=4, moe_k=1, moe_intermediate_size=32)
model = Ernie4_5_MoeForCausalLM(config)
model.model.layers[1].mlp.gate.moe_statics.e_score_correction_bias.data[0, 3] = 10
router = load_in_vllm(model).model.layers[1].mlp.experts.router
assert router.e_score_correction_bias.flatten()[3] == 10
_, chosen = router.select_experts(torch.zeros(1, 32), torch.tensor([[1.0, 0, 0, 0]]))
assert chosen.item() == 3, f"the bias should choose expert 3, not {chosen.item()}"
