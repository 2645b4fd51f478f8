"""The split looks for `layers`, whatever the model's plan names."""

from two_ranks import TEXT, build, check, same_weights

check(build("codegen", **TEXT, rotary_dim=4), same_weights, pp_size=2)
