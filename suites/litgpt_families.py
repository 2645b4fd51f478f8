"""Every family that litgpt converts, and models of them that take other branches."""

from shardcheck import mappings
from shardcheck.mappings.litgpt_families import FAMILIES

globals().update({family: mappings.litgpt_converter(family) for family in FAMILIES})

gemma_2b = mappings.litgpt_converter("gemma", "Gemma-2b")
qwen2_tied = mappings.litgpt_converter("qwen2", "Qwen2.5-0.5B", tie_word_embeddings=True)
qwen3_tied = mappings.litgpt_converter("qwen3", "Qwen3-4B", tie_word_embeddings=True)
llama_tp = mappings.litgpt_tensor_parallel("llama")
