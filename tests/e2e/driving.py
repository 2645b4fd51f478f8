"""Runs the installed command as a user would, in a folder of the test's own."""

import dataclasses
import json
import os
import pathlib
import subprocess
import sys
import textwrap
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
PATIENCE_SECONDS = 3600

PRELUDE = f"""\
import os, pathlib, signal, sys, time
import torch
import torch.distributed as dist
from torch import nn
import shardcheck as sc
sys.path.insert(0, {str(FIXTURES)!r})
from parts import *
"""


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
    def __init__(self, folder):
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir()
        # Every process that the command starts inherits this, which is how they are found.
        self.environment = {**os.environ, "TMPDIR": str(self.temporary)}
        self.environment["PATH"] += os.pathsep + os.path.dirname(sys.executable)

    def write(self, name, text):
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(text))
        return name

    def start(self, *arguments, report="report.json", **options):
        (self.folder / report).unlink(missing_ok=True)
        command = [SHARDCHECK, *map(str, arguments), "--json", report]
        if "--python" not in command and arguments[0] not in ("bisect", "merge"):
            command += ["--python", sys.executable]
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

    def repro(self, finding, *arguments, python=sys.executable):
        return subprocess.run(
            [python, finding["repro"], *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def processes(self):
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
