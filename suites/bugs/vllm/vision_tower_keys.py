"""vLLM refuses the vision tower's keys of a model that transformers has built and saved."""

from on_cpu import SMALL, TEXT, load_in_vllm
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

config = Gemma3Config(text_config={**TEXT, "head_dim": 8}, vision_config=SMALL)
load_in_vllm(Gemma3ForConditionalGeneration(config))
