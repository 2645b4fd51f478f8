"""A stage passes on only the hidden state, and Gemma 4's next one needs the tokens too."""

from two_ranks import TEXT, build, check, same_outputs

own = {"vocab_size_per_layer_input": 64, "head_dim": 8, "global_head_dim": 8}
check(build("gemma4_text", **TEXT, **own), same_outputs, pp_size=2)
