"""Bad input gets one message that names the cause, and exit 2."""

import venv

import pytest
from driving import FIXTURES, assert_refused

GOOD = FIXTURES / "save_faults.py"


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["run", "absent.py"], "absent.py"),
        (["run", FIXTURES], "it is a folder"),
        (["run", GOOD, "--frobnicate"], "--frobnicate"),
        (["run", GOOD, "--property", "lode"], "unknown property 'lode'"),
        (["run", GOOD, "--world", "0"], "'0' is not a world size"),
        (["run", GOOD, "--cases", "-1"], "--cases"),
        (["run", GOOD, "--ranks", "mpi"], "'mpi'"),
        (["run", GOOD, "--require", "tpu"], "'tpu'"),
        (["run", GOOD, "--known", "absent.toml"], "absent.toml"),
        (["run", GOOD, "--tolerance", "weight"], "GLOB[:DTYPE]=RTOL,ATOL"),
        (["run", GOOD, "--python", "/no/such/python"], "/no/such/python"),
        (["run", GOOD, "--out", GOOD], "is not a folder"),
        (["replay", "absent.json"], "absent.json"),
        (["replay", GOOD], "is not a usable saved case"),
    ],
)
def test_bad_argument(driver, arguments, phrase):
    assert_refused(driver.run(*arguments), phrase)


def test_interpreter_without_torch(driver):
    venv.create(driver.folder / "bare")
    assert_refused(driver.run("run", GOOD, "--python", "bare/bin/python"), "cannot import torch")


def test_unknown_subject(driver):
    assert_refused(driver.run("run", f"{GOOD}::nope"), "no subject 'nope'", "padding_saved")


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("import not_installed", ["does not import", "not_installed", "bad.py:8"]),
        ("bad = sc.subject(table, shard='fsdp3')", ["bad.py::bad", "'fsdp3'"]),
        ("bad = sc.subject(lambda: 1 / 0)", ["is broken", "ZeroDivisionError"]),
    ],
)
def test_bad_subject(driver, text, phrases):
    assert_refused(driver.run("run", driver.write("bad.py", text)), *phrases)
