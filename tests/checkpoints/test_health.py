"""Checkpoints that are damaged or ambiguous as a whole: what `inspect` finds, and all refuse."""

import json
import os
import resource
import shutil
import struct

import numpy as np
import pytest
from checking import SAMPLES, read_safetensors, shardcheck, write_arrays


@pytest.fixture
def copy(tmp_path):
    return lambda name, to="ckpt": shutil.copytree(SAMPLES / name, tmp_path / to)


def edit(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


def test_inspect_gives_format_writer_world_layout_and_ties():
    report = shardcheck("inspect", SAMPLES / "deepspeed-zero2-w3/ckpt").report
    assert (report["checkpoint"]["format"], report["checkpoint"]["world"]) == ("deepspeed-zero2", 3)
    assert report["checkpoint"]["writer"].startswith("DeepSpeed 0.")
    entries = {entry["key"]: entry for entry in report["entries"]}
    assert entries["head.weight"]["tied_to"] == "embed.weight"
    assert entries["deepspeed.global_steps"]["value"] == "2"
    text = shardcheck("inspect", SAMPLES / "ranks-dtensor/ckpt").stdout
    assert "4 shards along dimensions 0-1; a DTensor [Shard(0), Shard(1)] on mesh [2, 2]" in text
    assert "2 shards along dimension 0, 2 replicas" in text


def test_nan_is_a_finding_and_inf_is_counted(tmp_path):
    arrays = {"w": np.array([[1, 2], [np.nan, np.nan]], np.float16), "mask": np.array([-np.inf])}
    outcome = shardcheck("inspect", write_arrays(tmp_path / "f", arrays))
    assert "2 of 4 values are NaN; the first is at [1, 0]" in outcome.only_finding()["message"]
    assert [entry["inf"] for entry in outcome.report["entries"]] == [0, 1]
    assert shardcheck("inspect", tmp_path / "f", "--quick").code == 0


def test_a_replica_that_differs(copy, tmp_path):
    folder = copy("ranks-dtensor/ckpt")
    edit(folder / "model_world_size_4_rank_2.pt", struct.pack("2f", 1, 1), struct.pack("2f", 1, 5))
    expected, out = SAMPLES / "ranks-dtensor/expected.safetensors", tmp_path / "out.safetensors"
    for command in (["inspect", folder], ["diff", expected, folder], ["consolidate", folder, out]):
        finding = shardcheck(*command).only_finding()
        assert (finding["keys"], finding["ranks"]) == (["seen"], [2])
        assert "replicas differ" in finding["message"]
    assert shardcheck("diff", folder, expected).code == 1
    assert shardcheck("diff", folder, folder).code == 0
    assert not out.exists()
    assert shardcheck("consolidate", folder, out, "--first-replica").code == 0
    assert read_safetensors(out) == read_safetensors(expected)


def test_shards_that_overlap(copy):
    metadata = copy("dcp/ckpt") / ".metadata"
    # The lower left tile starts at (3, 0), in the list of chunks and in the map of files.
    metadata.write_bytes(metadata.read_bytes().replace(b"K\x03K\x00\x86", b"K\x02K\x00\x86"))
    assert "overlap at [2, 0]" in shardcheck("inspect", metadata.parent).only_finding()["message"]
    shardcheck("diff", metadata.parent, metadata.parent).refuses("tiles", "overlap")


def test_shards_that_leave_a_hole(copy, tmp_path):
    folder = copy("dcp/ckpt")
    edit(folder / ".metadata", b"K\x05K\x03\x86", b"K\x06K\x03\x86")
    finding = shardcheck("inspect", folder).only_finding()
    assert (finding["kind"], finding["message"]) == ("layout", "its shards leave a hole at [5, 0]")
    shardcheck("consolidate", folder, tmp_path / "out.pt").refuses("hole")


@pytest.mark.parametrize(
    "name, source, target",
    [
        ("dcp", "dcp/ckpt/__2_0.distcp", "__1_0.distcp"),
        ("dcp", "dcp-zstd/ckpt/__1_0.distcp", "__1_0.distcp"),
        ("ranks-dtensor", "ranks-dtensor/ckpt/*rank_0.pt", "model_world_size_4_rank_1.pt"),
        ("ranks-dtensor", "ranks-dtensor/ckpt/*rank_0.pt", "model_world_size_2_rank_0.pt"),
        ("ranks-dtensor", "save-zip/model.pt", "model_world_size_4_rank_1.pt"),
        ("xla-rows-w2", "xla-flat-w2/ckpt/*1-of-*", "checkpoint_rank-00000001-of-00000002.pth"),
        ("xla-rows-w2", "xla-rows-w2/ckpt/*0-of-*", "checkpoint_rank-00000001-of-00000002.pth"),
        (
            "deepspeed-zero1-w2",
            "deepspeed-zero3-w2/ckpt/*/*rank_1*optim*",
            "global_step2/zero_pp_rank_1_mp_rank_00_optim_states.pt",
        ),
    ],
)
def test_files_from_two_saves(copy, name, source, target):
    folder = copy(f"{name}/ckpt")
    shutil.copyfile(next(SAMPLES.glob(source)), folder / target)
    # A series of files is named by a pattern.
    named = os.path.basename(target).replace("size_2_rank_0", "size_2_rank_*")
    shardcheck("diff", folder, folder).refuses(named, "save")


def test_ranks_at_different_steps(copy):
    path = copy("ranks-dtensor/ckpt") / "model_world_size_4_rank_3.pt"
    content = path.read_bytes()
    at = content.index(b"K\x03", content.index(b"\x04\x00\x00\x00step"))
    path.write_bytes(content[:at] + b"K\x04" + content[at + 2 :])
    shardcheck("inspect", path.parent).refuses(path.name, "'step' is 4", "two different saves")


def test_optimizers_at_different_steps(copy):
    path = copy("xla-w3/ckpt") / "checkpoint_rank-00000001-of-00000003.pth"
    path.write_bytes(path.read_bytes().replace(struct.pack("f", 1), struct.pack("f", 2)))
    shardcheck("inspect", path.parent).refuses(path.name, "step' is 2", "two different saves")


def test_a_folder_of_several_steps(copy, tmp_path):
    copy("dcp/ckpt", "run/step-1")
    assert "only subfolder" in shardcheck("inspect", tmp_path / "run").stdout
    copy("dcp/ckpt", "run/step-2")
    run = tmp_path / "run"
    shardcheck("diff", run, run).refuses("several steps", "step-1", f"such as {run}/step-2")
    shutil.rmtree(run)
    for step in (1, 2):
        shutil.copyfile(SAMPLES / "save-zip/model.pt", tmp_path / f"step-{step}.pt")
    shardcheck("diff", tmp_path, tmp_path).refuses("several steps", "step-1.pt", "step-2.pt")


def test_one_ranks_file_is_not_a_checkpoint():
    for pattern in ("dcp/*/__0*", "dcp-safetensors/*/shard*1-m*", "ranks-*/*/*0.pt", "xla-w3/*/*"):
        for path in SAMPLES.glob(pattern):
            shardcheck("diff", path, path).refuses(path.name, "give its folder")
    assert shardcheck("inspect", SAMPLES / "ranks-dtensor/ckpt/model").code == 0


def test_a_path_that_leaves_the_folder(copy, tmp_path):
    folder = copy("dcp/ckpt")
    shutil.copyfile(folder / "__1_0.distcp", tmp_path / "_0.distcp")
    edit(folder / ".metadata", b"__1_0.distcp", b"../_0.distcp")
    shardcheck("inspect", folder).refuses(".metadata", "outside")
    index = copy("hf-bin-index/model", "model") / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {"w": str(SAMPLES / "dcp/expected.safetensors")}}))
    shardcheck("inspect", index.parent).refuses(index.name, "outside")
    (copy("deepspeed-zero1-w2/ckpt", "zero") / "latest").write_text("../ckpt")
    shardcheck("inspect", tmp_path / "zero").refuses("latest", "outside")


def test_paths_that_are_no_checkpoint(tmp_path):
    shardcheck("inspect", tmp_path).refuses("holds no checkpoint")
    shardcheck("inspect", tmp_path / "none").refuses("none", "missing")
    os.mkfifo(tmp_path / "pipe")
    shardcheck("inspect", tmp_path / "pipe").refuses("not a regular file")
    shardcheck("inspect", __file__).refuses("no checkpoint")
    shardcheck("inspect", f"{SAMPLES}/lightning/last.ckpt::model").refuses("'state_dict'")


def test_more_files_than_descriptors(tmp_path):
    for part in range(1, 101):
        write_arrays(tmp_path / f"m-{part}-of-100.safetensors", {f"w{part}": np.ones(2)})
    outcome = shardcheck(
        "diff",
        tmp_path,
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150)),
    )
    assert (outcome.code, outcome.report["tensors"]) == (0, 100)


@pytest.mark.parametrize("loose", ["scheduler.pt", "rng_rank0.pt"])
@pytest.mark.parametrize("inside", ["step-1", "step-1/actor/model"])
def test_a_loose_file_does_not_hide_subfolders(copy, tmp_path, loose, inside):
    copy("dcp/ckpt", inside)
    shutil.copyfile(SAMPLES / "save-zip/model.pt", tmp_path / loose)
    shardcheck("diff", tmp_path, tmp_path).refuses("'step-1'", loose)


@pytest.mark.parametrize(
    "name", ["hf-safetensors-index/model", "ranks-dtensor/ckpt", "deepspeed-zero1-w2/ckpt"]
)
def test_subfolders_beside_a_model_are_named(copy, name):
    folder = copy(name)
    copy("dcp/ckpt", "ckpt/checkpoint-5")
    copy("dcp/ckpt", "ckpt/checkpoints/checkpoint_0")
    (folder / "logs").mkdir()
    outcome = shardcheck("diff", folder, folder)
    assert outcome.code == 0
    assert (
        "other steps, not read: 'checkpoint-5', 'checkpoints'" in outcome.report["actual"]["notes"]
    )


def test_a_dcp_without_collectives_that_lost_its_last_rank(copy):
    folder = copy("dcp-uncoordinated/ckpt")
    for path in folder.glob("__3*"):
        path.unlink()
    shardcheck("inspect", folder).refuses("__3.metadata", "__3_0.distcp", "missing")
