"""What a newcomer types first."""

import subprocess

import pytest
from driving import SHARDCHECK


def shardcheck(driver, *words):
    return subprocess.run([SHARDCHECK, *words], cwd=driver.folder, capture_output=True, text=True)


def test_init_writes_a_suite_that_passes_and_overwrites_nothing(driver):
    assert "shardcheck run 'my checks/suite.toml'" in shardcheck(driver, "init", "my checks").stdout
    assert driver.run("run", "my checks/suite.toml", "--cases", 4, "--world", 2).code == 0
    (driver.folder / "my checks/subjects.py").write_text("mine")
    assert shardcheck(driver, "init", "my checks").returncode == 2
    assert (driver.folder / "my checks/subjects.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bi", "bisect"),
        ("golden r", "record"),
        ("run a.py --ju", "--junit"),
        ("run --ranks n", "nccl"),
    ],
)
def test_completion(driver, typed, offered):
    script = shardcheck(driver, "completion", "bash").stdout
    script += f"COMP_WORDS=(shardcheck {typed}); COMP_CWORD={len(typed.split())}; "
    script += '_shardcheck; echo "${COMPREPLY[*]}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == offered
