"""verl's FSDP checkpoints, merged into a transformers folder."""

from shardcheck import mappings

llama = mappings.verl_merger("llama")
