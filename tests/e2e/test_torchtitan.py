"""torchtitan's adapters, on release 0.4 in .venv-titan and on 0.3 in .venv-stacks."""

import subprocess

import pytest
from driving import FIXTURES, ROOT, warm

ENVIRONMENTS = {"0.4": ".venv-titan", "0.3": ".venv-stacks"}
PRELOADED = ["torchtitan.models.llama3", "transformers.models.llama.modeling_llama"]


def interpreter(release):
    python = ROOT / ENVIRONMENTS[release] / "bin/python"
    assert python.exists(), "run ci/stacks, which installs torchtitan"
    return python


def run(driver, target, release, *options):
    python = warm(interpreter(release), *PRELOADED)
    return driver.run("run", target, "--no-shrink", "--timeout", 300, "--python", python, *options)


def one_line(driver, arguments):
    text = f"from shardcheck import mappings\nmodel = mappings.torchtitan_adapter({arguments})\n"
    return driver.write("subjects.py", text)


@pytest.mark.parametrize("release", ENVIRONMENTS)
def test_the_example_agrees(driver, release):
    example = ROOT / "examples/mappings/with_torchtitan.py"
    result = run(driver, example, release, "--world", 2, "--cases", 1)
    assert result.code == 0 and result.report["cases"]["compared"] == 4, result
    assert f"torchtitan {release}" in result.out and "Qwen3StateDictAdapter" in result.out, result


def test_faults_planted_in_torchtitan_are_caught(driver):
    faults = FIXTURES / "mappings/torchtitan_faults.py"
    result = run(driver, faults, "0.4", "--world", 2, "--cases", 1)
    assert result.finding("no_permutation")["property"] == "output", result
    skipped = result.finding("layer_skipped")
    assert skipped["property"] == "mapping" and "layers.1." in skipped["message"], result
    assert result.finding("norm_not_exported")["keys"] == ["model.norm.weight"], result


@pytest.mark.parametrize(("release", "code"), [("0.3", 1), ("0.4", 0)])
@pytest.mark.parametrize("family", ["llama3", "gpt_oss", "qwen3_5_moe"])
def test_a_release_with_a_bug_fails_and_the_next_passes(driver, family, release, code):
    fused = ", fused=False" if (release, family) == ("0.3", "llama3") else ""
    subjects = one_line(driver, f"{family!r}, layout='fsdp', kv=1, hidden=12{fused}")
    result = run(driver, subjects, release, "--world", 4, "--cases", 1, "--property", "mapping")
    assert result.code == code, result


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("'llama'", "family='llama' is not one of 'llama3'"),
        ("'llama3', experts=4", "parameter='experts' is not one of 'layout'"),
        ("'llama3', layout='ep'", "layout='ep' is not one of 'fsdp', 'tp'"),
    ],
)
def test_a_wrong_argument_is_named(driver, arguments, phrase):
    result = run(driver, one_line(driver, arguments), "0.4")
    assert result.code == 2 and phrase in result.err, result


def test_a_family_that_the_release_lacks_is_not_checked(driver):
    result = run(driver, one_line(driver, "'kimi_k3'"), "0.3")
    assert result.code == 3 and "torchtitan.models.kimi_k3" in result.out + result.err, result


def test_a_missing_torchtitan_is_named_with_what_to_install(driver):
    result = driver.run("run", one_line(driver, "'llama3'"))
    assert result.code == 3 and "shardcheck[torchtitan]" in result.report["unchecked"][0], result


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("suites/bugs/torchtitan/*.py")), ids=lambda script: script.stem
)
def test_a_listed_bug_shows(script):
    assert script.name in (ROOT / "docs/guide/torchtitan.md").read_text()
    release = "0.3" if "Fixed in 0.4" in script.read_text() else "0.4"
    result = subprocess.run([interpreter(release), "-B", script], capture_output=True, text=True)
    assert result.stdout.endswith("the bug shows\n"), result.stdout + result.stderr
