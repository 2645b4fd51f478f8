"""Each faulty fixture is caught, blamed and shrunk as worked out here; each twin passes.

SHARDCHECK_TWIN_CASES sets how many cases a twin gets; ci/soak raises it.
"""

import functools
import os
import re

import pytest
from driving import FIXTURES, REPRO_LINES_MAX
from faults import FAULTS, TWINS, cases_to_find, property_of

TWIN_CASES = int(os.environ.get("SHARDCHECK_TWIN_CASES", "0"))


@pytest.fixture(scope="module")
def results(module_driver):
    """Runs a file's faulty subjects or its twins once; both together if their budgets agree."""

    @functools.lru_cache(None)
    def run(file, subjects, cases):
        targets = [f"{FIXTURES / file}.py::{name}" for of, name, *_ in subjects if of == file]
        options = ["--property", property_of(file), "--cases", cases]
        return module_driver.run("run", *targets, *options)

    def result_of(file, twins=False):
        faults = tuple(fault[:2] for fault in FAULTS)
        if not TWIN_CASES:
            return run(file, (*faults, *TWINS), cases_to_find(file))
        return (
            run(file, tuple(TWINS), TWIN_CASES) if twins else run(file, faults, cases_to_find(file))
        )

    return result_of


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
def test_fault_is_caught_and_shrunk(results, fault):
    file, subject, kind, ranks, world, params, words = fault
    result = results(file)
    finding = result.finding(subject)
    assert (result.code, result.report["verdict"]) == (1, "disagree")
    assert (finding["kind"], finding["ranks"]) == (kind, ranks), result
    assert (finding["case"]["world"], finding["case"]["params"]) == (world, params), result
    assert words in finding["message"]
    assert finding["minimal"]
    assert finding["fault"] != "pytorch"


@pytest.mark.parametrize(("file", "twin"), TWINS)
def test_twin_passes(results, file, twin):
    result = results(file, twins=True)
    (check,) = result.checks(twin)
    assert result.findings(twin) == result.findings(twin, "known") == [], result
    assert check["cases"]["compared"] == (TWIN_CASES or cases_to_find(file)), result
    assert check["broken"] == check["inconclusive"] == []
    # DDP replicates, and so splits nothing.
    assert check["cases"]["split"] > 0 or twin == "stripped_too_much_twin"


def test_every_fixture_is_listed():
    defined = {
        (path.stem, name)
        for path in FIXTURES.glob("*_faults.py")
        for name in re.findall(r"^(\w+), \1_twin =", path.read_text(), re.MULTILINE)
    }
    assert defined == {fault[:2] for fault in FAULTS}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault[1])
def test_repro_fails_until_the_fault_is_fixed(results, module_driver, fault):
    file, subject = fault[:2]
    finding = results(file).finding(subject)
    assert module_driver.script(finding).count("\n") <= REPRO_LINES_MAX
    faulty = module_driver.repro(finding)
    assert faulty.returncode == 1, faulty.stdout + faulty.stderr
    fixed = module_driver.write("fixed.py", f"from {file} import {subject}_twin as {subject}")
    passing = module_driver.repro(finding, fixed)
    assert passing.returncode == 0, passing.stdout + passing.stderr
