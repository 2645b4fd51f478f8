"""The processes below this one. Only they are ever signalled, and never by a reusable number."""

from __future__ import annotations

import contextlib
import ctypes
import os
import pathlib
import signal
import time
from collections.abc import Iterator

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Whatever outlives its parent then becomes a child of this process, and cannot hide."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def parent_of(pid: int) -> int | None:
    try:
        return int(pathlib.Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def children_of(*parents: int) -> list[int]:
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [pid for pid in pids if parent_of(pid) in parents]


def is_descendant(pid: int | None) -> bool:
    while pid and pid != os.getpid():
        pid = parent_of(pid)
    return bool(pid)


def descriptor_count(pid: int) -> int:
    try:
        return len(os.listdir(f"/proc/{pid}/fd"))
    except OSError:
        return 0


class Handle:
    """One process, for as long as it lives. Signals to one that has ended are dropped."""

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor

    def send(self, number: int) -> bool:
        if self.descriptor is None:
            return False
        try:
            signal.pidfd_send_signal(self.descriptor, number)
        except ProcessLookupError:
            return False
        return True


@contextlib.contextmanager
def handle_of(pid: int) -> Iterator[Handle]:
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        yield Handle(None)
        return
    try:
        # Asked after opening, so the answer is about the process that the descriptor names.
        yield Handle(descriptor if is_descendant(pid) else None)
    finally:
        os.close(descriptor)


def end_orphans(spared: list[int], patience_seconds: float) -> list[str]:
    """Waits for adopted processes to end. Kills those that do not, and returns their commands."""
    deadline = time.monotonic() + patience_seconds
    commands = []
    while orphans := [pid for pid in children_of(os.getpid()) if pid not in spared]:
        for pid in orphans:
            if os.waitpid(pid, os.WNOHANG)[0] == 0 and time.monotonic() > deadline:
                command = pathlib.Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
                commands.append(command.replace("\0", " ")[:80])
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        time.sleep(0.05)
    return commands
