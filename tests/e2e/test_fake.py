"""Fake ranks check shapes and placements in worlds that no machine here could start."""

import pytest

SUBJECTS = """
    def wide():
        return nn.Linear(2**20, 2**20 + 1, bias=False)

    def keep_whole(model, state, ctx):
        model.weight = nn.Parameter(state["weight"])

    def save_own_shard(model, ctx):
        return {"weight": model.weight.to_local()}

    correct = sc.subject(wide, init="meta")
    never_resharded = sc.subject(wide, init="meta", load=keep_whole)
    shard_saved = sc.subject(wide, init="meta", save=save_own_shard)
"""


@pytest.fixture(scope="module")
def result(module_driver):
    file = module_driver.write("wide.py", SUBJECTS)
    return module_driver.run("run", file, "--ranks", "fake", "--world", 1024, "--cases", 3)


def test_a_model_of_terabytes_passes_and_values_are_named_as_unchecked(result):
    assert result.findings("correct") == [], result
    split = {check["property"] for check in result.checks("correct") if check["cases"]["split"]}
    assert {"load", "save"} <= split, result
    assert any("values" in reason for reason in result.report["skipped"])


@pytest.mark.parametrize(
    ("subject", "kind"), [("never_resharded", "layout"), ("shard_saved", "shape")]
)
def test_a_fault_is_caught_and_has_a_repro_script(result, module_driver, subject, kind):
    finding = result.findings(subject)[0]
    assert (finding["kind"], finding["case"]["world"]) == (kind, 1024), result
    repro = module_driver.repro(finding)
    assert repro.returncode == 1, repro.stdout + repro.stderr
