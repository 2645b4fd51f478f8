"""Bisecting over interpreters, over installed versions and over commits."""

import pathlib
import shlex
import subprocess

import pytest
from driving import SHARDCHECK, Driver, assert_refused

SUBJECT = """
    import library

    def load(model, state, ctx):
        load_by_copy(model, {key: library.scale() * value for key, value in state.items()}, ctx)

    scaled = sc.subject(table, params=dict(rows=1, width=1), dtype="float32", load=load)
"""
LIBRARY = {
    "good": "def scale(): return 1",
    "bad": "def scale(): return 2",
    "raising": "def scale(): return 1 / 0",
    "broken": "def scale(:",
}
CASE = ".shardcheck/scaled-load/case.json"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """A saved failure, and for each state of the library an interpreter that has it."""
    driver = Driver(tmp_path_factory.mktemp("bisect"))
    driver.write("model.py", SUBJECT)
    for name, text in LIBRARY.items():
        folder = driver.folder / name
        folder.mkdir()
        (folder / "library.py").write_text(text)
        words = ["env", f"PYTHONPATH={folder}", driver.python]
        (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / "python").chmod(0o755)
    options = ["--property", "load", "--world", 1, "--cases", 1, "--python", "bad/python"]
    assert driver.run("run", "model.py", *options).code == 1
    return driver


def test_a_break_and_its_fix_round_another_failure(found):
    pythons = ["good/python", "raising/python", "bad/python", "./good/python"]
    result = found.run("bisect", CASE, *(f"--python={python}" for python in pythons))
    changes = [
        (change["from"], change["to"], change["becomes"]) for change in result.report["changes"]
    ]
    assert changes == [(pythons[0], pythons[2], "disagree"), (pythons[2], pythons[3], "agree")]
    assert result.code == 0
    assert "not monotonic" in result.out
    assert "another failure: raised in load: ZeroDivisionError" in result.out
    assert (found.folder / result.report["changes"][0]["repro"]).exists()


def test_two_runs_share_the_installs_of_a_users_command(found):
    install = "echo {version} >>installs; mkdir -p {dir}/bin; cp {version}/python {python}"
    options = ["--versions", "good,absent,bad", "--install", install, "--cache", "cache"]
    runs = {
        name: found.start("bisect", CASE, *options, report=name) for name in ("a.json", "b.json")
    }
    for name, run in runs.items():
        (change,) = found.finish(run, name).report["changes"]
        assert (change["from"], change["to"], change["untestable"]) == ("good", "bad", ["absent"])
    assert sorted((found.folder / "installs").read_text().split()) == [
        "absent",
        "absent",
        "bad",
        "good",
    ]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ([CASE, "--python", "good/python"], "at least two"),
        ([CASE, "--python", "good/python", "--python", "none/python"], "none/python"),
        ([CASE, "--versions", "1,2", "--install", "true"], "{version}"),
        (["absent.json", "--versions", "1,2"], "absent.json"),
    ],
)
def test_bad_input(found, arguments, phrase):
    assert_refused(found.run("bisect", *arguments), phrase)


def test_git_bisect_steps_round_commits_that_do_not_import(found):
    repository = found.folder / "repository"
    repository.mkdir()

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        environment = {
            **found.environment,
            "PYTHONPATH": str(repository),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        command = ["git", *identity, *map(str, words)]
        return subprocess.check_output(command, cwd=repository, env=environment, text=True).strip()

    git("init", "--quiet")
    commits = []
    for number, state in enumerate(["good", "broken", "broken", "good", "bad", "bad"]):
        pathlib.Path(repository, "library.py").write_text(f"{LIBRARY[state]}  # {number}\n")
        git("add", "library.py")
        git("commit", "--quiet", "--message", state)
        commits.append(git("rev-parse", "HEAD"))
    git("bisect", "start", commits[-1], commits[0])
    replay = [SHARDCHECK, "replay", found.folder / CASE, "--python", found.python]
    git("bisect", "run", *replay, "--git-bisect")
    assert git("rev-parse", "refs/bisect/bad") == commits[4]
    assert "git bisect skip" in git("bisect", "log")
