"""Runs the installed command as a user would, in a folder of the test's own."""

import atexit
import dataclasses
import functools
import json
import os
import pathlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
PATIENCE_SECONDS = 3600
# What every fork server imports.
TORCH_MODULES = ["torch.distributed.checkpoint.state_dict", "torch.distributed.tensor.parallel"]
TORCH_MODULES += ["torch.distributed.fsdp", "torch._dynamo.repro.after_dynamo"]

PRELUDE = f"""\
import os, pathlib, signal, sys, time
import torch
import torch.distributed as dist
from torch import nn
import shardcheck as sc
sys.path.insert(0, {str(FIXTURES)!r})
from parts import *
"""

# Runs a repro script with ranks that are forked, so that they need not import torch again.
FORKING_PROGRAM = """\
import importlib.util, multiprocessing, os, runpy, sys
sys.path[:] = [entry for entry in sys.path if entry and not entry.endswith("harness/python")]
sys.meta_path[:] = [finder for finder in sys.meta_path if "shardcheck" not in repr(finder)]
assert not importlib.util.find_spec("shardcheck")
forking = multiprocessing.get_context("fork")
multiprocessing.get_context = lambda _: forking
del sys.argv[0]
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
except SystemExit as ending:
    # Taking torch apart costs more than most scripts do.
    sys.stdout.flush()
    os._exit(ending.code or 0)
"""
REPRO_LINES_MAX = 120


@functools.lru_cache(None)
def residents_home():
    """The folder of the resident interpreters, and the process whose end is theirs too."""
    if "SHARDCHECK_RESIDENTS" in os.environ:
        ctest = os.getppid()
        folder = pathlib.Path(os.environ["SHARDCHECK_RESIDENTS"], str(ctest))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder, ctest
    folder = pathlib.Path(tempfile.mkdtemp(prefix="residents-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder, os.getpid()


@functools.lru_cache(None)
def warm(python=sys.executable, *modules):
    """A stand-in for `python`, which starts with torch and `modules` imported. See resident.py."""
    folder, owner = residents_home()
    words = [sys.executable, "-IS", ROOT / "tests/e2e/resident.py", folder, owner]
    words += [" ".join([*TORCH_MODULES, *modules]), python]
    script = pathlib.Path(tempfile.mkdtemp(dir=folder), "python")
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return str(script)


def torchtune_python():
    """The environment that ci/setup-torchtune makes."""
    return warm(ROOT / ".venv-torchtune/bin/python", "torchtune.models.clip", "torchtune.training")


@dataclasses.dataclass
class Result:
    code: int
    out: str
    err: str
    report: dict

    def __repr__(self):
        return f"exit {self.code}\n{self.out}{self.err}"

    def findings(self, subject, section="findings"):
        return [finding for finding in self.report[section] if finding["subject"] == subject]

    def finding(self, subject):
        (only,) = self.findings(subject)
        return only

    def checks(self, subject):
        return [check for check in self.report["checks"] if check["subject"] == subject]


class Driver:
    def __init__(self, folder, python=None):
        self.folder = folder
        # For commands that name no interpreter.
        self.python = python or warm()
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        # Every process that the command starts inherits this, which is how they are found.
        self.environment = {**os.environ, "TMPDIR": str(self.temporary)}
        # With two GPUs the default backend would be NCCL.
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        self.environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)

    def show_gpus(self):
        del self.environment["CUDA_VISIBLE_DEVICES"]
        self.environment.update((k, v) for k, v in os.environ.items() if k.startswith("CUDA_"))

    def write(self, name, text):
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(text))
        return name

    def plant(self, text):
        """Has every interpreter that starts from now on run `text` first, to put a bug in torch."""
        (self.folder / "planted").mkdir()
        (self.folder / "planted/sitecustomize.py").write_text(textwrap.dedent(text))
        self.environment["PYTHONPATH"] = str(self.folder / "planted")

    def start(self, *arguments, report="report.json", **options):
        (self.folder / report).unlink(missing_ok=True)
        command = [SHARDCHECK, *map(str, arguments), "--json", report]
        if "--python" not in command and arguments[0] not in ("bisect", "merge"):
            command += ["--python", self.python]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, text=True, **options
        )

    def finish(self, process, report="report.json"):
        try:
            out, err = process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
        # pytest shows this in full when a test fails, and cuts an assertion's message short.
        print(out, err)
        report = self.folder / report
        parsed = json.loads(report.read_text()) if report.exists() else {}
        return Result(process.returncode, out, err, parsed)

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def repro(self, finding, *arguments, python=None):
        """Runs a finding's script in `python`, or else quickly and with shardcheck hidden."""
        quick = ["sh", "-c", 'exec "$@" 3</dev/null', "sh", warm(), "-c", FORKING_PROGRAM]
        return subprocess.run(
            [*([python] if python else quick), finding["repro"], *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def script(self, finding):
        return (self.folder / finding["repro"]).read_text()

    def processes(self):
        assert self.python == sys.executable, "a resident's children do not bear the mark"
        mark = f"TMPDIR={self.temporary}\0".encode()
        found = []
        for process in pathlib.Path("/proc").glob("[0-9]*"):
            try:
                if mark in (process / "environ").read_bytes():
                    found.append(int(process.name))
            except OSError:
                continue
        return found


def wait_until(condition, what):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def assert_refused(result, *phrases):
    assert result.code == 2, result
    assert result.err.count("shardcheck: ") == 1, result
    assert "Traceback" not in result.out + result.err, result
    for phrase in phrases:
        assert phrase in result.err, result
