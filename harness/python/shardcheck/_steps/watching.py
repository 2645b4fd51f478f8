"""Steps that let the driver see and interrupt this rank's file operations."""

from __future__ import annotations

import array
import ctypes
import os
import socket
import struct
from collections.abc import Sequence

from .run import Run

_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1


def step_watch_files(
    run: Run, place: str, program: Sequence[int], number: int, flags: Sequence[int]
) -> None:
    """Installs the driver's seccomp filter, which lasts as long as the process."""
    run.watch = socket.socket(socket.AF_UNIX)
    folder = os.open(place, os.O_PATH)
    run.watch.connect(f"/proc/self/fd/{folder}/socket")
    os.close(folder)
    libc = ctypes.CDLL(None, use_errno=True)
    instructions = ctypes.create_string_buffer(bytes(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for flag in flags:
        listener = libc.syscall(number, _SECCOMP_SET_MODE_FILTER, flag, header)
        if listener >= 0:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))
            run.watch.sendmsg([struct.pack("i", run.ctx.rank)], [rights])
            os.close(listener)
            return
    raise OSError(ctypes.get_errno(), "seccomp refuses the filter")


def step_signal_watch(run: Run, signal: str) -> None:
    run.watch.sendall(signal.encode())
    run.watch.recv(1)
