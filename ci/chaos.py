"""Runs correct subjects while their ranks are stopped, continued and killed at random.

Each round is one `shardcheck run`. It must leave no process or temporary file, keep no descriptor
of a rank that is gone, and blame the subjects for nothing but the deaths that they really suffered.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import itertools
import json
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

from chaos_family import adopt_orphans, children_of, descriptor_count, end_orphans, handle_of

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
# Stops outlast every wait in the supervisor but a step's deadline.
STOP_SECONDS = (0.05, 0.3, 1.0, 2.5, 4.0, 6.0)
# How long anything may take that only a fault makes endless.
PATIENCE_SECONDS = 600
# Beside one for each rank: the standard streams, the servers' sockets and files being read.
DESCRIPTORS_SPARE = 12


@dataclasses.dataclass(frozen=True)
class Weather:
    """What a round does to the command."""

    name: str
    exit_codes: tuple[int, ...]
    # The share of the blows that kill a rank. The others stop some processes for a while.
    kills: float = 0
    # Whether the last blow stops the ranks for good, so that a step's deadline passes.
    freezes: bool = False
    # Sent to the driver while ranks are stopped.
    ending: int | None = None


WEATHERS = (
    Weather("stops", (0,)),
    Weather("kills", (0, 1, 3), kills=0.25),
    Weather("freeze", (0, 3), freezes=True),
    Weather("interrupt", (0, 3), ending=signal.SIGINT),
    Weather("stops", (0,)),
    Weather("kills", (0, 1, 3), kills=0.25),
    Weather("driver killed", (0, -signal.SIGKILL), ending=signal.SIGKILL),
)


class Round:
    def __init__(self, weather: Weather, folder: pathlib.Path, seed: int, seconds: float) -> None:
        self.weather = weather
        self.folder = folder
        self.seconds = seconds
        self.random = random.Random(seed)
        self.counts: collections.Counter[str] = collections.Counter()
        self.faults: list[str] = []
        self.excesses = 0
        (folder / "tmp").mkdir(parents=True)
        command = [SHARDCHECK, "run", str(ROOT / "fixtures/chaos_subjects.py"), "--world", "2,3"]
        command += ["--python", sys.executable, "--seed", str(seed), "--json", "report.json"]
        command += ["--time", str(seconds), "--timeout", "20" if weather.freezes else "300"]
        # torch makes its compiler's cache in TMPDIR when it is imported, and means it to stay.
        places = {"TMPDIR": str(folder / "tmp"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
        with open(folder / "output.txt", "w") as output:
            self.driver = subprocess.Popen(
                command, cwd=folder, env={**os.environ, **places}, stdout=output, stderr=output
            )

    def ranks(self) -> list[int]:
        return children_of(*children_of(self.driver.pid))

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.driver.wait(seconds)

    def stop(self, pids: list[int], seconds: float, ending: int | None = None) -> None:
        with contextlib.ExitStack() as stack:
            for pid in pids:
                handle = stack.enter_context(handle_of(pid))
                self.counts["stops"] += handle.send(signal.SIGSTOP)
                # Ranks that are stopped when the driver ends must be ended as they are.
                if ending is None:
                    stack.callback(handle.send, signal.SIGCONT)
            self.wait(seconds)
            if ending is not None:
                self.driver.send_signal(ending)
            else:
                self.count_descriptors()

    def count_descriptors(self) -> None:
        """A world that is being replaced is briefly in excess. A leak stays so."""
        servers = children_of(self.driver.pid)
        counts = [descriptor_count(self.driver.pid) - len(self.ranks())]
        counts += map(descriptor_count, servers)
        self.excesses = self.excesses + 1 if max(counts) > DESCRIPTORS_SPARE else 0
        if self.excesses == 3:
            self.faults.append(f"the driver and its servers keep {counts} spare descriptors")

    def strike(self, ranks: list[int]) -> None:
        if self.random.random() < self.weather.kills:
            with handle_of(self.random.choice(ranks)) as handle:
                self.counts["kills"] += handle.send(signal.SIGKILL)
            return
        victims = self.random.sample(ranks, self.random.randint(1, min(3, len(ranks))))
        if self.random.random() < 0.15:
            victims.append(self.random.choice([self.driver.pid, *children_of(self.driver.pid)]))
        self.stop(victims, self.random.choice(STOP_SECONDS))

    def disturb(self) -> None:
        start = time.monotonic()
        has_last_blow = self.weather.freezes or self.weather.ending is not None
        while self.driver.poll() is None:
            elapsed = time.monotonic() - start
            if elapsed > self.seconds + PATIENCE_SECONDS:
                self.faults.append("the command did not end")
                return
            self.wait(self.random.uniform(0.02, 0.4))
            if not (ranks := self.ranks()):
                continue
            if not has_last_blow or elapsed < self.seconds / 2 or len(ranks) < 3:
                self.strike(ranks)
                continue
            has_last_blow = False
            if self.weather.freezes:
                self.stop(ranks[1:], 30)
            else:
                self.stop(ranks[1:], 1, self.weather.ending)
                self.wait(PATIENCE_SECONDS)

    def judge_report(self, report: dict[str, Any]) -> None:
        self.counts["cases"] += report["cases"]["compared"]
        # PyTorch's known bugs show with or without blows, but none may excuse a hang.
        hangs = [known for known in report["known"] if known["kind"] == "hang"]
        for finding in report["findings"] + hangs:
            self.counts["findings"] += 1
            was_killed = self.counts["kills"] > 0 and "SIGKILL" in finding["message"]
            if not was_killed or finding["kind"] not in ("crash", "flaky"):
                self.faults.append(f"a false finding, {finding['kind']}: {finding['message']}")
        for check in report["checks"]:
            self.counts["inconclusive"] += len(check["inconclusive"])
        if "error" in report and "SIGKILL" not in report["error"]:
            self.faults.append(f"an error that names no killed rank: {report['error']}")

    def play(self, spared: list[int]) -> None:
        try:
            self.disturb()
        finally:
            self.driver.kill()
            code = self.driver.wait()
            # Only a killed driver leaves the cleaning to its servers.
            left = end_orphans(spared, 60 if code == -signal.SIGKILL else 0)
        self.faults += [f"a process was left: {command}" for command in left]
        self.faults += [f"{path} was left" for path in (self.folder / "tmp").iterdir()]
        if code not in self.weather.exit_codes:
            self.faults.append(f"the exit code is {code}")
        if code >= 0:
            self.judge_report(json.loads((self.folder / "report.json").read_text()))


def start_load() -> list[subprocess.Popen[bytes]]:
    """One busy process for each core. Each ends by itself if this process is killed."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    return [subprocess.Popen([sys.executable, "-c", spin]) for _ in os.sched_getaffinity(0)]


def describe(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()) if count)


def soak(options: argparse.Namespace, spared: list[int]) -> int:
    totals: collections.Counter[str] = collections.Counter()
    end = time.monotonic() + 60 * options.minutes
    for seed in itertools.count(options.seed):
        weather = WEATHERS[seed % len(WEATHERS)]
        folder = options.out.resolve() / f"round-{seed}"
        shutil.rmtree(folder, ignore_errors=True)
        played = Round(weather, folder, seed, options.round_seconds)
        played.play(spared)
        totals.update(played.counts, rounds=1, faults=len(played.faults))
        code = played.driver.returncode
        print(f"seed {seed}, {weather.name}: exit {code}; {describe(played.counts)}", flush=True)
        for fault in played.faults:
            print(f"  FAULT {fault}\n  see {folder}", flush=True)
        if not played.faults:
            shutil.rmtree(folder)
        if time.monotonic() > end:
            break
    print(f"chaos: {describe(totals)}")
    if totals["faults"]:
        return 1
    return 0 if totals["cases"] and totals["stops"] else 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--round-seconds", type=float, default=90)
    parser.add_argument("--load", action="store_true", help="keep every core busy meanwhile")
    parser.add_argument("--seed", type=int, default=0, help="the first round's")
    parser.add_argument("--out", type=pathlib.Path, default=ROOT / "build/chaos")
    options = parser.parse_args()
    adopt_orphans()
    load = start_load() if options.load else []
    try:
        return soak(options, [process.pid for process in load])
    finally:
        for process in load:
            process.kill()
            process.wait()


if __name__ == "__main__":
    sys.exit(main())
