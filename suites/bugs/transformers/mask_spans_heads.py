"""Doge's plan splits the heads, but not the mask that spans them."""

from two_ranks import TEXT, build, check, same_outputs

check(build("doge", **TEXT), same_outputs, tp_size=2)
