"""The same binary on an old torch. SHARDCHECK_OLD_PYTHON names one that is already installed."""

import os
import subprocess

import pytest
from driving import FIXTURES, ROOT

pytestmark = pytest.mark.versions


@pytest.fixture(scope="module")
def python():
    if "SHARDCHECK_OLD_PYTHON" in os.environ:
        return os.environ["SHARDCHECK_OLD_PYTHON"]
    subprocess.run([ROOT / "ci/venv", ".venv-torch2.4", "torch==2.4.1", "numpy"], check=True)
    return ROOT / ".venv-torch2.4/bin/python"


def test_a_correct_model_passes_under_every_recipe(driver, python):
    result = driver.run("run", ROOT / "suites/wrapper_stacks.py", "--cases", 30, "--python", python)
    assert result.code == 0, result
    assert result.report["environment"]["executable"] == str(python)
    assert result.report["cases"]["split"] > 0


def test_faults_are_found_as_on_the_newest_torch(driver, python):
    kinds = {"floor_offset": "values", "empty_shard_crashes": "crash", "skipped_collective": "hang"}
    targets = [f"{FIXTURES}/load_faults.py::{name}{end}" for name in kinds for end in ("", "_twin")]
    result = driver.run("run", *targets, "--property", "load", "--cases", 25, "--python", python)
    found = {one["subject"]: (one["kind"], one["ranks"]) for one in result.report["findings"]}
    assert found == {name: (kind, [1]) for name, kind in kinds.items()}, result
    assert driver.repro(result.finding("floor_offset"), python=python).returncode == 1


def test_a_trainer_is_checked_as_on_the_newest_torch(driver, python):
    targets = [
        f"{FIXTURES}/trainer_faults.py::{name}" for name in ("twin", "scheduler", "in_place")
    ]
    options = ("--world", 2, "--cases", 1, "--no-shrink", "--python", python)
    result = driver.run("run", *targets, *options)
    found = {one["subject"]: one["property"] for one in result.report["findings"]}
    assert found == {"scheduler": "resume", "in_place": "preemption"}, result


def test_what_only_an_old_torch_refuses_is_no_finding(driver, python):
    targets = [f"{FIXTURES}/correct_models.py::{name}" for name in ("weight_norm", "hybrid")]
    result = driver.run("run", *targets, "--cases", 30, "--world", 1, "--python", python)
    assert result.code == 0, result
