"""Gemma 3n takes its sparsity threshold over each rank's own features."""

from two_ranks import TEXT, build, check, same_outputs

own = {"num_kv_shared_layers": 0, "vocab_size_per_layer_input": 64, "head_dim": 8}
model = build("gemma3n_text", **TEXT, **own, activation_sparsity_pattern=[0.95, 0.95])
check(model, same_outputs, tp_size=2)
