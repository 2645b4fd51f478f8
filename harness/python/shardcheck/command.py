"""Runs the shardcheck command from a test, on this interpreter."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import json
import os
import pathlib
import pkgutil
import resource
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import Any

CALL_VARIABLE = "SHARDCHECK_CALL"
# Collecting a test file changes these, and an interpreter can take them after importing torch.
_LATE = ("PYTHONPATH", "TORCHINDUCTOR_CACHE_DIR")
# Names the file that has their values.
_LATE_VARIABLE = "SHARDCHECK_LATE"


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


def path_entries() -> list[str]:
    """Imports pass over an entry that is no string."""
    return list(dict.fromkeys(os.path.abspath(one) for one in sys.path if isinstance(one, str)))


@dataclasses.dataclass
class Setting:
    """What interpreters inherit from this process."""

    # Ranks must import what the test imports, and pytest adds folders to the path.
    folders: list[str]
    environment: dict[str, str]
    process: int
    others: tuple[Any, ...]

    @classmethod
    def now(cls) -> Setting:
        own = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
        folders = [entry for entry in path_entries() if not entry.startswith(own)]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(folders),
            CALL_VARIABLE: str(own_file("call")),
        }
        environment.pop("PYTEST_CURRENT_TEST", None)
        status = pathlib.Path("/proc/self/status").read_bytes().splitlines()
        masks = [line for line in status if line.startswith((b"Umask", b"Cpus_allowed"))]
        limits = [resource.getrlimit(n) for name, n in vars(resource).items() if "RLIMIT_" in name]
        return cls(folders, environment, os.getpid(), (os.getcwd(), masks, limits))

    def imports_torch_as(self, later: Setting) -> bool:
        """Whether it makes no difference under which of the two torch was imported."""

        def early(setting: Setting) -> tuple[Any, ...]:
            variables = {n: value for n, value in setting.environment.items() if n not in _LATE}
            folders = [folder for folder in setting.folders if folder in self.folders]
            return variables, folders, setting.process, setting.others

        new = [folder for folder in later.folders if folder not in self.folders]
        old = [entry for entry in path_entries() if entry not in new]
        names = {module.name for module in pkgutil.iter_modules(new)} - {"conftest"}
        shadows = any(PathFinder.find_spec(name, old) for name in names)
        return early(self) == early(later) and not shadows


class Driver:
    """A command that stays, and keeps the interpreters that have imported the last test file."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.used = False
        self.process = subprocess.Popen(
            [find_command(), "--serve", sys.executable],
            env={**setting.environment, _LATE_VARIABLE: str(own_file("late"))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        atexit.register(self.close)

    def serves(self, setting: Setting) -> bool:
        if self.process.poll() is not None:
            return False
        return self.setting == setting if self.used else self.setting.imports_torch_as(setting)

    def run(self, setting: Setting, words: Sequence[str]) -> int:
        assert self.process.stdin and self.process.stdout
        self.setting, self.used = setting, True
        own_file("late").write_text(json.dumps({n: setting.environment.get(n) for n in _LATE}))
        try:
            print(json.dumps(list(words)), file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
        except BaseException:
            # A time-out or Ctrl-C has ended the test, and its ranks must go too.
            self.process.kill()
            self.close()
            raise
        return int(answer) if answer else self.process.wait()

    def dismiss(self) -> None:
        """It ends its interpreters while this process goes on."""
        assert self.process.stdin and self.process.stdout
        if self.setting.process != os.getpid() or self.process.stdin.closed:
            return
        # The end of its input would not do: a test's forked children keep the pipe open.
        with contextlib.suppress(BrokenPipeError), self.process.stdin as commands:
            print(file=commands)
        self.process.stdout.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self.dismiss()
        if self.setting.process == os.getpid():
            self.process.wait()


_drivers: list[Driver] = []


def driver_for(setting: Setting) -> Driver:
    """A test that has changed what they inherit gets new interpreters."""
    if _drivers and not _drivers[0].serves(setting):
        _drivers.pop().close()
    if not _drivers:
        _drivers.append(Driver(setting))
    return _drivers[0]


def start_ahead(file: pathlib.Path) -> None:
    """Has interpreters import torch if a test file may need them, unless there are some."""
    # pytest says if the file is unreadable, and a test that needs the command if that is missing.
    with contextlib.suppress(OSError):
        if not _drivers and b"shardcheck" in file.read_bytes():
            driver_for(Setting.now())


def dismiss_driver() -> None:
    if _drivers:
        _drivers.pop().dismiss()


def adopt_late_variables() -> None:
    """For an interpreter that started before its test file was collected."""
    if _LATE_VARIABLE not in os.environ:
        return
    late = json.loads(pathlib.Path(os.environ.pop(_LATE_VARIABLE)).read_text())
    os.environ.update({name: value for name, value in late.items() if value is not None})
    added = late["PYTHONPATH"].split(os.pathsep)
    # The first entry has shardcheck itself.
    sys.path[1:] = dict.fromkeys(filter(None, [*added, *sys.path[1:]]))


@functools.lru_cache(None)
def own_folder(process: int) -> str:
    folder = tempfile.mkdtemp(prefix=f"shardcheck-calls-{process}-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def own_file(name: str) -> pathlib.Path:
    return pathlib.Path(own_folder(os.getpid()), name)


def run_command(arguments: Sequence[str], call: bytes = b"") -> Outcome:
    """The ranks find `call` in the file that CALL_VARIABLE names."""
    own_file("call").write_bytes(call)
    setting = Setting.now()
    with tempfile.TemporaryDirectory() as folder:
        output, report = pathlib.Path(folder, "output"), pathlib.Path(folder, "report.json")
        output.touch()
        words = [str(output), *arguments, "--python", sys.executable, "--json", str(report)]
        code = driver_for(setting).run(setting, words)
        parsed = json.loads(report.read_bytes()) if report.exists() else {}
        return Outcome(code, output.read_text("utf-8", "replace"), parsed)
