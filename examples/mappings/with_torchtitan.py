"""torchtitan's Hugging Face adapters, against transformers. Needs shardcheck[torchtitan]."""

import shardcheck as sc
from shardcheck import mappings

qwen3 = mappings.torchtitan_adapter("qwen3")
qwen3_moe = mappings.torchtitan_adapter("qwen3_moe", layout=sc.choice("ep", "tp_ep"), experts=12)
