"""Nemotron-H reads an attribute of a layer that another stage holds."""

from two_ranks import TEXT, build, check, same_outputs

model = build("nemotron_h", **TEXT, layers_block_type=["attention", "mlp"], head_dim=8)
check(model, same_outputs, pp_size=2)
