"""vLLM's loader. For one architecture as it is, `shardcheck run vllm:qwen3_moe` needs no file."""

import shardcheck as sc
from shardcheck import mappings

qwen3_moe = mappings.vllm_loader("qwen3_moe")

# A tied head must reach the last stage too.
qwen3 = mappings.vllm_loader("qwen3", config={"tie_word_embeddings": sc.choice(False, True)})

# vLLM needs two settings of the released models that transformers' own configuration lacks.
deepseek_v3 = mappings.vllm_loader(
    "deepseek_v3", config={"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
)
