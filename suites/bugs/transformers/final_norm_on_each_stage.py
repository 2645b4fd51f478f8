"""Each stage applies a final norm that is not called `norm`."""

from two_ranks import TEXT, build, check, same_outputs

check(build("phi", **TEXT), same_outputs, pp_size=2)
