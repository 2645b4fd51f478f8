"""Runs the shardcheck command from a test, on this interpreter."""

from __future__ import annotations

import dataclasses
import json
import os
import pathlib
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass
class Outcome:
    code: int
    text: str
    report: dict[str, Any]


def find_command() -> str:
    folders = [sysconfig.get_path("scripts"), os.path.join(site.getuserbase(), "bin")]
    found = shutil.which("shardcheck", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    found = os.environ.get("SHARDCHECK", found)
    if found is None:
        raise FileNotFoundError("the shardcheck command is not on PATH; set SHARDCHECK to it")
    return found


def run_command(arguments: Sequence[str], environment: Mapping[str, str]) -> Outcome:
    # Ranks must import what the test imports, and pytest adds folders to the path.
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    added = [os.path.abspath(entry) for entry in sys.path if not entry.startswith(installed)]
    with tempfile.TemporaryDirectory() as folder:
        report = pathlib.Path(folder, "report.json")
        process = subprocess.run(
            [find_command(), *arguments, "--python", sys.executable, "--json", str(report)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(added), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        parsed = json.loads(report.read_bytes()) if report.exists() else {}
    return Outcome(process.returncode, process.stdout, parsed)
