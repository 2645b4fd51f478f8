"""PaliGemma scales its logits on every pipeline stage, though only the last has any."""

from on_cpu import SMALL, TEXT, load_in_vllm
from transformers import PaliGemmaConfig, PaliGemmaForConditionalGeneration

config = PaliGemmaConfig(text_config={**TEXT, "head_dim": 8}, vision_config=SMALL)
load_in_vllm(PaliGemmaForConditionalGeneration(config), stages=2)
