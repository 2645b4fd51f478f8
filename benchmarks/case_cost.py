"""Measures what a case costs on 2 gloo ranks, how soon a failure is noticed, and what grows.

Exits 1 if a goal is missed. docs/reference/benchmarks.md gives the method and the figures.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pathlib
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

SUBJECTS = pathlib.Path(__file__).with_name("subjects.py")
SHARDCHECK = pathlib.Path(sys.executable).with_name("shardcheck")
CASES = 2000
REPEATS = 3


@dataclasses.dataclass
class Usage:
    mebibytes: float = 0
    descriptors: int = 0


@contextlib.contextmanager
def scratch() -> Iterator[pathlib.Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield pathlib.Path(folder)


def run_bare(cases: int) -> tuple[float, float]:
    """Returns the seconds spent in the loop, and those from start to exit."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with scratch() as folder:
        start = time.monotonic()
        ranks = [
            subprocess.Popen(
                [sys.executable, str(SUBJECTS), str(rank), str(folder / "store"), str(cases)],
                env=environment,
                stdout=subprocess.PIPE,
            )
            for rank in range(2)
        ]
        loops = [float(rank.communicate()[0]) for rank in ranks]
        return max(loops), time.monotonic() - start


def start_check(subject: str, folder: pathlib.Path) -> subprocess.Popen[bytes]:
    options = ["--property", "load", "--world", "2", "--cases", str(CASES), "--device", "cpu"]
    return subprocess.Popen(
        [str(SHARDCHECK), "run", f"{SUBJECTS.resolve()}::{subject}", *options, "--json", "r.json"],
        cwd=folder,
        env={**os.environ, "BENCHMARK_FOLDER": str(folder)},
        stdout=subprocess.DEVNULL,
    )


def family(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(process.name))
    members = [root]
    for member in members:
        members.extend(children.get(member, ()))
    return members


def measure_usage(root: int) -> Usage:
    """Of a process and all below it. Pages that they share are counted once."""
    usage = Usage()
    for pid in family(root):
        with contextlib.suppress(OSError):
            for line in pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
                if line.startswith("Pss_Anon:"):
                    usage.mebibytes += int(line.split()[1]) / 1024
            usage.descriptors += len(os.listdir(f"/proc/{pid}/fd"))
    return usage


def run_checked() -> tuple[float, Usage, Usage]:
    """Returns the seconds for all cases, and the usage after a tenth of them and near the end."""
    with scratch() as folder:
        check, samples = start_check("correct", folder), []
        while check.poll() is None:
            samples.append((time.monotonic(), measure_usage(check.pid)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                check.wait(2)
        end = time.monotonic()
        report = json.loads((folder / "r.json").read_text())
    assert check.returncode == 0 and report["cases"]["compared"] == CASES, report
    seconds: float = report["checks"][0]["seconds"]
    early = next(usage for at, usage in samples if at > end - 0.9 * seconds)
    late = next(usage for at, usage in reversed(samples) if at < end - 0.5)
    return seconds, early, late


def seconds_to_notice(subject: str) -> float:
    """From just before rank 1 fails until the driver has ended rank 0, which waits for it."""
    with scratch() as folder:
        check, peer = start_check(subject, folder), folder / "peer"
        while not (peer.exists() and peer.read_text().endswith("\n")):
            assert check.poll() is None, "the check ended before its rank failed"
            time.sleep(0.01)
        watch = os.pidfd_open(int(peer.read_text()))
        (folder / "watching").touch()
        select.select([watch], [], [])
        seconds = time.monotonic() - float((folder / "failed").read_text())
        os.close(watch)
        check.send_signal(signal.SIGINT)
        check.wait()
    return seconds


def main() -> int:
    # Half of the bare loop runs before the check and half after, so that drift cancels.
    first_half = run_bare(CASES // 2)[0]
    checked, early, late = run_checked()
    bare = first_half + run_bare(CASES // 2)[0]
    cold = statistics.median(run_bare(1)[1] for _ in range(REPEATS))
    raised, died = (
        max(seconds_to_notice(subject) for _ in range(REPEATS)) for subject in ("raising", "dying")
    )
    print(f"a case: {1000 * checked / CASES:.1f} ms checked, {1000 * bare / CASES:.1f} ms bare,")
    print(f"        {1000 * cold:.0f} ms in new interpreters")
    print(f"after a tenth of {CASES} cases: {early.mebibytes:.0f} MiB, {early.descriptors} files")
    goals = [
        ("case / bare warm loop", checked / bare, 1.5),
        ("case / new interpreters", checked / CASES / cold, 0.01),
        ("seconds to notice an exception", raised, 0.2),
        ("seconds to notice a dead rank", died, 0.2),
        ("memory at the end / after a tenth", late.mebibytes / early.mebibytes, 1.05),
        ("descriptors gained", late.descriptors - early.descriptors, 0),
    ]
    for name, figure, goal in goals:
        print(f"{name:36}{figure:9.4g}   at most {goal:<6}{'ok' if figure <= goal else 'MISSED'}")
    return int(any(figure > goal for _, figure, goal in goals))


if __name__ == "__main__":
    sys.exit(main())
