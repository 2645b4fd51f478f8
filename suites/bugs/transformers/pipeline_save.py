"""save_pretrained writes only the first stage's weights."""

from two_ranks import TEXT, build, check, same_saved_keys

check(build("llama", **TEXT), same_saved_keys, pp_size=2)
