"""Runs the shardcheck command from a test, on this interpreter."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import json
import os
import pathlib
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from typing import Any

CALL_VARIABLE = "SHARDCHECK_CALL"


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


class Driver:
    """A command that stays, and keeps the interpreters that have imported the last test file."""

    def __init__(self, environment: dict[str, str], folder: str) -> None:
        self.setting = environment, folder, os.getpid()
        self.process = subprocess.Popen(
            [find_command(), "--serve"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        atexit.register(self.close)

    def run(self, words: Sequence[str]) -> int:
        assert self.process.stdin and self.process.stdout
        try:
            print(json.dumps(list(words)), file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
        except BaseException:
            # A time-out or Ctrl-C has ended the test, and its ranks must go too.
            self.process.kill()
            self.close()
            raise
        return int(answer) if answer else self.process.wait()

    def close(self) -> None:
        atexit.unregister(self.close)
        if self.setting[2] == os.getpid():
            self.process.communicate()


_drivers: list[Driver] = []


def driver_for(environment: dict[str, str]) -> Driver:
    """A test that has changed the environment or the folder gets new interpreters."""
    setting = environment, os.getcwd(), os.getpid()
    if _drivers and (_drivers[0].setting != setting or _drivers[0].process.poll() is not None):
        _drivers.pop().close()
    if not _drivers:
        _drivers.append(Driver(environment, os.getcwd()))
    return _drivers[0]


@functools.lru_cache(None)
def call_folder(process: int) -> Any:
    return tempfile.TemporaryDirectory(prefix=f"shardcheck-calls-{process}-")


def run_command(arguments: Sequence[str], call: bytes = b"") -> Outcome:
    """The ranks find `call` in the file that CALL_VARIABLE names."""
    # Ranks must import what the test imports, and pytest adds folders to the path.
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    added = [os.path.abspath(entry) for entry in sys.path if not entry.startswith(installed)]
    call_file = pathlib.Path(call_folder(os.getpid()).name, "call")
    call_file.write_bytes(call)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(added),
        CALL_VARIABLE: str(call_file),
    }
    environment.pop("PYTEST_CURRENT_TEST", None)
    with tempfile.TemporaryDirectory() as folder:
        output, report = pathlib.Path(folder, "output"), pathlib.Path(folder, "report.json")
        output.touch()
        words = [str(output), *arguments, "--python", sys.executable, "--json", str(report)]
        code = driver_for(environment).run(words)
        parsed = json.loads(report.read_bytes()) if report.exists() else {}
        return Outcome(code, output.read_text("utf-8", "replace"), parsed)
