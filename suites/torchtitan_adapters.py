"""Every Hugging Face adapter of torchtitan 0.4. `ci/sweep torchtitan` runs them in turn."""

from shardcheck import mappings

llama3 = mappings.torchtitan_adapter("llama3")
qwen3 = mappings.torchtitan_adapter("qwen3")
qwen3_moe = mappings.torchtitan_adapter("qwen3_moe")
qwen3_5 = mappings.torchtitan_adapter("qwen3_5")
qwen3_5_moe = mappings.torchtitan_adapter("qwen3_5_moe")
gpt_oss = mappings.torchtitan_adapter("gpt_oss")
deepseek_v3 = mappings.torchtitan_adapter("deepseek_v3")
deepseek_v4 = mappings.torchtitan_adapter("deepseek_v4")
kimi_k2_7 = mappings.torchtitan_adapter("kimi_k2_7")
kimi_k3 = mappings.torchtitan_adapter("kimi_k3")
muse_glimmer = mappings.torchtitan_adapter("muse_glimmer")
muse_spark = mappings.torchtitan_adapter("muse_spark")
flux = mappings.torchtitan_adapter("flux")
