"""A short hunt in the installed torch. benchmarks/hunts.py measures what long ones find."""

import pytest
from driving import assert_refused

SHORT = ["hunt", "--seed", 1, "--cases", 10, "--world", "1,2", "--property", "load,refusal"]


@pytest.fixture(scope="module")
def unlisted(module_driver):
    return module_driver.run(*SHORT, "--known", "none")


def test_it_finds_shrinks_and_describes_pytorchs_faults(unlisted):
    assert unlisted.code == 1, unlisted
    for finding in unlisted.report["findings"]:
        assert finding["fault"] == "pytorch"
        assert f"property={finding['property']}" in finding["case"]["features"]
        assert finding["case"]["params"]["depth"] == 1


def test_both_lanes_are_in_the_report(unlisted):
    compared = {
        check["property"]: check["cases"]["compared"] for check in unlisted.report["checks"]
    }
    assert compared == {"load": 10, "refusal": 10}
    covered = {word for pair in unlisted.report["coverage"]["pairs"] for word in pair[:2]}
    assert {"property=load", "property=refusal", "world=2"} <= covered


def test_a_finding_replays_and_has_a_repro_script(unlisted, module_driver):
    finding = unlisted.report["findings"][0]
    assert module_driver.repro(finding).returncode == 1
    assert module_driver.run("replay", finding["replay"], "--known", "none").code == 1


def test_the_known_list_mutes_and_does_not_guide(unlisted, driver):
    listed = driver.run(*SHORT)
    assert listed.code == 0 and listed.report["known"], listed
    assert listed.report["coverage"] == unlisted.report["coverage"]


def test_fake_ranks_are_refused(driver):
    assert_refused(driver.run("hunt", "--ranks", "fake"), "fake ranks")
