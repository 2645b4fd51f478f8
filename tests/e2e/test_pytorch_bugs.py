"""The scripts of docs/reference/pytorch-bugs.md still show their bugs."""

import importlib.metadata
import re
import subprocess
import sys

import pytest
from driving import ROOT

RELEASE = "2.16.0"
SCRIPTS = sorted(path for path in ROOT.glob("suites/bugs/*.py") if path.name != "ranks.py")


def test_every_script_is_on_the_page_and_named_for_a_known_bug():
    page = (ROOT / "docs/reference/pytorch-bugs.md").read_text()
    linked = set(re.findall(r"\]\(\.\./\.\./suites/bugs/(\w+)\.py\)", page)) - {"ranks"}
    ids = re.findall(r'^id = "(.*)"', (ROOT / "suites/known.toml").read_text(), re.MULTILINE)
    names = {script.stem for script in SCRIPTS}
    assert names and names == linked
    assert names <= {name.replace("-", "_") for name in ids}


@pytest.fixture(scope="module")
def python():
    if importlib.metadata.version("torch").partition("+")[0] == RELEASE:
        return sys.executable
    folder = f".venv-torch{RELEASE}"
    subprocess.run([ROOT / "ci/venv", folder, f"torch=={RELEASE}", "numpy"], check=True)
    return ROOT / folder / "bin/python"


@pytest.mark.versions
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_bug_shows(python, script):
    result = subprocess.run([python, "-B", script], capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr
    assert result.stdout.endswith("the bug shows\n"), result.stdout + result.stderr
