"""Per-rank DTensors as each torch release saves them, held to its own full_tensor()."""

import shutil

import pytest
from checking import HERE, read_safetensors, shardcheck

MESHES = HERE / "meshes"


@pytest.mark.parametrize("folder", sorted(MESHES.iterdir()), ids=lambda path: path.name)
def test_reads_and_consolidates_what_the_release_gathers(folder, tmp_path):
    expected = read_safetensors(folder / "expected.safetensors")
    outcome = shardcheck("diff", folder / "expected.safetensors", folder / "ckpt")
    assert (outcome.code, outcome.report["tensors"]) == (0, len(expected)), outcome.stdout
    assert shardcheck("consolidate", folder / "ckpt", tmp_path / "out.safetensors").code == 0
    assert read_safetensors(tmp_path / "out.safetensors") == expected


@pytest.mark.parametrize("name", ["rank_{rank}/model.pt", "model_dp{dp}_tp{tp}.pt"])
def test_ranks_may_name_their_files_in_other_ways(tmp_path, name):
    sample = MESHES / "torch-2.10"
    for rank, source in enumerate(sorted((sample / "ckpt").iterdir())):
        path = tmp_path / name.format(rank=rank, dp=rank // 2, tp=rank % 2)
        path.parent.mkdir(exist_ok=True)
        shutil.copyfile(source, path)
    assert shardcheck("diff", sample / "expected.safetensors", tmp_path).code == 0
    path.unlink()
    shardcheck("inspect", tmp_path).refuses("missing")


def test_the_samples_reach_every_kind_of_layout():
    keys = " ".join(read_safetensors(MESHES / "torch-2.16/expected.safetensors"))
    for word in "fsdp2.", "hsdp.", "fsdp2_over_tp", "lone", "order", ".uneven", ".empty":
        assert word in keys


@pytest.mark.parametrize(
    "release, old, new, reason",
    [
        ("2.16", b"use_strided_shard_as_shard_order", b"use_strided_shard_in_another_way", "field"),
        ("2.16", b"_StridedShard", b"_TwistedShard", "placement"),
        ("2.9", b"split_factor", b"other_factor", "placement"),
    ],
)
def test_a_spec_that_is_not_understood_is_never_guessed(tmp_path, release, old, new, reason):
    sample = MESHES / f"torch-{release}"
    folder = shutil.copytree(sample / "ckpt", tmp_path / "ckpt")
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(old, new))
    outcome = shardcheck("diff", sample / "expected.safetensors", folder)
    assert outcome.code == 3
    assert all(reason in item["reason"] for item in outcome.report["left_out"])
    shardcheck("consolidate", folder, tmp_path / "out.pt").refuses(reason)


def test_a_shard_order_that_contradicts_a_strided_shard_is_refused(tmp_path):
    sample = MESHES / "torch-2.10"
    folder = shutil.copytree(sample / "ckpt", tmp_path / "ckpt")
    for path in folder.iterdir():
        # The order (1, 0) of the mesh's axes becomes (0, 1).
        path.write_bytes(path.read_bytes().replace(b"K\x00K\x01K\x00\x86", b"K\x00K\x00K\x01\x86"))
    only = ("--include", "*.fsdp2_over_tp_colwise.even")
    outcome = shardcheck("diff", sample / "expected.safetensors", folder, *only)
    assert outcome.code == 3
    assert "contradicts" in outcome.report["left_out"][0]["reason"]
