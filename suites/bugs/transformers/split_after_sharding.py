"""A tensor that the load splits is sharded first, so Q, K and V get each other's rows."""

from two_ranks import TEXT, build, check, same_weights

check(build("nomic_bert", "AutoModelForMaskedLM", **TEXT), same_weights, fsdp_size=2)
