"""Holds the readers and writers to the installed torch."""

import collections
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from checking import HERE, shardcheck
from safetensors.torch import load_file
from torch import nn

# For a longer search: SHARDCHECK_LAYOUTS="1000 300" is the first seed and the count.
SEED, CASES = map(int, os.environ.get("SHARDCHECK_LAYOUTS", "0 20").split())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    subprocess.run([sys.executable, HERE / "layouts.py", root, str(SEED), str(CASES)], check=True)
    return root


def test_generated_layouts_read_back_as_they_were_saved(saved):
    layouts = set()
    for seed in range(SEED, SEED + CASES):
        folder = saved / str(seed)
        for form in ("ranks", "dcp"):
            outcome = shardcheck("diff", folder / "expected.safetensors", f"{folder / form}::model")
            assert outcome.code == 0, f"seed {seed}: {outcome.stdout}{outcome.stderr}"
        outcome = shardcheck("diff", folder / "ranks", folder / "dcp")
        assert (outcome.code, outcome.report["values"]) == (0, 3), f"seed {seed}"
        entries = shardcheck("inspect", folder / "ranks").report["entries"]
        layouts.update(entry.get("layout", "") for entry in entries)
    for reached in ("StridedShard", "along dimensions", "replicas", "[Shard(0), Shard(0)"):
        assert any(reached in layout for layout in layouts), reached


def tied_model():
    model = nn.Sequential(nn.Embedding(7, 3), nn.BatchNorm1d(3), nn.Linear(3, 7))
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("name", ["out.pt", "out.safetensors"])
def test_an_unwrapped_model_loads_the_output_strictly(tmp_path, name):
    saved = tied_model()
    wrapped = nn.ModuleDict({"_orig_mod": saved})
    torch.save({"model": wrapped.state_dict(), "epoch": 1}, tmp_path / "in.pt")
    assert shardcheck("consolidate", f"{tmp_path}/in.pt::model", tmp_path / name).code == 0
    if name == "out.pt":
        assert zipfile.ZipFile(tmp_path / name).testzip() is None
        state = torch.load(tmp_path / name, weights_only=True, mmap=True)
        assert state["0.weight"].data_ptr() == state["2.weight"].data_ptr()
    else:
        state = load_file(tmp_path / name)
    model = tied_model()
    model.load_state_dict(state, strict=True)
    torch.testing.assert_close(model.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_every_dtype_survives_consolidation(tmp_path):
    names = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float8_e4m3fn float8_e5m2
        float8_e4m3fnuz float8_e8m0fnu float16 bfloat16 float32 float64 complex64 complex128"""
    bits = torch.randint(0, 2, (300_000 * 16,), dtype=torch.uint8)
    state = {name: bits[:64].clone().view(getattr(torch, name)) for name in names.split()}
    state.update(long=bits, empty=torch.zeros(0, 3), scalar=torch.tensor(2.5))
    torch.save(state, tmp_path / "in.pt")
    assert shardcheck("consolidate", tmp_path / "in.pt", tmp_path / "out.pt").code == 0
    assert zipfile.ZipFile(tmp_path / "out.pt").testzip() is None
    loaded = torch.load(tmp_path / "out.pt", weights_only=True)
    for key, value in state.items():
        assert (loaded[key].dtype, loaded[key].shape) == (value.dtype, value.shape)
        assert torch.equal(*(t.flatten().view(torch.uint8) for t in (loaded[key], value)))
    shardcheck("consolidate", tmp_path / "in.pt", tmp_path / "out").refuses("complex128")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_run(tmp_path):
    torch.save({"w": torch.ones(2), "trap": Trap(tmp_path / "sprung")}, tmp_path / "in.pt")
    assert "posix.mkdir(" in shardcheck("inspect", tmp_path / "in.pt").stdout
    assert shardcheck("consolidate", tmp_path / "in.pt", tmp_path / "out.pt").code == 0
    assert not (tmp_path / "sprung").exists()


def test_what_cannot_be_compared_is_listed_and_is_no_pass(tmp_path):
    state = {"sparse": torch.eye(2).to_sparse(), "meta": torch.ones(2, device="meta")}
    torch.save({**state, "w": torch.ones(2)}, tmp_path / "in.pt")
    outcome = shardcheck("diff", tmp_path / "in.pt", tmp_path / "in.pt")
    assert (outcome.code, outcome.report["verdict"]) == (3, "unchecked")
    assert [item["key"] for item in outcome.report["left_out"]] == list(state)


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("protocol", [2, 5])
def test_tensors_are_found_wherever_they_are(tmp_path, protocol):
    def save(name, value):
        cycle = {"w": value}
        cycle["self"] = cycle
        module = nn.Linear(1, 1, bias=False)
        module.weight.data = value
        state = {"pair": Pair(1, value), "cycle": cycle, "module": module, (1, None): [[value]]}
        state.update({"a.b": torch.ones(1), "a": {"b": value}})
        torch.save(state, tmp_path / name, pickle_protocol=protocol)
        return tmp_path / name

    report = shardcheck("diff", save("x", torch.ones(1, 1)), save("y", torch.rand(1, 1))).report
    keys = [finding["keys"][0] for finding in report["findings"]]
    assert keys == ["pair.1", "cycle.w", "module.weight", "[1, None].0.0", "a.b#2"]


@pytest.mark.parametrize(
    "expected, actual, code",
    [
        ([0.1, (2, 1e-30)], [0.1 + 1e-16, (2, 2e-30)], 0),
        (["it's", np.float64(0.1)], ["it's", 0.1 + 1e-16], 0),
        ([0.1, 0.2], [0.1, 0.3], 1),
        ([0.1], [0.1, 0.1], 1),
        ([10**12], [10**12 + 1], 1),
        (["' 1e-30 "], ["' 2e-30 "], 1),
    ],
)
def test_a_tolerance_reaches_floats_in_lists_and_nothing_else(tmp_path, expected, actual, code):
    paths = tmp_path / "a", tmp_path / "b"
    for path, value in zip(paths, (expected, actual), strict=True):
        torch.save({"w": torch.ones(1), "lr": value}, path)
    assert shardcheck("diff", *paths, "--close").code == code
    assert shardcheck("diff", *paths).code == 1


@pytest.mark.parametrize("name", ["own-shapes", "own-keys"])
def test_a_ranks_own_state_is_refused_only_while_selected(saved, tmp_path, name):
    folder, expected = saved / name, saved / "expected.safetensors"
    assert shardcheck("diff", expected, f"{folder}::model").code == 0
    assert shardcheck("inspect", folder, "--exclude", "loader.*").code == 0
    assert shardcheck("consolidate", f"{folder}::model", tmp_path / "out.pt").code == 0
    for command in ("inspect",), ("diff", folder):
        shardcheck(*command, folder).refuses("rank1.pt", "'loader.", "--exclude")
    shardcheck("consolidate", folder, tmp_path / "all.pt").refuses("rank1.pt", "'loader.")


@pytest.mark.parametrize("name", ["two-steps", "two-optimizers"])
def test_a_selection_does_not_hide_two_saves(saved, name):
    shardcheck("inspect", f"{saved / name}::model").refuses("rank3.pt", "two different saves")


def test_every_ranks_values_count_in_a_dcp_without_collectives(saved):
    folder = saved / "alone"
    assert shardcheck("diff", folder / "a", folder / "a").code == 0
    finding = shardcheck("diff", folder / "a", folder / "other-seed").only_finding()
    assert (finding["ranks"], finding["message"]) == ([2], "expected 2, found 99 on rank 2")
    shardcheck("inspect", folder / "other-step").refuses("__2_0.distcp", "'step' is 6")


@pytest.mark.parametrize("name, kept", [("stages", 2), ("stages", 3), ("rootless", 3)])
def test_the_last_ranks_of_submeshes_are_missed(saved, tmp_path, name, kept):
    assert shardcheck("inspect", saved / name).code == 0
    for rank in range(kept):
        shutil.copy(saved / name / f"rank{rank}.pt", tmp_path)
    shardcheck("inspect", tmp_path).refuses(f"rank{kept}.pt", "missing")


@pytest.mark.parametrize("name", ["keyed", "keyed-apart"])
def test_a_dcp_serialised_as_safetensors(saved, tmp_path, name):
    folder = shutil.copytree(saved / name, tmp_path / name)
    outcome = shardcheck("diff", saved / "expected.safetensors", folder)
    assert (outcome.code, outcome.report["tensors"]) == (0, 2), outcome
    (path,) = [path for path in folder.glob("*.distcp") if b"[3, 2]" in path.read_bytes()]
    content = path.read_bytes()
    for damaged in content.replace(b"[3, 2]", b"[0, 2]"), content[:-1], content + b"0":
        path.write_bytes(damaged)
        shardcheck("inspect", folder).refuses(path.name)


def test_a_cause_must_explain_both_parts_of_a_complex_value(tmp_path):
    w = torch.complex(torch.arange(1.0, 21), torch.arange(31.0, 51))
    torch.save(dict.fromkeys(["conjugate", "real", "negated"], w), tmp_path / "a")
    torch.save({"conjugate": w.conj().clone(), "real": w.real + 0j, "negated": -w}, tmp_path / "b")
    findings = shardcheck("diff", tmp_path / "a", tmp_path / "b").report["findings"]
    causes = [finding.get("cause") for finding in findings]
    assert causes == [None, None, "holds the right values times -1 (scaled)"]


def test_lightnings_meta_file_is_part_of_its_dcp(saved, tmp_path):
    for epoch in (1, 2):
        folder = shutil.copytree(saved / str(SEED) / "dcp", tmp_path / str(epoch))
        torch.save({"epoch": epoch}, folder / "meta.pt")
    assert shardcheck("diff", tmp_path / "1", tmp_path / "2").only_finding()["keys"] == ["epoch"]
