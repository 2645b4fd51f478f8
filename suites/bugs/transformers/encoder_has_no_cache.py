"""The pipeline's forward pass expects a cache, which an encoder does not return."""

from two_ranks import TEXT, build, check, same_outputs

check(build("eurobert", "AutoModelForMaskedLM", **TEXT), same_outputs, pp_size=2)
