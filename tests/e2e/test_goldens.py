"""Recording, checking and replaying, as a subject is edited."""

import json
import shutil

import pytest
import safetensors.numpy
from driving import assert_refused

SUBJECT = """
    from resize_faults import Positions, resharded

    def stretch(weight, rows):
        return torch.nn.functional.interpolate(
            weight.T[None], rows, mode="linear", align_corners={corners}
        )[0].T.contiguous()

    @sc.subject(params=dict(rows=sc.changing(sc.ints(2, 5))), dtype="float32")
    def positions(rows):
        return Positions(rows, 2, resharded(stretch))
"""
GOLDEN = ["model.py", "--dir", "golden", "--property", "resize"]


@pytest.fixture(scope="module")
def recording(module_driver):
    module_driver.write("model.py", SUBJECT.format(corners=True))
    result = module_driver.run("golden", "record", *GOLDEN, "--cases", "3")
    assert result.code == 0, result
    return module_driver.folder / "golden"


@pytest.fixture
def folder(recording, driver):
    driver.write("model.py", SUBJECT.format(corners=True))
    return shutil.copytree(recording, driver.folder / "golden") / "positions"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_goldens_are_standard_safetensors(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], len(manifest["goldens"])) == (1, 3)
    for golden in manifest["goldens"]:
        tensors = safetensors.numpy.load_file(folder / golden["file"])
        assert len(tensors["expected/weight"]) == golden["case"]["params"]["rows"]
        assert len(tensors["source/weight"]) == golden["case"]["saved_params"]["rows"]


def test_drift_on_both_sides_fails_until_it_is_undone(driver, folder):
    before = contents(folder)
    driver.write("model.py", SUBJECT.format(corners=False))
    drifted = driver.run("golden", "check", *GOLDEN)
    finding = drifted.finding("positions")
    assert (drifted.code, finding["kind"], finding["step"]) == (1, "values", "single device")
    assert driver.run("replay", finding["replay"], "--git-bisect").code == 1
    assert driver.repro(finding).returncode == 1

    driver.write("model.py", SUBJECT.format(corners=True))
    assert driver.run("replay", finding["replay"], "--git-bisect").code == 0
    restored = driver.run("golden", "check", *GOLDEN)
    assert restored.code == 0, restored
    assert restored.report["cases"]["by_world"] == {"1": 3, "2": 3, "3": 3, "4": 3}
    assert contents(folder) == before

    driver.write("model.py", "import not_installed")
    assert driver.run("replay", finding["replay"], "--git-bisect").code == 125


def test_goldens_are_not_rewritten_unasked(driver, folder):
    before = contents(folder)
    assert_refused(driver.run("golden", "record", *GOLDEN, "--seed", "1"), "--overwrite")
    assert contents(folder) == before


def test_damaged_golden(driver, folder):
    victim = next(folder.glob("*.safetensors"))
    victim.write_bytes(victim.read_bytes()[:-1])
    assert_refused(driver.run("golden", "check", *GOLDEN), victim.name, "damaged")


def test_missing_goldens_name_the_command_that_records_them(driver, folder):
    shutil.rmtree(folder)
    assert_refused(driver.run("golden", "check", *GOLDEN), "shardcheck golden record model.py")
