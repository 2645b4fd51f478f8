"""A stand-in for an interpreter, which starts with torch already imported.

Every run of the command starts two interpreters, and importing torch in them costs far more than
a test's cases do. The stand-in has a resident process, which imported torch once, fork a child
that takes over its descriptors, folder and environment, and runs its `-c` program. The resident
never imports shardcheck or a test's files, so no test sees what another did.

The child is no descendant of the command, so a test of how processes end needs the interpreter
itself. This file runs without site-packages, as the stand-in and as the resident.
"""

import array
import contextlib
import fcntl
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import zlib

# The standard streams, and the driver's socket.
DESCRIPTORS = (0, 1, 2, 3)
# These are read when a process starts or imports torch. Each set of values has its own resident.
EARLY_VARIABLES = ("PYTHONHASHSEED", "MALLOC_", "OMP_", "MKL_", "OPENBLAS_", "TORCH", "PYTORCH")
REQUEST_BYTES_MAX = 1 << 20
HUGE_PAGE, MADV_COLLAPSE = 2 << 20, 25
# The program runs from here, so that no frame of this file is in a rank's stack.
RESIDENT_PROGRAM = "import sys; sys.path[0] = sys.argv.pop(); exec(__import__('resident').serve())"


def connect(folder, owner, python, modules):
    """Returns a connection to the resident, which is started if there is none."""
    early = sorted(item for item in os.environ.items() if item[0].startswith(EARLY_VARIABLES))
    name = f"{zlib.crc32(repr([python, modules, early]).encode()):08x}"
    # A socket's path may have only 107 bytes, and the folder's may have more.
    address = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}"
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with open(f"{address}.log", "a") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        if connection.connect_ex(address) != 0:
            start_resident(address, log, folder, [python, "-c", RESIDENT_PROGRAM, owner, modules])
            connection.connect(address)
        fcntl.flock(log, fcntl.LOCK_UN)
    return connection


def start_resident(address, log, folder, command):
    import subprocess

    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
    # The resident outlasts this test, so it takes none of the test's folders.
    environment = {**os.environ, "TMPDIR": folder, "PYTHONPATH": ""}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        subprocess.Popen(
            [*command, os.path.dirname(os.path.abspath(__file__))],
            stdin=listener,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )


def stand_in(folder, owner, modules, python, *arguments):
    """Ends as `python ARGUMENTS` would. Only a fork server's start goes to the resident."""
    if arguments[:1] != ("-c",) or not os.path.exists(f"/proc/self/fd/{DESCRIPTORS[-1]}"):
        os.execv(python, [python, *arguments])
    connection = connect(folder, owner, python, modules)
    request = {"arguments": arguments, "folder": os.getcwd(), "environment": dict(os.environ)}
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", DESCRIPTORS))
    try:
        connection.sendmsg([json.dumps(request).encode()], [rights])
        status = int(connection.recv(16))
    except (ConnectionError, ValueError):
        sys.exit(f"the resident interpreter has ended; its log is in {folder}")
    sys.exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status))


def use_huge_pages():
    """Most of a fork's cost is an entry for each page. Linux before 6.1 refuses."""
    import ctypes

    advise = ctypes.CDLL(None).madvise
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split() for line in maps]
    for span, mode, _, _, _, *name in regions:
        if mode == b"rw-p" and name in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in span.split(b"-"))
            for page in range(start + -start % HUGE_PAGE, end - HUGE_PAGE + 1, HUGE_PAGE):
                advise(ctypes.c_void_p(page), ctypes.c_size_t(HUGE_PAGE), MADV_COLLAPSE)


def serve():
    """Serves until the owner ends. Returns only in a child, with the program that it must run."""
    owner, modules = os.pidfd_open(int(sys.argv[1])), sys.argv[2].split()
    del sys.path[0], sys.modules[__name__]
    listener = socket.socket(fileno=0)
    before = dict(os.environ)
    for module in modules:
        importlib.import_module(module)
    set_by_imports = dict(os.environ.items() - before.items())
    gc.freeze()
    use_huge_pages()
    while owner not in select.select([owner, listener], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            os.close(owner)
            os.dup2(2, listener.detach())
            return adopt(fork_watched(connection), set_by_imports)
        connection.close()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    importlib.import_module("shutil").rmtree(os.getcwd(), ignore_errors=True)
    os._exit(0)


def fork_watched(connection):
    """Returns in a child. The parent reports the child's end, or kills it if the stand-in dies."""
    child = os.fork()
    if child == 0:
        os.setsid()
        return connection
    hangup = select.poll()
    hangup.register(connection, select.POLLRDHUP)
    hangup.register(os.pidfd_open(child), select.POLLIN)
    hangup.poll()
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    with contextlib.suppress(ConnectionError):
        connection.send(str(status).encode())
    os._exit(0)


def adopt(connection, set_by_imports):
    """Takes the stand-in's place, and returns its program."""
    with connection:
        text, received, _, _ = socket.recv_fds(connection, REQUEST_BYTES_MAX, len(DESCRIPTORS))
    # A received number may be one that another of the descriptors must take.
    moved = [fcntl.fcntl(number, fcntl.F_DUPFD, max(received) + 1) for number in received]
    for number in received:
        os.close(number)
    for number, target in zip(moved, DESCRIPTORS):
        os.dup2(number, target)
        os.close(number)
    request = json.loads(text)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(set_by_imports, **request["environment"])
    importlib.import_module("tempfile").tempdir = None
    added = [os.path.abspath(path) for path in os.getenv("PYTHONPATH", "").split(":") if path]
    sys.path[:0] = added
    if any(os.path.exists(f"{path}/sitecustomize.py") for path in added):
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    sys.path.insert(0, "")
    flag, program, *rest = request["arguments"]
    sys.argv[:] = [flag, *rest]
    return program


if __name__ == "__main__":
    stand_in(*sys.argv[1:])
