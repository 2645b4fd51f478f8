"""What `diff` finds and explains, on arrays changed in known ways."""

import os
import pty
import subprocess

import numpy as np
import pytest
from checking import (
    SAMPLES,
    SHARDCHECK,
    read_safetensors,
    shardcheck,
    write_arrays,
    write_safetensors,
)

RANDOM = np.random.default_rng(0)
# Several blocks, so that positions and causes must hold across them.
W = RANDOM.standard_normal((600, 500), dtype=np.float32)
OTHER = RANDOM.standard_normal(W.shape, dtype=np.float32)
SQUARE = W[:500].copy()


@pytest.fixture
def diff(tmp_path):
    def run(expected, actual, *options):
        paths = [
            write_arrays(tmp_path / name, arrays if isinstance(arrays, dict) else {"w": arrays})
            for name, arrays in (("expected", expected), ("actual", actual))
        ]
        return shardcheck("diff", *paths, *options)

    return run


def changed(array, where, values):
    array = array.copy()
    array[where] = values
    return array


def through_bfloat16(array):
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def test_gives_the_count_and_each_worst_error_with_its_place(diff):
    expected = changed(W, ([1, 300, 599], [2, 7, 499]), [1024, 2.0**-20, -1])
    actual = changed(W, ([1, 300, 599], [2, 7, 499]), [1032, 2.0**-17, 1])
    finding = diff(expected, actual).only_finding()
    assert (finding["differing"], finding["total"]) == (3, W.size)
    assert finding["absolute"] == {"error": 8, "index": [1, 2]}
    assert finding["relative"] == {"error": 7, "index": [300, 7]}
    assert finding["ulp"] == {"error": 2 * 0x3F800000, "index": [599, 499]}


CAUSES = {
    "rows 0-599, but holds rows 300-599, 0-299 (permuted)": (W, np.roll(W, 300, 0)),
    "row 599, but holds row 3": (W, changed(W, 599, W[3])),
    "columns 0-499, but holds columns 250-499, 0-249": (W, np.roll(W, 250, 1)),
    "shards 0-6 of 7 equal flat shards": (
        W[:7].reshape(50, 70),
        np.roll(W[:7], 1, 0).reshape(50, 70),
    ),
    "repeated 3 times along dimension 0, as joining one replica": (W, np.tile(W, (3, 1))),
    "repeated 2 times along dimension 1": (W, np.tile(W, (1, 2))),
    "repeated 4 times along dimension 0": (W, np.stack([W] * 4)),
    "repeated 2 times along dimension 0 in EXPECTED": (np.tile(W, (2, 1)), W),
    "first of 4 shards of dimension 0 repeated 4 times": (W, np.tile(W[:150], (4, 1))),
    "transposed": (SQUARE, SQUARE.T),
    "of the transposed": (W, W.T),
    "rounded through bfloat16": (W, through_bfloat16(W)),
    "rounded through float16": (W, W.astype(np.float16).astype(np.float32)),
    "rounded to float16": (W, W.astype(np.float16)),
    "times 0.3333": (W, W / 3),
    "times 1.7 ": (W, W * np.float32(1.7)),
    "times 2 (scaled) where it differs": (W, changed(W, slice(300, None), 2 * W[300:])),
    "zeros where it differs": (W, changed(W, slice(450, None), 0)),
    "NaN": (W, changed(W, 5, np.nan)),
    "signs of zeros": (changed(W, 0, 0.0), changed(W, 0, -0.0)),
    "then zeros as padding": (W, np.pad(W, [(0, 8), (0, 0)])),
    "only the first": (W, W[:300]),
    "right order": (W, W.reshape(-1)),
    "values of 'v'": ({"w": W, "v": OTHER}, {"w": OTHER, "v": OTHER}),
    "equal to 'w' in EXPECTED": ({"w": W}, {"w": W, "head": W}),
    "wrapper's prefix": ({"a.w": W}, {"_orig_mod.a._checkpoint_wrapped_module.w": W}),
    "adding the prefix 'net.'": ({"a.w": W}, {"net.a.w": W}),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_names_a_cause_that_it_proves(diff, cause):
    assert cause in diff(*CAUSES[cause]).only_finding()["cause"]


@pytest.mark.parametrize("near", [np.roll(W, 300, 0), through_bfloat16(W), W * 2, W * 0, OTHER])
def test_names_no_cause_that_one_last_value_breaks(diff, near):
    assert "cause" not in diff(W, changed(near, (-1, -1), 77)).only_finding()


def rejoined(arrays, world):
    """Flattens, pads and cuts as ZeRO does, then joins the ranks as their names sort."""
    flat = np.concatenate([array.reshape(-1) for array in arrays.values()])
    parts = np.split(np.pad(flat, (0, -flat.size % world)), world)
    order = sorted(range(world), key=str) if world > 10 else [1, 0, *range(2, world)]
    flat = np.concatenate([parts[rank] for rank in order])
    ends = np.cumsum([array.size for array in arrays.values()])
    pieces = zip(arrays.items(), np.split(flat, ends))
    return {key: piece.reshape(array.shape) for (key, array), piece in pieces}


@pytest.mark.parametrize(
    "shapes, world, dtype",
    [
        ([(7, 5), (7,), (5, 7), (5,)], 2, np.float32),
        ([(37, 11)], 12, np.float32),
        ([(301, 203), (301,), (203, 301), (203,)], 12, np.float16),
        ([(1001, 1003), (1001,), (1003, 1001), (1003,)], 3, np.float32),
    ],
)
def test_explains_flat_partitions_joined_in_the_wrong_order(diff, shapes, world, dtype):
    arrays = {
        f"p{i}": RANDOM.standard_normal(shape).astype(dtype) for i, shape in enumerate(shapes)
    }
    wrong = rejoined(arrays, world)
    findings = diff(arrays, wrong).report["findings"]
    assert findings and all("joined in the wrong order" in f["cause"] for f in findings), findings
    wrong["p0"] = changed(wrong["p0"], (-1, -1), 77)
    assert "cause" not in diff(arrays, wrong).report["findings"][0]


NORM = (1 + RANDOM.standard_normal(4096) / 200).astype(np.float16)


@pytest.mark.parametrize(
    "expected, actual",
    [
        (NORM, changed(NORM, 1555, np.nextafter(NORM[1555], np.float16(9)))),
        (RANDOM.integers(0, 2, (9, 33)), RANDOM.integers(0, 2, (9, 33))),
        (np.arange(1, 65), np.arange(64)),
        (np.arange(1.0, 65), np.ones(64)),
    ],
)
def test_blames_no_ranks_for_values_that_match_by_chance(diff, expected, actual):
    cause = diff(expected, actual).only_finding().get("cause", "")
    assert "partitions" not in cause and "each rank" not in cause


def test_finds_moved_rows_among_many(diff):
    tall = RANDOM.standard_normal((4096, 256), dtype=np.float32)
    assert "(permuted)" in diff(tall, RANDOM.permutation(tall)).only_finding()["cause"]
    assert "but holds rows" in diff(tall, tall[np.full(4096, 7)]).only_finding()["cause"]


def test_values_under_renamed_keys_are_still_compared(diff):
    findings = diff({"w": W}, {"module.w": OTHER}).report["findings"]
    assert [finding["kind"] for finding in findings] == ["keys", "values"]


def test_tolerances(diff):
    nudged = np.nextafter(W, np.float32(9))
    assert diff(W, nudged).only_finding()["ulp"]["error"] == 1
    assert 0 < diff(W, nudged, "--close").report["tolerance_used"] < 0.1
    assert diff(W, W + np.float32(1e-3), "--close").code == 1
    assert diff(W, W + np.float32(1e-3), "--atol", "2e-3").code == 0
    assert diff(W, W * np.float32(1.01), "--rtol", "0.02").code == 0
    assert diff(W, W * np.float32(1.01), "--rtol", "0.02", "--tolerance", "w=0,0").code == 1
    assert diff(W, W.astype(np.float16), "--close").only_finding()["kind"] == "dtype"
    assert diff(W, W.astype(np.float16), "--close", "--ignore-dtype").code == 0
    diff(W, W, "--rtol", "nan").refuses("--rtol")


def test_a_tolerance_never_hides_an_integer(diff):
    outcome = diff(np.array([2**62]), np.array([2**62 + 1]), "--rtol", "0.1")
    assert outcome.only_finding()["absolute"]["error"] == 1
    assert str(2**62 + 1) in outcome.stdout


def test_filters_and_rename_rules(diff):
    expected, actual = {"a.w": W, "b.w": W}, {"x.w": W, "b.w": OTHER}
    assert diff(expected, actual, "--rename", "^x.=a.", "--exclude", "b.*").code == 0
    assert diff(expected, actual, "--include", "b.*").only_finding()["keys"] == ["b.w"]
    assert diff(expected, actual, "--include", "nothing").code == 3
    diff(expected, actual, "--rename", "x=b").refuses("two keys would be 'b.w'")
    diff(expected, actual, "--rename", "x").refuses("OLD=NEW")


def test_an_unknown_dtype_is_listed_and_is_no_pass(tmp_path):
    path = write_safetensors(tmp_path / "f", {"w": ("F32", [], b"1234"), "q": ("F5", [4], b"abc")})
    outcome = shardcheck("diff", path, path)
    assert (outcome.code, outcome.report["left_out"][0]["key"]) == (3, "q")
    assert shardcheck("diff", path, path, "--exclude", "q").code == 0


@pytest.mark.parametrize("name", ["dcp", "dcp-safetensors", "ranks-dtensor"])
def test_names_the_ranks_that_hold_the_wrong_tiles(tmp_path, name):
    tensors = read_safetensors(SAMPLES / name / "expected.safetensors")
    tiles = np.frombuffer(tensors["tiles"][2], np.float32).reshape(5, 3)
    tensors["tiles"] = ("F32", [5, 3], changed(tiles, ([0, 4, 4], [0, 0, 2]), [7, 8, 9]).tobytes())
    outcome = shardcheck(
        "diff", write_safetensors(tmp_path / "f", tensors), SAMPLES / name / "ckpt"
    )
    assert outcome.only_finding()["ranks"] == [0, 2, 3]


def test_other_values_compare_equal_across_formats_and_protocols():
    for name in ("save-protocol5", "save-legacy"):
        outcome = shardcheck("diff", SAMPLES / "save-zip/model.pt", SAMPLES / name / "model.pt")
        assert (outcome.code, outcome.report["values"]) == (0, 4), outcome
    outcome = shardcheck("diff", SAMPLES / "dcp/ckpt", SAMPLES / "ranks-dtensor/ckpt")
    assert (outcome.code, outcome.report["values"]) == (0, 1)


def test_a_step_count_that_differs_is_a_finding(tmp_path):
    original = SAMPLES / "save-legacy/model.pt"
    content = original.read_bytes()
    at = content.index(b"K\x03", content.index(b"\x04\x00\x00\x00step"))
    (tmp_path / "f").write_bytes(content[:at] + b"K\x04" + content[at + 2 :])
    finding = shardcheck("diff", original, tmp_path / "f").only_finding()
    assert (finding["keys"], finding["message"]) == (["step"], "expected 3, found 4")
    assert shardcheck("diff", original, tmp_path / "f", "--tensors-only").code == 0


def test_a_key_cannot_steer_the_terminal(diff):
    key = 'a\x1b[2J\n"b'
    outcome = diff({key: W}, {key: OTHER})
    assert outcome.only_finding()["keys"] == [key]
    assert "\x1b" not in outcome.stdout and "a\\x1b[2J\\n" in outcome.stdout


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    path = SAMPLES / "save-zip/expected.safetensors"
    one_core = {min(os.sched_getaffinity(0))}
    subprocess.run(
        [SHARDCHECK, "diff", path, path],
        stderr=theirs,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    os.close(theirs)
    assert b"% comparing" in os.read(ours, 4096)


@pytest.mark.parametrize(
    "folder",
    [path.parent for path in sorted(SAMPLES.glob("*/moments.*"))],
    ids=lambda path: path.name,
)
def test_zeros_moments_are_those_that_deepspeed_gathers(folder):
    moments = folder / "moments.safetensors"
    outcome = shardcheck("diff", moments, f"{folder}/ckpt::deepspeed.optimizer")
    assert (outcome.code, outcome.report["tensors"]) == (0, 3), outcome
