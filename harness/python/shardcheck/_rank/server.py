"""The fork server: imports torch and a user's file once, then forks ranks on request.

It is also what keeps a rank from outliving the driver. When its socket closes, however the driver
ended, it kills everything below it and removes the scratch folder.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import importlib
import os
import resource
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from ..command import adopt_late_variables
from ..errors import describe_error
from .catalog import import_subjects
from .wire import Wire

_DRIVER_DESCRIPTOR = 3
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def kill_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def own_children() -> list[int]:
    children = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{entry}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(entry))
    return children


class Server:
    def __init__(self, wire: Wire, subjects: Callable[[], Any]) -> None:
        self.wire = wire
        self.subjects = subjects
        self.ranks: set[int] = set()
        self.started_by_import = set(own_children())
        self.wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.wakeup[1], warn_on_full_buffer=False)
        while True:
            ready, _, _ = select.select([self.wire.socket.fileno(), self.wakeup[0]], [], [])
            if self.wakeup[0] in ready:
                os.read(self.wakeup[0], 4096)
                self.reap()
            if self.wire.socket.fileno() in ready:
                request, _ = self.wire.receive()
                if request["op"] == "fork":
                    self.fork(self.wire.descriptors.pop(0), request["log"], request["stacks"])
                elif request["op"] == "import_compiler":
                    importlib.import_module("shardcheck._rank.warming").import_compiler()
                    gc.freeze()
                elif request["pid"] not in self.ranks:
                    continue  # Already reaped, so the number may be someone else's by now.
                elif request["op"] == "kill":
                    kill_group(request["pid"])
                else:
                    os.kill(request["pid"], signal.SIGUSR2)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in self.ranks:
                    self.ranks.remove(ended.si_pid)
                    kill_group(ended.si_pid)
                    how = "code" if ended.si_code == os.CLD_EXITED else "signal"
                    self.wire.send({"event": "exited", "pid": ended.si_pid, how: ended.si_status})
                os.waitpid(ended.si_pid, 0)
        # A rank keeps its own orphans, so these have outlived theirs.
        for orphan in set(own_children()) - self.ranks - self.started_by_import:
            kill_group(orphan)

    def fork(self, descriptor: int, log: str, stacks: str) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        server = os.getpid()
        pid = os.fork()
        if pid == 0:
            self.become_rank(server, descriptor, log, stacks)
        os.close(descriptor)
        self.ranks.add(pid)
        self.wire.send({"event": "forked", "pid": pid})

    def become_rank(self, server: int, descriptor: int, log: str, stacks: str) -> NoReturn:
        try:
            os.setpgid(0, 0)
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            prctl(_PR_SET_CHILD_SUBREAPER, 1)
            if os.getppid() != server:
                os._exit(1)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self.wire.socket.close()
            output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.dup2(output, 1)
            os.dup2(output, 2)
            for unused in (output, *self.wakeup):
                os.close(unused)
            dump = os.open(stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            faulthandler.enable(dump)
            faulthandler.register(signal.SIGUSR2, dump)
            from .rank import Rank

            Rank(Wire(descriptor), self.subjects).serve()
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


def end_descendants() -> None:
    """Orphans come to this process, so killing its children until none is left ends them all."""
    while children := own_children():
        for pid in children:
            kill_group(pid)
        for pid in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def import_torch() -> dict[str, Any] | None:
    """Returns what went wrong."""
    importing = "torch"
    # These imports make little garbage, and the search for it takes a sixth of their time.
    gc.disable()
    try:
        importlib.import_module("torch")
        importing = "torch.distributed"
        importlib.import_module("shardcheck._rank.rank")
        importlib.import_module("shardcheck._steps.hooks").watch_state_calls()
        importlib.import_module("shardcheck._rank.warming").warm_up()
    except BaseException as error:
        return {"importing": importing, **describe_error(error)}
    gc.freeze()
    gc.enable()
    return None


def start(wire: Wire) -> None:
    # The driver may not know the file yet.
    failure = import_torch()
    request, _ = wire.receive()
    if failure:
        wire.send({"event": "raised", **failure})
        return
    adopt_late_variables()
    path = request["file"]
    torch, gpus = map(importlib.import_module, ("torch", "shardcheck._rank.gpus"))

    @functools.lru_cache(None)
    def subjects() -> Any:
        with importlib.import_module("shardcheck._observe.generators").noting_seeds():
            return import_subjects(path) if path else {}

    try:
        threads = count_threads()
        if request["preload"]:
            subjects()
        # A fork has none of its parent's threads, and would wait for ever on a pool of them.
        forkable = count_threads() <= threads and not torch.cuda.is_initialized()
        forkable = forkable and not (request["preload"] and gpus.spoils_forks())
        meeting = request["meeting"]
        met = importlib.import_module("shardcheck._rank.meeting").meet(**meeting) if meeting else {}
    except BaseException as error:
        wire.send({"event": "raised", "importing": "file", **describe_error(error)})
        return
    # From here on this process only waits on its socket, and must outlive the driver to clean up.
    prctl(_PR_SET_PDEATHSIG, 0)
    gc.freeze()
    try:
        wire.send({"event": "ready", "forkable": forkable, **met})
        Server(wire, subjects).serve()
    finally:
        end_descendants()
        shutil.rmtree(request["scratch"], ignore_errors=True)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    wire = Wire(_DRIVER_DESCRIPTOR)
    with contextlib.suppress(EOFError, ConnectionError):
        start(wire)
    end_descendants()
    os._exit(0)
