"""Real regressions and fixes, placed between real releases that the bisect installs."""

import subprocess

import pytest
from driving import ROOT

pytestmark = pytest.mark.versions

FSDP1_OVER_CHECKPOINT = """
    from shardcheck import recipes

    def shard(model, ctx):
        model[0] = recipes.checkpoint(model[0], ctx)
        return recipes.fsdp1(model, ctx)

    subject = sc.subject(lambda: nn.Sequential(nn.Linear(2, 2)), shard=shard, load="full")
"""
PRIVATE_CONSTRUCTOR = """
    def load(model, state, ctx):
        held, full = model.weight, state["weight"]
        weight = DTensor(
            local_tensor=own_rows(full, ctx.rank, ctx.world).clone(),
            device_mesh=held.device_mesh, placements=held.placements, shape=full.shape,
            dtype=full.dtype, requires_grad=False, stride=full.stride(),
        )
        model.load_state_dict({"weight": weight})

    subject = sc.subject(table, params=dict(rows=4, width=2), load=load)
"""
TILES = """
    from torchtune.models.clip._position_embeddings import TilePositionalEmbedding

    @sc.subject(
        params=dict(tiles=sc.changing(sc.ints(2, 4)), width=sc.ints(2, 4)),
        dtype="float32", init="meta", load=load_by_assignment,
    )
    def subject(tiles, width):
        return TilePositionalEmbedding(tiles, width)
"""


def bisect(driver, text, check, *options):
    file = driver.write("subject.py", text)
    result = driver.run("run", file, "--world", 2, "--cases", 6, "--known", "none", *check)
    case = result.report["findings"][0]["replay"]
    result = driver.run("bisect", case, "--cache", ROOT / ".venv-releases", *options)
    (change,) = result.report["changes"]
    assert "/compare/" in change["compare"]
    return change["from"], change["to"], change["becomes"]


def test_fsdp1_over_a_checkpointed_child_breaks(driver):
    versions = ["--versions", "2.3.1,2.4.1,2.5.1"]
    change = bisect(driver, FSDP1_OVER_CHECKPOINT, ["--property", "load"], *versions)
    assert change == ("2.4.1", "2.5.1", "disagree")


def test_dtensors_constructor_breaks(driver):
    versions = ["--versions", "2.3.1,2.4.1,2.5.1"]
    change = bisect(driver, PRIVATE_CONSTRUCTOR, ["--property", "load"], *versions)
    assert change == ("2.3.1", "2.4.1", "disagree")


def test_torchtunes_contiguity_is_fixed(driver):
    companions = ["torch==2.5.1", "torchvision==0.20.1", "torchao==0.7.0"]
    subprocess.run(
        [ROOT / "ci/venv", ".venv-torchtune0.4", "torchtune==0.4.0", *companions], check=True
    )
    check = ["--property", "resize", "--python", ROOT / ".venv-torchtune0.4/bin/python"]
    options = ["--package", "torchtune", "--versions", "0.4.0,0.5.0"]
    change = bisect(driver, TILES, check, *options, *(f"--with={name}" for name in companions))
    assert change == ("0.4.0", "0.5.0", "agree")


def torchtune(release, torchao):
    folder = f".venv-torchtune{release[:3]}"
    packages = [
        f"torchtune=={release}",
        "torch==2.5.1",
        "torchvision==0.20.1",
        f"torchao=={torchao}",
    ]
    subprocess.run([ROOT / "ci/venv", folder, *packages], check=True)
    return ["--python", ROOT / folder / "bin/python"]


@pytest.mark.parametrize("release", [("0.3.1", "0.5.0"), ("0.4.0", "0.7.0")], ids=lambda r: r[0])
def test_the_clip_suite_finds_the_strided_embedding(driver, release):
    target = f"{ROOT}/suites/torchtune_clip.py::tile_embedding"
    result = driver.run("run", target, "--property", "resize", "--cases", 15, *torchtune(*release))
    assert any("contiguous" in finding["message"] for finding in result.report["findings"]), result


def test_the_clip_suite_finds_the_loader_that_fails_on_buffers(driver):
    target = f"{ROOT}/suites/torchtune_clip.py::tile_embedding_with_buffers"
    options = ["--property", "load", "--cases", 3, *torchtune("0.4.0", "0.7.0")]
    result = driver.run("run", target, *options)
    assert "device_mesh" in result.report["findings"][0]["message"], result


def test_the_tiles_suite_finds_the_old_collators_scrambled_mask(driver):
    options = ["--cases", 12, *torchtune("0.3.1", "0.5.0")]
    result = driver.run("run", ROOT / "suites/torchtune_tiles.py", *options)
    assert result.findings("one_image") == [], result
    assert "values" in [finding["kind"] for finding in result.findings("several_images")], result
