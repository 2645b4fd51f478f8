"""What an earlier release stored, or took from its users, still means the same."""

import importlib.util
import json
import shutil

import pytest
from driving import ROOT

STORED = ROOT / "tests/stored/ba4548f"
SHARDS = ["reports/shard-1.json", "reports/shard-2.json"]


@pytest.fixture
def project(driver):
    shutil.copytree(STORED, driver.folder, dirs_exist_ok=True)
    return driver


def stored(name):
    return json.loads((STORED / name).read_text())


def essence(finding):
    """Users' lists of known bugs match parts of the message, so it is held to the letter."""
    return {field: finding[field] for field in ("kind", "step", "keys", "ranks", "message", "case")}


@pytest.mark.parametrize(("report", "version"), [("load", 1), ("refusal", 2)])
def test_a_saved_case_shows_the_same_finding(project, report, version):
    (then,) = stored(f"reports/{report}.json")["findings"]
    assert stored(then["replay"])["format"] == version
    result = project.run("replay", then["replay"], "--git-bisect")
    assert result.code == 1, result
    assert essence(result.finding(then["subject"])) == essence(then)


def test_a_suite_passes_with_its_goldens_known_bugs_and_baseline(project):
    result = project.run("run", "suite.toml", "--baseline", "reports/merged.json")
    assert result.code == 0, result
    then, now = stored("reports/merged.json"), result.report
    assert [bug["id"] for bug in now["known"]] == ["forgets-biases"]
    assert [*map(essence, now["expected"])] == [*map(essence, then["expected"])]

    def counts(report):
        return {
            (check["check"], check["property"], check.get("goldens")): check["cases"]["compared"]
            for check in report["checks"]
        }

    # The counts include each golden, and the saved case.
    assert counts(now) == counts(then)


def test_shards_merge_into_the_same_report_in_every_form(project):
    forms = {"--junit": "merged.xml", "--markdown": "merged.md", "--html": "merged.html"}
    result = project.run("merge", *SHARDS, *(f"{form}={name}" for form, name in forms.items()))
    assert result.code == 0, result
    then = stored("reports/merged.json")
    assert result.report == {**then, "shardcheck": result.report["shardcheck"]}
    for name in forms.values():
        assert (project.folder / name).read_text() == (STORED / "reports" / name).read_text()


def test_a_finding_without_a_code_still_fails_a_merge(project):
    result = project.run("merge", "reports/load.json")
    assert result.code == 1, result
    assert result.report["findings"] == stored("reports/load.json")["findings"]


def test_a_baseline_notices_what_is_no_longer_checked(project):
    result = project.run("merge", *SHARDS, "--baseline", "reports/refusal.json")
    assert result.code == 3, result
    (gap,) = result.report["unchecked"]
    assert gap == "refusal of ignores_extras has lost, since the baseline: every case"


def test_the_released_import_paths_still_lead_to_their_modules():
    from shardcheck import _moved

    for old, new in _moved.MOVED.items():
        assert importlib.util.find_spec(f"shardcheck.{old}"), old
        assert (
            (ROOT / "harness/python/shardcheck" / new.replace(".", "/"))
            .with_suffix("" if new == "_steps" else ".py")
            .exists()
        ), new
    from shardcheck import factory, hf, hf_pretrained, stacks

    assert hf_pretrained is importlib.import_module("shardcheck.hf.pretrained")
    assert all(map(callable, [factory.factory_subjects, hf.hf_subjects, stacks.torchtitan]))
