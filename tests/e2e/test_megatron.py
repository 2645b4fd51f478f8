"""The ready mapping for megatron-core, in the environment that ci/setup-megatron makes."""

import pytest
from driving import FIXTURES, ROOT, warm

PYTHON = ROOT / ".venv-megatron/bin/python"


@pytest.fixture
def run(driver):
    assert PYTHON.exists(), "run ci/setup-megatron"
    options = [
        "--no-shrink",
        "--timeout",
        300,
        "--python",
        warm(PYTHON, "megatron.core.models.gpt"),
    ]
    return lambda *arguments: driver.run("run", *arguments, *options)


def test_the_example_agrees_across_layouts(run):
    result = run(ROOT / "examples/mappings/with_megatron.py", "--world", "2,4", "--cases", 4)
    assert result.code == 0 and result.report["cases"]["split"] > 0
    assert {check["property"] for check in result.checks("gpt")} == {"mapping", "output"}


@pytest.mark.parametrize(
    ("subject", "key", "belied"),
    [
        ("ranks_backwards", "linear_proj.weight", "sharded_state_dict()"),
        ("gate_and_up_as_one", "linear_fc1", "sharded_state_dict()"),
        ("ranks_backwards_from_stages", "linear_proj.weight", "its partition_dim"),
    ],
)
def test_an_offset_that_is_wrong_both_ways_is_caught(run, subject, key, belied):
    target = f"{FIXTURES}/mappings/megatron_faults.py::{subject}"
    finding = run(target, "--world", 2, "--cases", 1, "--property", "mapping").finding(subject)
    assert finding["code"] == "not_as_declared" and key in finding["keys"][0]
    assert f"but {belied} declares" in finding["message"]
