"""megatron-core's GPTModel, saved at one layout and loaded at another."""

from shardcheck import mappings

gpt = mappings.megatron_gpt()
