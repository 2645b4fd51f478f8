"""The real torchtune, in the environment that ci/setup-torchtune makes."""

import pytest
from driving import ROOT, Driver, torchtune_python

CLIP = ROOT / "suites/torchtune_clip.py"


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path, torchtune_python())


def test_clip_embeddings_agree_with_the_committed_goldens(driver):
    names = ["tile_embedding", "tiled_token_embedding", "token_embedding"]
    targets = [f"{CLIP}::{name}" for name in names]
    result = driver.run("golden", "check", *targets, "--dir", ROOT / "golden/torchtune")
    assert result.code == 0, result
    assert set(result.report["cases"]["by_world"]) == set("1234")
    assert result.report["cases"]["split"] > 0


def test_a_cast_before_the_resize_is_found_and_explained(driver):
    target = f"{CLIP}::tile_embedding_any_dtype"
    result = driver.run("run", target, "--property", "resize", "--cases", 30)
    finding = result.finding("tile_embedding_any_dtype")
    assert (finding["kind"], finding["case"]["world"]) == ("values", 1), result
    assert "one device casts afterwards" in finding["cause"]


def test_padding_tiles_changes_nothing_until_a_sample_has_two_images(driver):
    result = driver.run("run", ROOT / "suites/torchtune_tiles.py", "--cases", 12)
    assert result.findings("one_image") == [], result
    assert result.checks("one_image")[0]["cases"]["compared"] == 12
    finding = result.findings("several_images")[0]
    assert (finding["kind"], finding["case"]["params"]["images"]) == ("values", 2), result


def test_nf4_shards_are_those_of_the_whole_weight(driver):
    options = ["--property", "quantized", "--cases", 4, "--world", 2]
    result = driver.run("run", ROOT / "suites/torchtune_qlora.py", *options)
    assert result.code == 0, result
    assert [check["cases"]["split"] for check in result.report["checks"]] == [4, 4]
