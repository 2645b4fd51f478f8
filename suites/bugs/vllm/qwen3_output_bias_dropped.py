"""With attention_bias, transformers' Qwen3 has a bias for o_proj. vLLM drops it without a word."""

from on_cpu import TEXT, load_in_vllm
from transformers import Qwen3Config, Qwen3ForCausalLM

model = Qwen3ForCausalLM(Qwen3Config(**TEXT, attention_bias=True))
assert model.model.layers[0].self_attn.o_proj.bias is not None
attention = load_in_vllm(model).model.layers[0].self_attn
assert attention.o_proj.bias is not None, "the checkpoint's bias was dropped"
