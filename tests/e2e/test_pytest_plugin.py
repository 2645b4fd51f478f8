"""A user's tests, run by plain pytest."""

import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest
from driving import ROOT, SHARDCHECK

from shardcheck.command import Setting

TESTS = """
    import pytest, unittest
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

    class Case(unittest.TestCase):
        def setUp(self):
            self.size = 2

        @sc.on_ranks(2)
        def test_unittest(self):
            self.assertEqual(dist.get_world_size(), self.size)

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
    return subprocess.run(command, cwd=driver.folder, env=environment, timeout=900).returncode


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
        "test_unittest": [],
        "test_skip": ["skipped"],
    }
    assert "smallest case  world=2 rows=3" in told["floor_offset"][0][1]
    assert "which rank 1 never called" in told["test_deadlock"][0][1]
    assert "held before the load" in told["test_loads_nothing"][0][1]
    assert "not today" in told["test_skip"][0][1]


# It is collected while interpreters start, and the next file adds to their path.
EARLY = """
import multiprocessing, pathlib, sys, time
import shardcheck as sc
from shardcheck import command

first = list(command._drivers)
sys.path.append(pathlib.Path("ignored"))

@sc.on_ranks(1)
def test_inherits():
    import helper

def test_the_first_interpreters_served():
    assert first and command._drivers == first

def test_leaves_a_child_with_the_drivers_pipe():
    multiprocessing.get_context("fork").Process(target=time.sleep, args=[1e6], daemon=True).start()
"""


def test_interpreters_that_start_ahead_get_the_final_path_and_end_with_pytest(driver):
    for name in ("a", "b"):
        (driver.folder / name).mkdir()
    (driver.folder / "conftest.py").write_text("import multiprocessing.util")
    (driver.folder / "a/test_early.py").write_text(EARLY)
    (driver.folder / "b/helper.py").touch()
    (driver.folder / "b/test_late.py").touch()
    assert run_pytest(driver, "-W", "error::ResourceWarning") == 0
    assert not any(driver.temporary.glob("shardcheck-*"))


def add_module(name):
    def change(patch, folder):
        (folder / f"{name}.py").touch()
        patch.syspath_prepend(folder)

    return change


CHANGES = {
    "a new module": (True, add_module("helper_of_ours")),
    "torch's own variable": (True, lambda patch, _: patch.setenv("TORCHINDUCTOR_CACHE_DIR", "x")),
    "a vendored copy": (False, add_module("sympy")),
    "a removed folder": (False, lambda patch, _: patch.setattr(sys, "path", sys.path[1:])),
    "a variable": (False, lambda patch, _: patch.setenv("COLOUR", "red")),
    "the working folder": (False, lambda patch, folder: patch.chdir(folder)),
    "a limit": (False, lambda patch, _: patch.setattr("resource.getrlimit", lambda _: (7, 7))),
}


@pytest.mark.parametrize("name", CHANGES)
def test_which_changes_interpreters_that_started_ahead_can_take(name, monkeypatch, tmp_path):
    serves, change = CHANGES[name]
    monkeypatch.syspath_prepend(tmp_path / "first")
    before = Setting.now()
    change(monkeypatch, tmp_path)
    assert before.imports_torch_as(Setting.now()) == serves
