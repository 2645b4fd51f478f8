"""What is particular to Megatron, DeepSpeed, GGUF, numpy and the narrow floats."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest
from checking import SAMPLES, read_safetensors, shardcheck, write_arrays, write_safetensors

W = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(SAMPLES / name / "ckpt", tmp_path / "ckpt")


def entries_of(path):
    return {entry["key"]: entry for entry in shardcheck("inspect", path).report["entries"]}


@pytest.mark.parametrize("name", ["megatron-dist", "megatron-dist-flattened"])
def test_megatrons_common_state_has_the_same_keys_wherever_it_is_kept(name):
    assert entries_of(SAMPLES / name / "ckpt")["iteration"]["value"] == "2"


def test_megatrons_tracker_picks_the_iteration(copy):
    folder = copy("megatron-dist")
    shutil.copytree(SAMPLES / "dcp/ckpt", folder / "iter_0000004")
    tracker = folder / "latest_checkpointed_iteration.txt"
    for text, sample in (b"2\r\n", "megatron-dist"), (b"4", "dcp"):
        tracker.write_bytes(text)
        assert shardcheck("diff", SAMPLES / sample / "expected.safetensors", folder).code == 0
    tracker.write_text("6")
    shardcheck("diff", folder, folder).refuses(tracker.name, "iter_0000006", "missing")


def test_megatrons_other_backend_is_named(tmp_path):
    (tmp_path / "metadata.json").write_text(json.dumps({"sharded_backend": "zarr"}))
    shardcheck("inspect", tmp_path).refuses("metadata.json", "zarr")


def test_only_the_padding_of_megatrons_buckets_reads_as_zeros(tmp_path):
    sample, out = SAMPLES / "megatron-dist-buckets", tmp_path / "out.safetensors"
    assert shardcheck("inspect", sample / "ckpt").code == 0
    assert shardcheck("consolidate", sample / "ckpt", out).code == 0
    (masters,) = [v[2] for key, v in read_safetensors(out).items() if key.endswith("_0.param")]
    model = read_safetensors(sample / "expected.safetensors").values()
    assert np.count_nonzero(np.frombuffer(masters, np.float32)) == sum(np.prod(t[1]) for t in model)


@pytest.mark.parametrize("name", ["megatron-ranks", "megatron-ranks-pipeline"])
def test_megatrons_arguments_show_that_the_last_rank_is_gone(copy, name):
    folder = copy(name)
    assert "do not say how tensors are cut" in shardcheck("diff", folder, folder).stdout
    last = max(folder.glob("*/mp_rank_*"))
    shutil.rmtree(last)
    shardcheck("inspect", folder).refuses(last.name, "missing")


def test_zero_stage_1_keeps_its_frozen_parameters(tmp_path):
    source, out = SAMPLES / "deepspeed-zero1-w2/ckpt", tmp_path / "out.safetensors"
    assert shardcheck("consolidate", source, out).code == 0
    tensors = read_safetensors(out)
    del tensors["down.bias"]
    finding = shardcheck("diff", write_safetensors(out, tensors), source).only_finding()
    assert finding["keys"] == ["down.bias"]


def test_zeros_module_is_compared_beside_its_master_weights(copy):
    folder = copy("deepspeed-zero1-w2")
    sample = SAMPLES / "deepspeed-zero1-w2"
    values = read_safetensors(sample / "expected.safetensors")["up.weight"][2]
    (path,) = folder.glob("*/*model_states.pt")
    path.write_bytes(path.read_bytes().replace(values, bytes(len(values))))
    finding = shardcheck("diff", sample / "ckpt", folder).only_finding()
    assert finding["keys"] == ["deepspeed.module.up.weight"]


def test_one_ranks_save_says_that_it_is_no_whole_model():
    rank = SAMPLES / "megatron-ranks/ckpt/iter_0000002/mp_rank_00"
    for path in rank, rank / "model_optim_rng.pt":
        assert "only that rank's shards" in shardcheck("inspect", path).stdout
    empty = next(SAMPLES.glob("deepspeed-zero3-w2/ckpt/*/*model_states.pt"))
    shardcheck("diff", empty, empty).refuses("holds no weights")


def test_quantised_gguf_blocks_are_compared_bit_for_bit(tmp_path):
    source, changed = SAMPLES / "gguf-quantized/model.gguf", tmp_path / "changed"
    assert entries_of(source)["q4_k.weight"]["shape"] == [2, 512]
    content = source.read_bytes()
    for key, (_, _, blocks) in read_safetensors(source.with_name("blocks.safetensors")).items():
        for at in content.index(blocks), content.index(blocks) + len(blocks) - 1:
            changed.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
            assert shardcheck("diff", source, changed, "--atol", 9).only_finding()["keys"] == [key]
    for name in "out.pt", "out.safetensors":
        shardcheck("consolidate", source, tmp_path / name).refuses("Q")


def test_a_split_gguf_goes_by_its_first_file():
    sample = SAMPLES / "gguf-split"
    first = next(sample.glob("model/*-00001-of-*"))
    assert shardcheck("diff", sample / "expected.safetensors", first).code == 0


@pytest.mark.parametrize(
    "field", ["dtype", "shape", "blocksize", "nested_blocksize", "nested_offset"]
)
def test_a_quant_state_that_lacks_a_field_is_refused(tmp_path, field):
    tensors = read_safetensors(SAMPLES / "nf4-bitsandbytes/model.safetensors")
    for key, (dtype, _, content) in list(tensors.items()):
        if ".quant_state." in key:
            state = {name: value for name, value in json.loads(content).items() if name != field}
            tensors[key] = dtype, [len(json.dumps(state))], json.dumps(state).encode()
    source = write_safetensors(tmp_path / "f", tensors)
    shardcheck("inspect", source, "--dequantize").refuses(f'lacks "{field}"')


def test_gguf_that_is_not_read_says_why(tmp_path):
    content, path = (SAMPLES / "gguf-quantized/model.gguf").read_bytes(), tmp_path / "model.gguf"
    for version, cause in (b"\0\0\0\3", "big-endian"), (b"\1\0\0\0", "version 1"):
        path.write_bytes(content[:4] + version + content[8:])
        shardcheck("inspect", path).refuses(cause)
    path.write_bytes(content + bytes(64))
    shardcheck("inspect", path).refuses("after its last tensor")


@pytest.mark.parametrize(
    "dtype, shape, size", [("F4", [2, 3], 3), ("F6_E2M3", [2, 4], 6), ("F6_E3M2", [2, 6], 9)]
)
def test_floats_narrower_than_a_byte(tmp_path, dtype, shape, size):
    def write(name, shape, content):
        return write_safetensors(tmp_path / name, {"w": (dtype, shape, content)})

    source = write("a", shape, bytes(size))
    assert shardcheck("consolidate", source, tmp_path / "out.safetensors").code == 0
    assert read_safetensors(tmp_path / "out.safetensors") == read_safetensors(source)
    assert shardcheck("diff", source, write("b", shape, b"\1" + bytes(size - 1))).code == 1
    assert shardcheck("diff", source, write("b", shape[::-1], bytes(size))).code == 1
    shardcheck("inspect", write("b", [3], bytes(2))).refuses("no whole number")


@pytest.mark.parametrize("array", [W, np.asfortranarray(W), W.astype(">f4")])
def test_a_numpy_file_in_any_order(tmp_path, array):
    expected = write_arrays(tmp_path / "expected", {"layer/w": W})
    np.save(tmp_path / "w.npy", array)
    np.savez_compressed(tmp_path / "w.npz", **{"layer/w": array})
    for name in "w.npy", "w.npz":
        assert shardcheck("diff", expected, tmp_path / name).code == 0
    np.save(tmp_path / "w.npy", array + 1)
    assert shardcheck("diff", expected, tmp_path / "w.npy").code == 1


def test_numpy_files_that_hide_values_are_no_pass(tmp_path):
    path = tmp_path / "w.npy"
    np.save(path, np.array({"w": W}))
    assert shardcheck("diff", path, path).code == 3
    with path.open("wb") as file:
        np.save(file, W)
        np.save(file, W)
    shardcheck("diff", path, path).refuses("followed by other data")


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"<!DOCTYPE html><title>401</title>", "failed download"),
        (gzip.compress(b"weights"), "gzip"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (bytes(4096), "zeros"),
        (b'{"metadata": {}}', '"weight_map"'),
    ],
)
def test_a_refusal_names_the_true_cause(tmp_path, content, cause):
    (tmp_path / "model.safetensors").write_bytes(content)
    shardcheck("inspect", tmp_path / "model.safetensors").refuses(cause)


@pytest.mark.parametrize("field", ["dtype", "shape", "data_offsets"])
def test_a_missing_field_is_named(tmp_path, field):
    entry = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    del entry[field]
    header = json.dumps({"w": entry}).encode()
    (tmp_path / "f").write_bytes(struct.pack("<Q", len(header)) + header)
    outcome = shardcheck("inspect", tmp_path / "f")
    outcome.refuses(f'"{field}"')
    assert not any(other in outcome.stderr for other in entry)
