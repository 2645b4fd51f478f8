"""The ready mappings for litgpt, in the environment that ci/setup-litgpt makes."""

import subprocess

import pytest
from driving import FIXTURES, ROOT, warm

PYTHON = ROOT / ".venv-litgpt/bin/python"
FAULTS = FIXTURES / "mappings/litgpt_faults.py"


@pytest.fixture
def run(driver):
    assert PYTHON.exists(), "run ci/setup-litgpt"
    python = warm(PYTHON, "litgpt.generate.tp", "transformers.models.llama.modeling_llama")
    options = ["--cases", 2, "--no-shrink", "--timeout", 300, "--python", python]
    return lambda target, world=1: driver.run("run", target, "--world", world, *options)


def test_the_example_agrees_both_ways_and_in_its_outputs(run):
    result = run(ROOT / "examples/mappings/with_litgpt.py")
    assert result.code == 0 and "convert_to_litgpt and convert_from_litgpt" in result.out
    assert {check["property"] for check in result.checks("llama")} == {"mapping", "output"}


def test_a_fault_that_both_converters_share_shows_in_the_outputs(run):
    assert run(f"{FAULTS}::stays_interleaved").finding("stays_interleaved")["property"] == "output"


def test_a_fault_of_the_export_shows_on_the_way_back(run):
    finding = run(f"{FAULTS}::exported_joined").finding("exported_joined")
    assert finding["property"] == "mapping" and "query_key_value" in finding["keys"][0]


def test_tensor_parallelism_fails_until_it_cuts_by_heads(run):
    finding = run(f"{ROOT}/suites/litgpt_families.py::llama_tp", 2).finding("llama_tp")
    assert (finding["property"], finding["kind"]) == ("output", "values")
    repaired = run(f"{FAULTS}::repaired_llama", 2)
    assert repaired.code == 0 and repaired.report["cases"]["split"] > 0
    assert run(f"{FAULTS}::repaired_gpt_neox", 2).finding("repaired_gpt_neox")["kind"] == "values"


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("tp_qkv", "not close"),
        ("tp_bias", "not close"),
        ("gemma_2b", "AssertionError: ['transformer.wte.weight'"),
        ("olmo2_export", "KeyError: 'transformer.h.{}.post_attention_norm.weight'"),
    ],
)
def test_a_bugs_script_shows_it(name, error):
    script = ROOT / f"suites/bugs/packages/litgpt_{name}.py"
    result = subprocess.run([PYTHON, script], capture_output=True, text=True, check=False)
    assert result.returncode == 1 and error in result.stderr
