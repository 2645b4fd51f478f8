"""Each faulty fixture is caught, blamed and shrunk as worked out here; each twin passes.

SHARDCHECK_TWIN_CASES sets how many cases a twin gets; ci/soak raises it.
"""

import functools
import os
import re

import pytest
from driving import FIXTURES

TWIN_CASES = int(os.environ.get("SHARDCHECK_TWIN_CASES", "25"))
# Every case that is drawn here is also among the first hundred.
FAULTY_CASES = 25


def property_of(file):
    return "load" if file == "layout_faults" else file[: -len("_faults")]


def sized(rows, width=1):
    return {"rows": rows, "width": width}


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
]


@pytest.fixture(scope="module")
def results(module_driver):
    """Runs a file's faulty subjects or its twins once; both together if their budgets agree."""

    @functools.lru_cache(None)
    def run(file, suffixes, cases):
        names = [fault[1] + suffix for fault in FAULTS if fault[0] == file for suffix in suffixes]
        targets = [f"{FIXTURES / file}.py::{name}" for name in names]
        options = ["--property", property_of(file), "--cases", cases]
        return module_driver.run("run", *targets, *options)

    def result_of(file, suffix):
        if TWIN_CASES == FAULTY_CASES:
            return run(file, ("", "_twin"), FAULTY_CASES)
        return run(file, (suffix,), TWIN_CASES if suffix else FAULTY_CASES)

    return result_of


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
def test_fault_is_caught_and_shrunk(results, fault):
    file, subject, kind, ranks, world, params, words = fault
    result = results(file, "")
    finding = result.finding(subject)
    assert (result.code, result.report["verdict"]) == (1, "disagree")
    assert (finding["kind"], finding["ranks"]) == (kind, ranks), result
    assert (finding["case"]["world"], finding["case"]["params"]) == (world, params), result
    assert words in finding["message"]
    assert finding["minimal"]
    assert finding["fault"] != "pytorch"


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
def test_twin_passes(results, fault):
    result, twin = results(fault[0], "_twin"), fault[1] + "_twin"
    (check,) = result.checks(twin)
    assert result.findings(twin) == result.findings(twin, "known") == [], result
    assert check["cases"]["compared"] == TWIN_CASES, result
    assert check["broken"] == check["inconclusive"] == []
    # DDP replicates, and so splits nothing.
    assert check["cases"]["split"] > 0 or twin == "stripped_too_much_twin"


def test_every_fixture_is_listed():
    defined = {
        (path.stem, name)
        for path in FIXTURES.glob("*_faults.py")
        for name in re.findall(r"^(\w+), \1_twin =", path.read_text(), re.MULTILINE)
    }
    assert defined == {fault[:2] for fault in FAULTS}


REPRODUCED = ["floor_offset", "untied", "strided_dtensor", "wrapper_in_optimizer_keys"]
REPRODUCED += ["same_world_only", "step_count_lost", "dict_emptied"]


@pytest.mark.parametrize(
    "fault",
    [fault for fault in FAULTS if TWIN_CASES > FAULTY_CASES or fault[1] in REPRODUCED],
    ids=lambda fault: fault[1],
)
def test_repro_fails_until_the_fault_is_fixed(results, module_driver, fault):
    file, subject = fault[:2]
    finding = results(file, "").finding(subject)
    faulty = module_driver.repro(finding)
    assert faulty.returncode == 1, faulty.stdout + faulty.stderr
    fixed = module_driver.write("fixed.py", f"from {file} import {subject}_twin as {subject}")
    passing = module_driver.repro(finding, fixed)
    assert passing.returncode == 0, passing.stdout + passing.stderr
