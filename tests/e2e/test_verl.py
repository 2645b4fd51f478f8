"""The ready mapping for verl, in the environment that ci/setup-verl makes."""

import pytest
from driving import FIXTURES, ROOT, warm

PYTHON = ROOT / ".venv-verl/bin/python"


@pytest.fixture
def run(driver):
    assert PYTHON.exists(), "run ci/setup-verl"
    python = warm(PYTHON, "verl.model_merger.fsdp_model_merger", "peft")
    options = ["--no-shrink", "--timeout", 300, "--python", python]
    return lambda *arguments: driver.run("run", *arguments, *options)


def test_the_example_agrees(run):
    result = run(ROOT / "examples/mappings/with_verl.py", "--world", "2,3", "--cases", 4)
    assert result.code == 0 and "FSDPModelMerger" in result.out


def test_shards_that_are_joined_in_the_wrong_order_are_caught(run):
    result = run(FIXTURES / "mappings/verl_faults.py", "--world", 2, "--cases", 1)
    assert result.finding("shards_rotated")["kind"] == "values"
