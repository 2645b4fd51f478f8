"""What `consolidate` leaves on the disk, above all when it fails."""

import contextlib
import json
import os
import pathlib
import resource
import shutil
import signal
import struct
import subprocess

import numpy as np
import pytest
from checking import SAMPLES, SHARDCHECK, read_safetensors, shardcheck, write_arrays

SOURCE = SAMPLES / "hf-safetensors-index/model"
OUTPUTS = ["out.safetensors", "out.pt", "out"]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", OUTPUTS)
def test_overwrites_only_when_asked(tmp_path, name):
    assert shardcheck("consolidate", SAMPLES / "dcp/ckpt", tmp_path / name).code == 0
    before = contents(tmp_path)
    shardcheck("consolidate", SOURCE, tmp_path / name).refuses("--overwrite")
    assert contents(tmp_path) == before
    assert shardcheck("consolidate", SOURCE, tmp_path / name, "--overwrite").code == 0
    assert shardcheck("diff", SOURCE, tmp_path / name).code == 0
    assert os.listdir(tmp_path) == [name]


def test_never_touches_its_input(tmp_path):
    folder = shutil.copytree(SOURCE, tmp_path / "model")
    single = shutil.copyfile(SAMPLES / "save-zip/model.pt", tmp_path / "model.pt")
    (tmp_path / "link.pt").symlink_to(single)
    before = contents(tmp_path)
    for source, out in [
        (single, single),
        (single, tmp_path / "link.pt"),
        (single, tmp_path),
        (folder, folder),
        (folder, folder / "model.safetensors"),
    ]:
        shardcheck("consolidate", source, out, "--overwrite").refuses("being read")
    assert subprocess.run([SHARDCHECK, "inspect", single, "--json", single]).returncode == 2
    assert contents(tmp_path) == before


def test_a_folder_gets_an_index_and_the_configuration_and_keeps_other_files(tmp_path):
    source, out = shutil.copytree(SOURCE, tmp_path / "model"), tmp_path / "new/out"
    (source / "config.json").write_text("{}")
    assert shardcheck("consolidate", source, out, "--max-file-bytes", 400).code == 0
    files = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(files.values())) > 1
    expected = read_safetensors(SOURCE.parent / "expected.safetensors")
    assert {key: read_safetensors(out / name)[key] for key, name in files.items()} == expected
    (out / "notes").mkdir()
    (out / "notes/mine.txt").write_text("kept")
    assert shardcheck("consolidate", source, out, "--overwrite").code == 0
    assert sorted(os.listdir(out)) == ["config.json", "model.safetensors", "notes"]
    assert (out / "notes/mine.txt").read_text() == "kept"


def test_takes_wrappers_out_of_keys(tmp_path):
    keys = ["_orig_mod.a._checkpoint_wrapped_module.w", "_orig_mod.module.w"]
    source = write_arrays(tmp_path / "in", dict.fromkeys(keys, np.ones(2)))
    shardcheck("consolidate", source, tmp_path / "a.safetensors")
    assert list(read_safetensors(tmp_path / "a.safetensors")) == ["a.w", "module.w"]
    shardcheck("consolidate", source, tmp_path / "b.safetensors", "--keep-wrappers")
    assert list(read_safetensors(tmp_path / "b.safetensors")) == keys


def test_lists_what_it_leaves_out_and_refuses_what_it_cannot_write(tmp_path):
    report = shardcheck("consolidate", SAMPLES / "dcp/ckpt", tmp_path / "a.pt").report
    assert [item["key"] for item in report["left_out"]] == ["step"]
    quantized = SAMPLES / "nf4-torchao/model.pt"
    shardcheck("consolidate", quantized, tmp_path / "b.pt").refuses("NF4Tensor", "--dequantize")


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_disk_that_fills_leaves_nothing(tmp_path, name):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    source = SAMPLES / "nf4-bitsandbytes/model.safetensors"
    shardcheck("consolidate", source, tmp_path / "new" / name, preexec_fn=limit).refuses(name)
    assert os.listdir(tmp_path) == []


def is_writing(process, folder):
    with contextlib.suppress(FileNotFoundError):
        for descriptor in pathlib.Path(f"/proc/{process.pid}/fd").iterdir():
            if os.readlink(descriptor).startswith(str(folder)):
                return True
    return False


@pytest.mark.parametrize("name, how", [("out.pt", signal.SIGKILL), ("out", signal.SIGINT)])
def test_a_kill_leaves_nothing(tmp_path, name, how):
    size = 1 << 30
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    source, folder = tmp_path / "sparse", tmp_path / "outputs"
    source.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(source, 8 + len(header) + size)
    folder.mkdir()
    process = subprocess.Popen([SHARDCHECK, "consolidate", source, folder / name])
    while not is_writing(process, folder):
        assert process.poll() is None
    process.send_signal(how)
    assert process.wait() == (3 if how == signal.SIGINT else -how)
    assert os.listdir(folder) == []


def test_says_when_the_output_is_no_whole_model(tmp_path):
    part = SOURCE / "model-00001-of-00002.safetensors"
    assert "one of 2 parts" in shardcheck("consolidate", part, tmp_path / "part.pt").stdout
    flat = write_arrays(tmp_path / "flat", {"layer._flat_param": np.ones(4)})
    assert "flat parameters" in shardcheck("consolidate", flat, tmp_path / "flat.pt").stdout
