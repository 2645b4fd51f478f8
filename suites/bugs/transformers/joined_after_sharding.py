"""Tensors that the load concatenates are sharded first, so rows land in the wrong order."""

from two_ranks import TEXT, build, check, same_weights

check(build("olmo_hybrid", **TEXT), same_weights, fsdp_size=2)
