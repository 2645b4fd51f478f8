"""Folders as people have them: `agree` must mean that every weight in them was compared."""

import shutil

import numpy as np
import pytest
from checking import SAMPLES, read_safetensors, shardcheck, write_arrays

W = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
TRAINER = SAMPLES / "trainer/out/checkpoint-1"


def put(path, weights=W):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_arrays(path, {"w": weights})


@pytest.mark.parametrize(
    "main, further, key",
    [
        ("model.safetensors", "model_1.safetensors", "model_1.w"),
        ("model.safetensors", "2_Dense/model.safetensors", "2_Dense.w"),
        ("model.safetensors", "pytorch_model.bin", "pytorch_model.w"),
        ("model.safetensors", "model.fp16.safetensors", "model_fp16.w"),
        ("model.safetensors", "custom_checkpoint_0.pkl", "custom_checkpoint_0.w"),
        ("model.safetensors", "training_state.pt", "training_state.w"),
        ("model.safetensors", "generator.pt", "generator.w"),
        ("model.safetensors", "best/model.safetensors", "best.w"),
        ("model.safetensors", "a/b/c/weights", "a.w"),
        ("model.safetensors", "optimizer.pt", "optimizer.w"),
        ("model.safetensors", "pytorch_model_1.bin", "model_1.w"),
        ("weights.pt", "ema.pt", "ema.w"),
        ("model.pt", "head.pt", "head.w"),
        ("model/model.safetensors", "ema/model.safetensors", "ema.w"),
        ("adapter_model.safetensors", "second/adapter_model.safetensors", "second.w"),
    ],
)
def test_a_further_model_is_compared_under_its_prefix(tmp_path, main, further, key):
    for side, factor in ("a", 1), ("b", 2):
        put(tmp_path / side / main)
        put(tmp_path / side / further, W * factor)
    assert shardcheck("diff", tmp_path / "a", tmp_path / "a").report["tensors"] == 2
    assert shardcheck("diff", tmp_path / "a", tmp_path / "b").only_finding()["keys"] == [key]
    alone = tmp_path / "b" / main
    assert shardcheck("diff", alone, tmp_path / "b").only_finding()["keys"] == [key]
    prefix = key.split(".")[0]
    assert shardcheck("diff", alone, tmp_path / "b", "--exclude", f"{prefix}.*").code == 0
    assert shardcheck("diff", tmp_path / "b" / further, f"{tmp_path}/b::{prefix}").code == 0
    assert shardcheck("consolidate", tmp_path / "b", tmp_path / "out.safetensors").code == 0
    assert list(read_safetensors(tmp_path / "out.safetensors")) == ["w", key]


def test_a_copy_in_another_format_is_not_missed_on_the_other_side(tmp_path):
    main = put(tmp_path / "a/model.safetensors")
    put(tmp_path / "a/pytorch_model.bin")
    put(tmp_path / "a/model.fp16.safetensors", W.astype(np.float16))
    (tmp_path / "a/tf_model.h5").write_bytes(b"\x89HDF")
    outcome = shardcheck("diff", main, tmp_path / "a")
    assert (outcome.code, len(outcome.report["left_out"])) == (0, 2)
    assert "tf_model.h5" in outcome.stdout
    (tmp_path / "a/pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert shardcheck("diff", main, tmp_path / "a").code == 0


@pytest.mark.parametrize(
    "state, names",
    [
        ("rng_state.pth", ["rng_state_rank0.pt", "rng_state_rank1.pt"]),
        ("rng_state.pth", ["model_rng.pt"]),
        ("training_args.bin", ["model_args.pt"]),
        ("optimizer.pt", ["model_adam.pt", "optimizer_0/state.pt"]),
    ],
)
def test_a_trainers_state_is_never_taken_for_the_weights(tmp_path, state, names):
    for side, factor in ("a", 1), ("b", 2):
        weights = put(tmp_path / side / "weights.pt", W * factor)
        for name in names:
            (tmp_path / side / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(TRAINER / state, tmp_path / side / name)
    assert shardcheck("diff", tmp_path / "a", tmp_path / "b").only_finding()["keys"] == ["w"]
    weights.rename(weights.with_suffix(".onnx")).write_text("unread")
    shardcheck("diff", tmp_path / "b", tmp_path / "b").refuses("weights.onnx", "no weights in")


def test_no_tensor_compared_is_no_pass(tmp_path):
    empty = put(tmp_path / "empty", np.zeros(0, np.float32))
    for path in TRAINER / "training_args.bin", empty:
        outcome = shardcheck("diff", path, path)
        assert (outcome.code, outcome.report["verdict"]) == (3, "unchecked")


@pytest.mark.parametrize(
    "names",
    [
        ["generator.pt", "discriminator.pt"],
        ["model_100.pt", "model_200.pt"],
        ["model_stats.pt", "checkpoint_100.pt"],
        ["best/model.safetensors", "last/model.safetensors"],
        ["seed1/model.safetensors", "seed2/model.safetensors"],
    ],
)
def test_an_ambiguous_folder_is_refused_with_what_to_give(tmp_path, names):
    for name in names:
        put(tmp_path / name)
    choices = [name.split("/")[0] for name in names]
    shardcheck("diff", tmp_path, tmp_path).refuses(*choices, "give the one that you mean")


def test_a_single_file_beside_an_index_is_ambiguous(tmp_path):
    folder = shutil.copytree(SAMPLES / "hf-safetensors-index/model", tmp_path / "model")
    put(folder / "model.safetensors")
    shardcheck("diff", folder, folder).refuses(
        "'model.safetensors', 'model.safetensors.index.json'"
    )


def test_a_further_model_that_is_damaged_is_refused(tmp_path):
    put(tmp_path / "model.safetensors")
    head = put(tmp_path / "head/model.safetensors")
    head.write_bytes(head.read_bytes()[:-1])
    shardcheck("diff", tmp_path, tmp_path).refuses(head, "cut short", "--exclude 'head.*'")
    assert shardcheck("diff", tmp_path, tmp_path, "--exclude", "head.*").code == 0


def test_a_copy_is_held_to_the_model_in_full(tmp_path):
    weights = np.arange(100_000, dtype=np.float32)
    main = put(tmp_path / "model.safetensors", weights)
    write_arrays(tmp_path / "pytorch_model.bin", {"w": weights, "v": weights[:9], "u": weights[:9]})
    assert shardcheck("diff", main, tmp_path).code == 1
    weights[-1] = 0
    put(tmp_path / "pytorch_model.bin", weights)
    assert shardcheck("diff", main, tmp_path).only_finding()["keys"] == ["pytorch_model.w"]


@pytest.mark.parametrize("name", ["original/consolidated.00.pth", "consolidated.safetensors"])
def test_a_publishers_own_form_is_compared_where_both_sides_have_it(tmp_path, name):
    for side, factor in ("a", 2), ("b", 3):
        main = put(tmp_path / side / "model.safetensors")
        put(tmp_path / side / name, W * factor)
    assert shardcheck("diff", main, tmp_path / "a").code == 0
    assert shardcheck("diff", tmp_path / "a", tmp_path / "b").code == 1


def test_an_engines_state_of_the_same_step_is_compared(tmp_path):
    for side, sample in ("a", "deepspeed-zero1-w2"), ("b", "deepspeed-zero3-w2"):
        folder = shutil.copytree(SAMPLES / sample / "ckpt", tmp_path / side)
        adapter = put(folder / "adapter_model.safetensors")
    assert shardcheck("diff", adapter, folder).code == 0
    assert shardcheck("diff", tmp_path / "a", folder).code == 1
    next(folder.glob("*/*optim_states.pt")).write_text("")
    assert shardcheck("inspect", folder).only_finding()["keys"] == ["global_step2"]
    assert shardcheck("diff", tmp_path / "a", folder).code == 3


@pytest.mark.parametrize("name", ["head.pkl", "value_head/flax_model.msgpack"])
def test_weights_in_another_format_agree_only_if_their_bytes_do(tmp_path, name):
    for side in "a", "b":
        put(tmp_path / side / "model.safetensors")
        put(tmp_path / side / name).write_text(f"weights of {side}")
    assert shardcheck("diff", tmp_path / "a", tmp_path / "a").code == 0
    outcome = shardcheck("diff", tmp_path / "a", tmp_path / "b")
    assert (outcome.code, outcome.report["left_out"][0]["key"]) == (3, name)
    assert shardcheck("diff", tmp_path / "a", tmp_path / "b", "--exclude", name).code == 0


def test_an_evaluations_arrays_are_no_weights(tmp_path):
    main = put(tmp_path / "model.safetensors")
    np.save(tmp_path / "eval_predictions.npy", W)
    np.save(tmp_path / "classes.npy", np.array(["cat", "dog"]))
    assert shardcheck("diff", main, tmp_path).code == 0


def test_a_hub_caches_folder(tmp_path):
    cache = tmp_path / "models--org--name"
    for commit, factor in ("aa", 1), ("bb", 2):
        blob = put(cache / f"blobs/{commit}0", W * factor)
        (cache / "snapshots" / commit).mkdir(parents=True)
        (cache / f"snapshots/{commit}/model.safetensors").symlink_to(f"../../blobs/{blob.name}")
        if commit == "aa":
            assert shardcheck("diff", blob, cache).code == 0
    shardcheck("diff", blob, cache).refuses("snapshots/aa", "snapshots/bb")
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text("bb")
    (cache / "snapshots/bb/config.json").write_text("{}")
    assert shardcheck("diff", blob, cache).code == 0
    assert shardcheck("consolidate", cache, tmp_path / "out").report["copied"] == ["config.json"]
    blob.unlink()
    shardcheck("inspect", cache).refuses("model.safetensors", "missing")


def test_torchtunes_epochs_share_a_folder(tmp_path):
    folder = shutil.copytree(SAMPLES / "torchtune/out", tmp_path / "out")
    for path in list(folder.glob("hf_model_*_0.pt")):
        shutil.copyfile(path, folder / path.name.replace("_0.pt", "_1.pt"))
    expected = SAMPLES / "torchtune/expected.safetensors"
    shardcheck("diff", expected, folder).refuses(f"'{folder}/hf_model_*_1.pt'")
    assert shardcheck("diff", expected, folder / "hf_model_*_1.pt").code == 0


def test_llamas_ranks_are_compared_one_by_one(tmp_path):
    for side, factor in ("a", 1), ("b", 2):
        put(tmp_path / side / "consolidated.00.pth")
        last = put(tmp_path / side / "consolidated.01.pth", W * factor)
    outcome = shardcheck("diff", tmp_path / "a", tmp_path / "b")
    assert outcome.only_finding()["keys"] == ["consolidated.01.w"]
    assert "do not say how tensors are cut" in outcome.stdout
    shardcheck("consolidate", tmp_path / "b", tmp_path / "out.pt").refuses("cannot be joined")
    last.rename(last.with_name("consolidated.02.pth"))
    shardcheck("inspect", tmp_path / "b").refuses("consolidated.01.pth", "missing")
    last.with_name("consolidated.02.pth").unlink()
    assert shardcheck("diff", tmp_path / "a/consolidated.00.pth", tmp_path / "b").code == 0


def test_a_folder_of_arrays_is_keyed_by_their_names(tmp_path):
    (tmp_path / "arrays").mkdir()
    for name in "w", "b":
        np.save(tmp_path / "arrays" / name, W)
    expected = write_arrays(tmp_path / "expected", {"w": W, "b": W})
    assert shardcheck("diff", expected, tmp_path / "arrays").code == 0
