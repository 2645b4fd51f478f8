"""The trainers of examples/trainers, in the environments that ci/stacks makes."""

import subprocess
import sys

import pytest
from driving import FIXTURES, ROOT, SHARDCHECK, warm

# For each package: the example that passes, and what its planted fault's message names.
PACKAGES = {
    "transformers": ("marked", "resume", "global generator"),
    "lightning": ("complete", "resume", "last_epoch"),
    "accelerate": ("marked", "resume", "optimizer"),
    "deepspeed": ("complete", "resume", "optimizer"),
    "torchtitan": ("managed", "preemption", "interrupted"),
}


def run(driver, package, target, *options):
    python = ROOT / (".venv-titan" if package == "torchtitan" else ".venv-stacks") / "bin/python"
    assert python.exists(), "run ci/stacks, which installs the packages"
    driver.environment["HF_HUB_OFFLINE"] = "1"
    return driver.run(
        "run", target, "--world", 2, "--no-shrink", "--python", warm(python), *options
    )


@pytest.mark.parametrize("package", PACKAGES)
def test_an_example_resumes_and_survives_a_kill(driver, package):
    target = f"{ROOT}/examples/trainers/with_{package}.py::{PACKAGES[package][0]}"
    assert run(driver, package, target, "--cases", 1).code == 0


@pytest.mark.parametrize("package", PACKAGES)
def test_a_fault_planted_in_a_package_is_caught(driver, package):
    _, name, phrase = PACKAGES[package]
    target = FIXTURES / f"trainers/{package}_faults.py"
    finding = run(driver, package, target, "--property", name, "--cases", 2).findings("fault")[0]
    assert phrase in finding["message"]


def test_the_example_script_survives_a_kill(tmp_path):
    command = [SHARDCHECK, "resume", "--compare", "final.pt", "--", sys.executable]
    subprocess.run(
        [*command, ROOT / "examples/trainers/script.py", "{dir}"], cwd=tmp_path, check=True
    )
