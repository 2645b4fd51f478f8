"""What each faulty fixture must be reported as. Its correct twin is SUBJECT_twin."""


def property_of(file):
    name = file[: -len("_faults")]
    return {"layout": "load", "mapped_output": "output"}.get(name, name)


def sized(rows, width=1):
    return {"rows": rows, "width": width}


def decoder(layers=1, kv=1, vocab=2):
    return {"layers": layers, "kv": kv, "vocab": vocab}


# File, subject, kind, ranks at fault, world, parameters, and words of the explanation.
FAULTS = [
    ("load_faults", "floor_offset", "values", [1], 2, sized(3), "row 2, but holds row 1"),
    ("load_faults", "stale_replica", "values", [1], 2, sized(1), "held before the load"),
    ("load_faults", "narrow_transfer", "values", [0], 1, sized(1), "rounded through bfloat16"),
    ("load_faults", "upcast", "dtype", [0], 1, sized(1), "float32, not bfloat16"),
    ("load_faults", "untied", "tie", [0], 1, sized(1), "separate on rank 0"),
    ("load_faults", "left_on_meta", "values", [0], 1, sized(1), "meta device"),
    ("load_faults", "empty_shard_raises", "raised", [1], 2, sized(1), "RuntimeError: max()"),
    ("load_faults", "empty_shard_crashes", "crash", [1], 2, sized(1), "last collective: barrier"),
    ("load_faults", "skipped_collective", "hang", [1], 2, sized(1), "rank 1 never called"),
    ("load_faults", "race", "flaky", [1], 2, sized(2), "passes in some fresh worlds"),
    ("load_faults", "unfrozen", "layout", [0], 1, sized(1), "the load unfroze them"),
    ("load_faults", "frozen", "layout", [0], 1, sized(1), "the load froze them"),
    ("load_faults", "no_longer_saved", "layout", [0], 1, sized(1), "a non-persistent buffer"),
    ("load_faults", "narrow_range", "values", [0], 1, sized(1), "1 of 1 value differs"),
    ("load_faults", "strides_ignored", "values", [0], 1, sized(2, 2), "2 of 4 values"),
    ("load_faults", "second_load_skipped", "values", [0], 1, sized(1), "held before the load"),
    ("load_faults", "buffer_left_empty", "values", [0], 1, sized(1), "frequencies"),
    ("layout_faults", "rank_order", "values", [1, 2], 4, sized(12), "6-8, but holds rows 3-5"),
    ("layout_faults", "counted_twice", "values", [0, 1], 2, sized(1), "times 2"),
    ("layout_faults", "remainder_last", "layout", [0, 1], 2, sized(1), "shape [1, 0]"),
    ("resize_faults", "plain_only_hook", "raised", [0], 1, sized(1), "in blend_rows"),
    ("resize_faults", "never_resharded", "layout", [0], 1, sized(1), "a plain tensor after"),
    ("resize_faults", "shard_by_shard", "values", [0], 2, sized(3), "row 1, but holds row 0"),
    ("resize_faults", "strided_result", "layout", [0], 1, sized(2, 2), "non-contiguous"),
    ("resize_faults", "strided_dtensor", "layout", [0], 1, sized(2, 2), "non-contiguous"),
    ("resize_faults", "hook_bypassed", "shape", [0], 1, sized(1), "[2, 1], not [1, 1]"),
    ("resize_faults", "silent_crop", "accepted", [0], 1, sized(1), "size mismatch"),
    ("names_faults", "wrapper_in_optimizer_keys", "keys", [0], 1, {"depth": 1}, "_checkpoint_"),
    ("names_faults", "stripped_too_much", "keys", [0], 1, {"depth": 1}, "'module.0.weight'"),
    ("names_faults", "wrapper_in_model_keys", "keys", [0], 1, {"depth": 1}, "'inner' is left"),
    ("save_faults", "local_shard_saved", "shape", [0], 2, sized(2), "[1, 1], not [2, 1]"),
    ("save_faults", "padding_saved", "values", [0], 2, sized(3), "holds zeros"),
    ("save_faults", "lonely_gather", "hang", [1], 2, sized(1), "waits in all_gather"),
    ("save_faults", "buffer_forgotten", "keys", [0], 1, sized(1), "lacks 'scale'"),
    ("reshard_faults", "mistakes_cancel", "values", [], 1, sized(2), "but holds rows 1, 0"),
    ("reshard_faults", "same_world_only", "values", [1], 2, sized(2), "held before the load"),
    ("reshard_faults", "extra_state_dropped", "values", [0], 1, sized(1), "(never restored)"),
    ("optimizer_faults", "step_count_lost", "values", [1], 2, sized(1), "step: rank 1 holds zeros"),
    ("optimizer_faults", "groups_forgotten", "values", [0], 1, sized(1), "has 0.75, not 0.25"),
    ("refusal_faults", "missing_buffer_accepted", "accepted", [0], 1, sized(1), '"scale"'),
    ("refusal_faults", "lonely_refusal", "hang", [0], 2, sized(1), "left the others waiting"),
    ("output_faults", "stale_cache", "values", [0], 1, sized(1), "times 0.5"),
    ("output_faults", "padding_counted", "values", [], 1, {**sized(1), "padding": 1}, "times 0.5"),
    ("quantized_faults", "shards_quantized_alone", "values", [1], 2, sized(2), "at [1, 0]"),
    ("leaks_faults", "dict_emptied", "leak", [0], 1, sized(1), "caller's dict on rank 0, is gone"),
    ("leaks_faults", "flag_reset", "leak", [0], 1, sized(1), "cudnn.allow_tf32"),
    ("leaks_faults", "left_in_eval", "leak", [0], 1, sized(1), "in eval mode"),
    ("mapping_faults", "first_slice", "values", [], 2, decoder(), "up.weight[4:8] reaches no rank"),
    ("mapping_faults", "last_rows", "values", [], 2, decoder(vocab=3), "weight[2:3] reaches no"),
    ("mapping_faults", "replica_forgotten", "values", [1], 2, decoder(), "norm.weight on rank 1"),
    ("mapping_faults", "through_half", "values", [0], 1, decoder(), "through a 16-bit float"),
    ("mapping_faults", "stale_sync", "values", [0], 1, decoder(), "second load: blocks.0.out"),
    ("mapping_faults", "key_order", "values", [0], 1, decoder(), "in another order"),
    ("mapping_faults", "odd_layer", "layout", [0], 1, decoder(2), "follow two rules"),
    ("mapping_faults", "uneven_copies", "layout", [0, 1, 2, 3], 4, decoder(kv=2), "more copies"),
    ("mapping_faults", "sorted_as_text", "layout", [0], 1, {"count": 11}, "holds experts.10."),
    ("mapping_faults", "experts_skipped", "values", [], 2, {"count": 4}, "experts.{i+2}.weight"),
    ("mapping_faults", "stage_skipped", "values", [], 2, {"count": 4}, "experts.{i+2}.weight"),
    ("mapping_faults", "renamed_back", "keys", [0], 1, {"count": 4}, "have 'expert.0.weight'"),
    ("mapping_faults", "other_scale", "values", [0], 2, {"blocks": 4}, "stands for another value"),
    ("mapping_faults", "first_scale", "values", [0], 1, {}, "weight_scale_inv[1:3] on rank 0"),
    ("sync_faults", "cached_gather", "values", [0], 1, decoder(), "sync 2: tokens.weight on rank"),
    ("sync_faults", "other_converter", "values", [0], 1, decoder(), "not what a cold load gives"),
    ("sync_faults", "trainer_spoiled", "values", [0], 1, decoder(), "had no update since a sync"),
    ("mapped_output_faults", "not_transposed", "values", [0], 1, decoder(), "transpose 'layers"),
    ("mapped_output_faults", "qkv_joined", "values", [0], 1, decoder(kv=2), "in 2 groups"),
    ("mapped_output_faults", "no_rotary", "values", [0], 1, decoder(), "by heads of 4 rows"),
    ("mapped_output_faults", "halves_swapped", "values", [0], 1, decoder(), "swap 'layers.*.gate'"),
    ("mapped_output_faults", "other_head", "values", [0, 1, 2, 3], 4, decoder(kv=2), "*.k', 'lay"),
]

# The twin of each of these is declared just as another fault's is.
SHARED_TWINS = {
    *("empty_shard_raises", "race", "strides_ignored", "second_load_skipped", "skipped_collective"),
    *("last_rows", "replica_forgotten", "through_half", "stale_sync"),
    *("key_order", "odd_layer", "uneven_copies", "experts_skipped", "renamed_back"),
    *("other_converter", "trainer_spoiled"),
    *("qkv_joined", "no_rotary", "halves_swapped", "other_head"),
}
TWINS = [(fault[0], fault[1] + "_twin") for fault in FAULTS if fault[1] not in SHARED_TWINS]


def cases_to_find(file):
    """How many of the first draws are enough to show each of a file's faults."""
    return {"sync_faults": 4, "mapped_output_faults": 8, "optimizer_faults": 8}.get(file, 12)
