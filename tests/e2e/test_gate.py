"""Suites, their shards, and the reports that a CI system reads."""

import json
import xml.etree.ElementTree as ElementTree

import pytest
from driving import Driver, assert_refused

SUBJECTS = """
    from load_faults import floor_offset as faulty, floor_offset_twin as sound

    def shout(model, state, ctx):
        raise ValueError("<b>&\\n::error::\\x1b[2J")

    shouting = sc.subject(table, params=SIZES, load=shout)
"""
SUITE = """\
format = 1
properties = ["load"]
world = [2]
cases = 6
require = ["gloo"]
[[check]]
subjects = ["mes modèles.py"]
[[check]]
name = "future"
subjects = ["mes modèles.py::sound"]
when = ["has neighbour.load(strict)", "torch>=99"]
[[expected_failure]]
subject = "shouting"
property = "load"
kind = "raised"
reason = "not written yet"
"""


def write_suite(driver, text=SUITE):
    driver.write("mes modèles.py", SUBJECTS)
    (driver.folder / "neighbour.py").write_text("def load(strict): pass")
    (driver.folder / "suite.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    """Two runners that work at once, and share a folder."""
    driver = Driver(tmp_path_factory.mktemp("shards"))
    write_suite(driver)
    runs = [
        driver.start("run", "suite.toml", "--shard", f"{k}/2", report=f"{k}.json") for k in "12"
    ]
    return driver, [driver.finish(run, f"{k}.json") for k, run in zip("12", runs)]


def test_shards_divide_the_checks(shards):
    _, (first, second) = shards
    assert [check["subject"] for check in first.report["checks"]] == ["faulty", "shouting"]
    assert [check["subject"] for check in second.report["checks"]] == ["sound"]
    assert (first.code, second.code) == (1, 0)
    assert "'torch>=99' does not hold" in second.report["skipped"][0]


def test_merged_reports(shards):
    driver, _ = shards
    driver.environment["GITHUB_STEP_SUMMARY"] = "summary.md"
    options = ["--junit", "r.xml", "--html", "r.html", "--github"]
    merged = driver.run("merge", "1.json", "2.json", *options)
    assert (merged.code, merged.report["cases"]["compared"]) == (1, 18)
    assert [finding["subject"] for finding in merged.report["findings"]] == ["faulty"]
    assert merged.finding("faulty")["heat"]["ranks"] == [0, 0, 1]
    assert [error > 0 for error in merged.finding("faulty")["heat"]["errors"]] == [0, 0, 1]

    cases = ElementTree.parse(driver.folder / "r.xml").iter("testcase")
    outcomes = {case.get("classname"): case[0].tag for case in cases}
    assert outcomes == {
        "faulty": "failure",
        "shouting": "skipped",
        "sound": "system-out",
        "merge": "skipped",
    }
    assert "ValueError: &lt;b&gt;&amp;" in (driver.folder / "r.html").read_text()
    assert (
        "| sound | load | passed | gloo on cpu | 2 | 6 |"
        in (driver.folder / "summary.md").read_text()
    )
    assert merged.out.count("\n::error file=mes modèles.py,") == 1


def test_a_shard_that_never_reported_fails_the_merge(shards):
    merged = shards[0].run("merge", "2.json")
    assert (merged.code, merged.report["unchecked"]) == (3, ["the report of shard 1/2 is missing"])


def test_a_saved_failure_runs_first_and_lost_coverage_is_named(shards):
    driver, _ = shards
    driver.run("merge", "1.json", "2.json")
    baseline = json.loads((driver.folder / "report.json").read_text())
    baseline["checks"][0]["device"] = "cuda"
    (driver.folder / "baseline.json").write_text(json.dumps(baseline))
    options = ["--cases", 1, "--seed", 5, "--baseline", "baseline.json"]
    result = driver.run("run", "suite.toml", *options)
    assert result.finding("faulty")["drawn_case"] == baseline["findings"][0]["case"]
    assert "load of faulty has lost, since the baseline: gloo on cuda" in result.report["unchecked"]


def test_an_expected_failure_that_passes_fails_the_gate(driver):
    write_suite(driver, SUITE.replace('"shouting"', '"sound"').replace('.py"', '.py::sound"'))
    result = driver.run("run", "suite.toml")
    assert (result.code, result.report["findings"]) == (1, [])
    assert "sound passes, but suite.toml:12 expects it to fail" in result.out


def test_a_gate_that_needs_a_gpu_fails_without_one(driver):
    sound = SUITE.partition("[[expected")[0].replace('.py"', '.py::sound"')
    write_suite(driver, sound.replace('["gloo"]', '["nccl", "cuda"]'))
    driver.environment["CUDA_VISIBLE_DEVICES"] = ""
    result = driver.run("run", "suite.toml", "--junit", "r.xml")
    assert result.code == 3
    assert "nccl is required, but cases ran with gloo on cpu" in result.report["unchecked"][0]
    assert len(list(ElementTree.parse(driver.folder / "r.xml").iter("error"))) == 2


def test_a_bad_suite_is_refused_before_anything_runs(driver):
    write_suite(driver, SUITE.replace("cases", "case"))
    assert_refused(driver.run("run", "suite.toml"), "suite.toml:4", "did you mean 'cases'?")
