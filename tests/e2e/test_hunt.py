"""A short hunt for a bug that was put into torch. benchmarks/hunts.py measures long ones."""

import pytest
from driving import assert_refused
from planted import KNOWN_LIST, ZEROED_BIASES

SHORT = ["hunt", "--seed", 1, "--cases", 6, "--world", "1,2", "--property", "load,save"]


@pytest.fixture(scope="module")
def hunted(module_driver):
    module_driver.plant(ZEROED_BIASES)
    return module_driver.run(*SHORT, "--known", "none")


@pytest.fixture(scope="module")
def finding(hunted):
    """The installed torch may have bugs of its own beside the planted one."""
    planted = [one for one in hunted.report["findings"] if "zeros" in one["message"]]
    assert hunted.code == 1 and planted, hunted
    return planted[0]


def test_the_planted_bug_is_found_and_shrunk(finding):
    assert (finding["property"], finding["kind"], finding["step"]) == ("load", "values", "load")
    assert {key.rpartition(".")[2] for key in finding["keys"]} == {"bias"}
    assert "property=load" in finding["case"]["features"]
    assert (finding["case"]["world"], finding["case"]["params"]["depth"]) == (1, 1)


def test_what_is_blamed_on_pytorch_goes_when_only_torch_is_mended(finding, module_driver, driver):
    """The hunt runs no control, so this is what holds it to its word."""
    replay = ["replay", module_driver.folder / finding["replay"], "--known", "none"]
    assert finding["fault"] == "pytorch"
    assert module_driver.run(*replay).code == 1
    assert driver.run(*replay).code == 0


def test_the_repro_script_shows_the_bug(finding, module_driver):
    repro = module_driver.repro(finding)
    assert repro.returncode == 1 and "bias" in repro.stdout + repro.stderr, repro


def test_both_lanes_are_in_the_report(hunted):
    compared = {check["property"]: check["cases"]["compared"] for check in hunted.report["checks"]}
    assert compared == {"load": 6, "save": 6}
    covered = {word for pair in hunted.report["coverage"]["pairs"] for word in pair[:2]}
    assert {"property=load", "property=save", "world=2"} <= covered


def test_a_known_list_mutes_and_does_not_guide(hunted, driver):
    driver.plant(ZEROED_BIASES)
    (driver.folder / "known.toml").write_text(KNOWN_LIST)
    listed = driver.run(*SHORT, "--known", "known.toml")
    assert [bug["id"] for bug in listed.report["known"]] == ["zeroed-biases"], listed
    assert [one for one in listed.report["findings"] if "zeros" in one["message"]] == []
    assert listed.report["coverage"] == hunted.report["coverage"]


def test_fake_ranks_are_refused(driver):
    assert_refused(driver.run("hunt", "--ranks", "fake"), "fake ranks")
