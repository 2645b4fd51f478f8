"""A user's tests, run by plain pytest."""

import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
from driving import ROOT, SHARDCHECK

TESTS = """
    import pytest
    from load_faults import floor_offset, floor_offset_twin
    from .settings import STEP

    @pytest.mark.parametrize("start", [10])
    @sc.on_ranks(2)
    def test_sum(ctx, start, tmp_path):
        total = torch.tensor(start + ctx.rank * STEP)
        dist.all_reduce(total)
        assert total == 23 and tmp_path.is_dir()

    class TestInAClass:
        @sc.subject(load=lambda model, state, ctx: None)
        def test_loads_nothing():
            return nn.Linear(2, 2)

        @sc.on_ranks(2)
        def test_deadlock(self):
            if dist.get_rank() == 0:
                dist.barrier()

    @sc.on_ranks(1)
    def test_skip():
        pytest.skip("not today")
"""


def run_pytest(driver, *options):
    # The checkout's package, whatever is installed. test_wheel.py tries the entry point.
    environment = {
        **driver.environment,
        "SHARDCHECK": SHARDCHECK,
        "PYTHONPATH": str(ROOT / "harness/python"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "shardcheck.pytest_plugin", *options]
    return subprocess.run(command, cwd=driver.folder, env=environment).returncode


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "2"]], ids=["alone", "xdist"])
def test_subjects_and_rank_tests_are_collected_and_run(driver, workers):
    package = driver.folder / "package"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "settings.py").write_text("STEP = 3")
    driver.write("package/test_mine.py", TESTS)
    (driver.folder / "pytest.ini").write_text(
        "[pytest]\nshardcheck = --property load --cases 9 --world 2"
    )
    assert run_pytest(driver, "--junitxml=r.xml", *workers) == 1
    cases = ElementTree.parse(driver.folder / "r.xml").iter("testcase")
    told = {case.get("name"): [(child.tag, child.text) for child in case] for case in cases}
    assert {name: [tag for tag, _ in children] for name, children in told.items()} == {
        "floor_offset": ["failure"],
        "floor_offset_twin": [],
        "test_sum[10]": [],
        "test_loads_nothing": ["failure"],
        "test_deadlock": ["failure"],
        "test_skip": ["skipped"],
    }
    assert "smallest case  world=2 rows=3" in told["floor_offset"][0][1]
    assert "which rank 1 never called" in told["test_deadlock"][0][1]
    assert "held before the load" in told["test_loads_nothing"][0][1]
    assert "not today" in told["test_skip"][0][1]


# It is collected while interpreters start, and the next file changes what they must inherit.
EARLY = """
import os
import shardcheck as sc
from shardcheck import command

first = [driver.process.pid for driver in command._drivers]

@sc.on_ranks(1)
def test_inherits():
    import helper
    assert os.environ.get("COLOUR") == helper.COLOUR

def test_only_a_new_variable_costs_new_interpreters():
    assert first and (first == [command._drivers[0].process.pid]) != ("COLOUR" in os.environ)
"""


@pytest.mark.parametrize("colour", [None, "red"])
def test_interpreters_that_start_ahead_get_what_collection_changes(driver, colour):
    (driver.folder / "a").mkdir()
    (driver.folder / "a/test_early.py").write_text(EARLY)
    (driver.folder / "b").mkdir()
    (driver.folder / "b/helper.py").write_text(f"COLOUR = {colour!r}")
    (driver.folder / "b/test_late.py").write_text(
        f"import os; os.environ['COLOUR'] = {colour!r}" if colour else ""
    )
    assert run_pytest(driver) == 0
    assert not any(driver.temporary.glob("shardcheck-*"))
