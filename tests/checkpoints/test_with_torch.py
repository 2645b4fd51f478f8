"""Holds the readers and writers to the installed torch."""

import argparse
import collections
import copy
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from checking import HERE, shardcheck
from safetensors.torch import load_file, save_file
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


def test_a_mesh_whose_ranks_are_not_in_order_is_never_guessed(saved):
    outcome = shardcheck("inspect", saved / "unsorted")
    assert outcome.code == 3 and "ascending order" in outcome.report["left_out"][0]["reason"]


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


def diff_saved(tmp_path, expected, actual, **options):
    for name, value in ("expected", expected), ("actual", actual):
        torch.save(value, tmp_path / name, **options)
    return shardcheck("diff", tmp_path / "expected", tmp_path / "actual")


def unusual_model():
    model = nn.Sequential(tied_model(), nn.ReLU(), nn.Linear(2, 2, bias=False), nn.LSTM(2, 2))
    model.register_buffer("rope", torch.ones(2), persistent=False)
    model.register_module("absent", None)
    model.again = model[2]
    return model


@pytest.mark.parametrize("protocol", [1, 2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_module_equals_its_state_dict(tmp_path, protocol, zipped):
    model = unusual_model()
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    outcome = diff_saved(tmp_path, model.state_dict(), model, **options)
    assert (outcome.code, outcome.report["tensors"]) == (0, len(model.state_dict())), outcome.stdout
    assert diff_saved(tmp_path, unusual_model().state_dict(), model, **options).code == 1
    other = copy.deepcopy(model)
    other.rope += 1
    assert diff_saved(tmp_path, other, model, **options).only_finding()["keys"] == ["rope"]


def test_modules_that_pickle_themselves_in_their_own_way(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    for wrapped in torch.compile(model), torch.fx.symbolic_trace(model):
        outcome = diff_saved(tmp_path, wrapped.state_dict(), wrapped)
        assert (outcome.code, outcome.report["tensors"]) == (0, 2), outcome.stdout


def test_a_tensor_that_only_one_of_two_pickled_modules_has(tmp_path):
    model = nn.Linear(2, 2)
    other = copy.deepcopy(model)
    other.heads = [torch.rand(3)]
    assert diff_saved(tmp_path, model, other).only_finding()["keys"] == ["heads.0"]


def test_protocol_1_gives_the_values_of_later_protocols(tmp_path):
    numbers = [
        sign * 2**bits + step for sign in (1, -1) for bits in (63, 71, 72) for step in (-1, 0)
    ]
    state = {"w": torch.ones(2), "big": numbers, "args": argparse.Namespace(a=1), "p": Pair(1, 2)}
    torch.save(state, tmp_path / "old", pickle_protocol=1, _use_new_zipfile_serialization=False)
    torch.save(state, tmp_path / "new")
    outcome = shardcheck("diff", tmp_path / "old", tmp_path / "new")
    assert (outcome.code, outcome.report["values"]) == (0, 3), outcome.stdout


def test_a_second_save_in_a_legacy_file_is_not_passed_over(tmp_path):
    with (tmp_path / "both").open("wb") as file:
        for _ in range(2):
            torch.save({"w": torch.ones(1)}, file, _use_new_zipfile_serialization=False)
    shardcheck("inspect", tmp_path / "both").refuses("second save")


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_numpy_array_is_a_tensor(tmp_path, protocol):
    w = np.arange(24.0).reshape(2, 3, 4)
    arrays = [w, np.asfortranarray(w), w.astype(">f8"), w.transpose(1, 0, 2), w[:, ::2], w > 3]
    tensors = [torch.tensor(array.astype(array.dtype.newbyteorder("="))) for array in arrays]
    assert diff_saved(tmp_path, tensors, arrays, pickle_protocol=protocol).code == 0
    torch.save({"w": tensors[0], "bias": w}, tmp_path / "in.pt", pickle_protocol=protocol)
    save_file({"w": tensors[0]}, tmp_path / "lost")
    for sides in ("in.pt", "lost"), ("lost", "in.pt"):
        assert shardcheck("diff", *sides, cwd=tmp_path).only_finding()["keys"] == ["bias"]


def test_a_training_checkpoints_history_counts_as_its_step_count_does(tmp_path):
    model = nn.Linear(2, 2, bias=False)
    state = {"model": model.state_dict(), "optimizer": {"param_groups": []}}
    ours, theirs = ({**state, "history": np.full(3, loss)} for loss in (1.0, 2.0))
    assert diff_saved(tmp_path, ours, theirs).only_finding()["keys"] == ["history"]
    assert diff_saved(tmp_path, ours, state).only_finding()["keys"] == ["history"]
    save_file({"model.weight": model.weight}, tmp_path / "weights")
    outcome = shardcheck("diff", tmp_path / "weights", tmp_path / "expected")
    assert outcome.code == 0 and "history" in outcome.stdout


def test_float4_is_one_dtype_in_torch_and_safetensors(tmp_path):
    state = {"w": torch.arange(8, dtype=torch.uint8).view(2, 4).view(torch.float4_e2m1fn_x2)}
    torch.save(state, tmp_path / "in.pt")
    assert shardcheck("consolidate", tmp_path / "in.pt", tmp_path / "out.safetensors").code == 0
    loaded = load_file(tmp_path / "out.safetensors")["w"]
    assert loaded.dtype == state["w"].dtype
    assert torch.equal(loaded.view(torch.uint8), state["w"].view(torch.uint8))


class Scaled(nn.Linear):
    def forward(self, x):
        return super().forward(x) * self.scale


def test_torchscript_is_read_with_its_constants(tmp_path):
    from torch.jit._freeze import freeze
    from torch.jit._script import script
    from torch.jit._trace import trace

    model = Scaled(3, 2).eval()
    for factor in 1, 2:
        model.scale = torch.full((2,), float(factor))
        trace(model, torch.ones(3)).save(str(tmp_path / f"traced{factor}"))
        freeze(script(nn.Linear(3, 2)).eval()).save(str(tmp_path / f"frozen{factor}"))
    for kind in "traced", "frozen":
        assert shardcheck("diff", f"{kind}1", f"{kind}1", cwd=tmp_path).code == 0
        finding = shardcheck("diff", f"{kind}1", f"{kind}2", cwd=tmp_path).report["findings"][0]
        assert finding["keys"] == ["CONSTANTS.c0"]
    plain = nn.LSTM(2, 2)
    script(plain).save(str(tmp_path / "scripted"))
    torch.save(plain.state_dict(), tmp_path / "state")
    assert shardcheck("diff", "state", "scripted", cwd=tmp_path).code == 0
