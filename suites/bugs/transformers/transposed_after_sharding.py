"""Tensors that the load transposes or splits by sizes are sharded first, and it raises."""

from two_ranks import TEXT, build, check, same_weights

model = build("sarvam_moe", **TEXT, head_dim=8, num_experts=4, num_experts_per_tok=2)
check(model, same_weights, fsdp_size=2)
