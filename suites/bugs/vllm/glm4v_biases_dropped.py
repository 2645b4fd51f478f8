"""transformers' GLM-4V always has biases for Q, K and V. vLLM drops them without a word."""

from on_cpu import SMALL, TEXT, load_in_vllm
from transformers import Glm4vConfig, Glm4vForConditionalGeneration

vision = {"depth": 1, "num_heads": 4, "out_hidden_size": 32, **SMALL}
model = Glm4vForConditionalGeneration(Glm4vConfig(text_config=TEXT, vision_config=vision))
assert model.model.language_model.layers[0].self_attn.q_proj.bias is not None
attention = load_in_vllm(model).language_model.model.layers[0].self_attn
assert attention.qkv_proj.bias is not None, "the checkpoint's biases were dropped"
