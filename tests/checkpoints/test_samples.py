"""Every format, on files that its real writer made. SHARDCHECK_SAMPLES names other samples."""

import json
import os
import pathlib
import re
import shutil

import pytest
from checking import SAMPLES, read_safetensors, shardcheck, write_safetensors

ROOT = pathlib.Path(os.environ.get("SHARDCHECK_SAMPLES", SAMPLES))
NAMES = sorted(path.parent.name for path in ROOT.glob("*/case.json"))
UNCOMPRESSED = [name for name in NAMES if "compressed" not in name and "zstd" not in name]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
DATA = re.compile(
    r"\.(safetensors|pth?|bin|pkl|gguf|distcp|metadata|index\.json)$|^iter.*/metadata"
)
BESIDE = re.compile(
    r"^(optim|extra_state|scheduler|rng_state|random_states|training_args|recipe_state)"
    r"|\.fp16\.|/step\.pt$"
)
DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "cut by a byte": lambda content: content[:-1],
    "empty": lambda content: b"",
    "pointer": lambda content: LFS_POINTER,
}


class Sample:
    def __init__(self, folder):
        case = json.loads((folder / "case.json").read_text())
        self.name = folder.name
        self.path = folder / case["path"]
        self.expected = folder / "expected.safetensors"
        select = f"::{case['select'][:-1]}" if case["select"] else ""
        self.arguments = [f"{self.path}{select}", *case.get("options", [])]

    def diff(self):
        return shardcheck("diff", self.expected, *self.arguments)

    def files(self):
        """Those that hold the expected tensors, or say where they are."""
        if self.path.is_file():
            return [self.path]
        paths = [path for path in sorted(self.path.rglob("*")) if path.is_file()]
        names = {path: str(path.relative_to(self.path)) for path in paths}
        return [
            path for path in paths if DATA.search(names[path]) and not BESIDE.search(names[path])
        ]

    def keyed(self, tensors):
        """A .npy file's one array has no key."""
        return {"": tensors["weight"]} if self.path.suffix == ".npy" else tensors

    def format(self):
        return shardcheck("inspect", self.path, "--quick").report["checkpoint"]["format"]


@pytest.fixture(params=NAMES)
def sample(request, tmp_path):
    copy = shutil.copytree(
        ROOT / request.param, tmp_path / request.param, copy_function=shutil.copyfile
    )
    for folder in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
        folder.chmod(0o755)
    return Sample(copy)


def test_equals_its_expected_tensors_and_itself(sample):
    outcome = sample.diff()
    assert (outcome.code, outcome.report["verdict"]) == (0, "agree"), outcome
    assert outcome.report["tensors"] == len(read_safetensors(sample.expected))
    assert shardcheck("diff", sample.path, sample.path).code == 0


def test_a_flipped_bit_in_each_expected_tensor_is_found(sample):
    tensors = read_safetensors(sample.expected)
    flipped = {
        key: (dtype, shape, content[:-1] + bytes([content[-1] ^ 1]))
        for key, (dtype, shape, content) in tensors.items()
        if content
    }
    write_safetensors(sample.expected, {**tensors, **flipped})
    findings = sample.diff().report["findings"]
    assert {(f["kind"], f["keys"][0], f["differing"]) for f in findings} == {
        ("values", key, 1) for key in flipped
    }


@pytest.mark.parametrize("sample", UNCOMPRESSED, indirect=True)
def test_a_flipped_bit_in_a_file_is_found_and_the_file_named(sample):
    stored = {path: path.read_bytes() for path in sample.files()}
    # This one repeats rank 0's values.
    stored = {path: data for path, data in stored.items() if path.name != "optimizer_state.pt"}
    for key, (_, _, content) in read_safetensors(sample.expected).items():
        holders = [path for path in stored for _ in range(stored[path].count(content[:8]))]
        if len(content) < 8 or len(holders) != 1:
            continue
        changed = bytearray(stored[holders[0]])
        changed[changed.index(content[:8])] ^= 1
        holders[0].write_bytes(changed)
        (finding,) = [f for f in sample.diff().report["findings"] if f["keys"] == [key]]
        # A flattened tensor is known only by its folder.
        assert finding["actual_file"] in (str(holders[0]), str(holders[0].parent))
        return
    pytest.fail("no tensor's bytes were found in exactly one place")


@pytest.mark.parametrize("name", ["out.safetensors", "out.pt", "out"])
def test_consolidates_to_its_expected_tensors(sample, tmp_path, name):
    out = tmp_path / name
    outcome = shardcheck("consolidate", sample.arguments[0], out, *sample.arguments[1:])
    if sample.format() == "megatron-ranks":
        outcome.refuses("mp_rank_00", "cannot be joined")
        return
    assert outcome.code == 0, outcome
    assert shardcheck("diff", sample.expected, out).code == 0
    assert shardcheck("diff", out, *sample.arguments).code == 0
    if name != "out.pt":
        written = out / "model.safetensors" if out.is_dir() else out
        expected = read_safetensors(sample.expected)
        assert read_safetensors(written) == sample.keyed(expected)


def test_inspect_lists_its_tensors(sample):
    report = shardcheck("inspect", *sample.arguments).report
    shapes = {entry["key"]: entry.get("shape") for entry in report["entries"]}
    for key, (dtype, shape, _) in sample.keyed(read_safetensors(sample.expected)).items():
        # torch counts 4-bit floats in pairs.
        assert shapes[key] == ([*shape[:-1], shape[-1] // 2] if dtype == "F4" else shape)
    assert all("NaN" in finding["message"] for finding in report["findings"])


def test_a_damaged_file_is_refused_by_name(sample):
    for path in sample.files():
        content = path.read_bytes()
        for name, damage in DAMAGE.items():
            # The last bytes of a GGUF file may be padding.
            if name == "cut by a byte" and path.suffix == ".gguf":
                continue
            path.write_bytes(damage(content.rstrip() if path.suffix == ".json" else content))
            sample.diff().refuses(path.name)
        sample.diff().refuses("Git LFS")
        path.write_bytes(content)


def test_a_missing_file_is_never_agreement(sample):
    files = sample.files()
    for path in files:
        aside = path.rename(sample.expected.with_name("aside"))
        outcome = sample.diff()
        if path.name.endswith(".index.json"):
            assert "no index" in outcome.stdout
        elif path == files[-1] and path.name.startswith("shard-") and outcome.code == 1:
            assert "records no whole shapes" in outcome.stdout
        elif outcome.code == 1 and not re.search(
            "rank|distcp|shard-|-of-", str(path.relative_to(sample.path))
        ):
            assert {finding["kind"] for finding in outcome.report["findings"]} & {"keys", "dtype"}
        elif len(files) == 1 or path.name.endswith("mp_rank_00_model_states.pt"):
            outcome.refuses(sample.path.name)
        else:
            outcome.refuses(path.name, "missing")
        aside.rename(path)
