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
    other = "model-ema-00001-of-00001.safetensors"
    (out / other).write_text("kept")
    assert other in shardcheck("consolidate", source, out, "--overwrite").stdout
    assert sorted(os.listdir(out)) == ["config.json", other, "model.safetensors", "notes"]
    assert (out / "notes/mine.txt").read_text() == "kept"


def mode_of(path):
    return path.stat().st_mode & 0o777


def test_copies_a_models_own_files_and_the_code_that_it_names(tmp_path):
    source, out = shutil.copytree(SOURCE, tmp_path / "model"), tmp_path / "out"
    own = {
        "config.json": '{"limit": Infinity, "text": {"auto_map": {}}, '
        '"auto_map": {"AutoModel": "modeling_x.X", '
        '"AutoConfig": "org/repo--far.Far", "AutoModelForX": "absent.X"}}',
        "tokenizer_config.json": '{"auto_map": {"AutoTokenizer": ["tokens_x.Slow", null]}}',
        "tokenizer.json": "{}",
        "additional_chat_templates/tools.jinja": "",
        "modeling_x.py": "import far\nfrom .layers import Block  # not notes\nfrom . import ops\n",
        "layers.py": "from .modeling_x import X\n",
        "ops.py": "from . import (\n    first,  # one\n    sub,\n)\nnotes = 1\n",
        "first.py": "from .deep.inner import x\n",
        "deep/__init__.py": "",
        "deep/inner.py": "from ..second import x\nfrom ...outside import y\n",
        "second.py": "",
        "tokens_x.py": "",
    }
    others = ["hf_token", ".token", "tokenized.arrow", "wandb_config.json", "far.py", "notes.py"]
    for name, text in {**own, **dict.fromkeys(others, "private")}.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    outcome = shardcheck("consolidate", source, out)
    copied = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    assert copied.pop("model.safetensors")
    assert {name: path.read_text() for name, path in copied.items()} == own
    assert outcome.report["copied"] == sorted(own)
    assert all(name in outcome.stdout for name in [*own, "absent.py"])


def test_widens_no_mode(tmp_path):
    source, out = shutil.copytree(SOURCE, tmp_path / "model"), tmp_path / "out"
    for name, mode in {"config.json": 0o644, "tokenizer.json": 0o600}.items():
        (source / name).write_text("{}")
        (source / name).chmod(mode)
    next(source.glob("*.safetensors")).chmod(0o640)
    for path in [*source.glob("*.index.json"), *list(source.glob("*.safetensors"))[1:]]:
        path.chmod(0o644)
    source.chmod(0o750)
    assert shardcheck("consolidate", source, out, umask=0o022).code == 0
    modes = {path.name: mode_of(path) for path in [out, *out.iterdir()]}
    assert modes == {
        "out": 0o750,
        "config.json": 0o644,
        "tokenizer.json": 0o600,
        "model.safetensors": 0o640,
    }
    for path, mode in (out, 0o700), (out / "config.json", 0o600):
        path.chmod(mode)
    assert shardcheck("consolidate", source, out, "--overwrite", umask=0o022).code == 0
    assert (mode_of(out), mode_of(out / "config.json")) == (0o700, 0o600)


def test_writes_into_the_folder_that_exists(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    assert shardcheck("consolidate", SOURCE, ".", cwd=tmp_path).code == 0
    shutil.copytree(SAMPLES / "dcp/ckpt", tmp_path / "step-1")
    assert shardcheck("consolidate", "step-1", ".", "--overwrite", cwd=tmp_path).code == 0
    assert tmp_path.stat().st_ino == inode
    assert sorted(os.listdir(tmp_path)) == ["lost+found", "model.safetensors", "step-1"]
    assert shardcheck("diff", tmp_path / "model.safetensors", tmp_path / "step-1").code == 0


def test_writes_into_a_mount_point(tmp_path):
    script = 'mount -t tmpfs none "$1" && "$0" consolidate "$2" "$1" && "$0" diff "$2" "$1"'
    alone = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*alone, "true"]).returncode != 0:
        pytest.skip("this user cannot have mounts of its own")
    done = subprocess.run([*alone, "sh", "-c", script, SHARDCHECK, tmp_path, SOURCE])
    assert done.returncode == 0


def test_a_failure_to_publish_leaves_the_folder_as_it_was(tmp_path):
    source, out = shutil.copytree(SOURCE, tmp_path / "model"), tmp_path / "out"
    (source / "config.json").write_text("{}")
    assert shardcheck("consolidate", source, out).code == 0
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates/tools.jinja").write_text("")
    (out / "additional_chat_templates").write_text("a file, where a folder must go")
    before = contents(out)
    shardcheck("consolidate", source, out, "--overwrite").refuses("tools.jinja")
    assert contents(out) == before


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
