"""What a kill and its recovery cost, against starting new interpreters for them.

Goal: at most a tenth, on a small FSDP2 trainer at 2 ranks.
"""

from __future__ import annotations

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
TRAINER = ROOT / "fixtures/sharded_trainers.py"
WORLD = 2
GOAL = 0.1


def seconds_to_start_a_world() -> float:
    """Its interpreters only import the trainer's file and what its first optimizer imports."""
    command = [sys.executable, "-c", f"import {TRAINER.stem}, torch._dynamo"]
    start = time.monotonic()
    ranks = [subprocess.Popen(command, cwd=TRAINER.parent) for _ in range(WORLD)]
    assert all(rank.wait() == 0 for rank in ranks)
    return time.monotonic() - start


def seconds_for_each_interruption() -> tuple[float, int]:
    """All the check's time counts: the trainer's steps and saves, and its straight runs too."""
    with tempfile.TemporaryDirectory() as folder:
        report = pathlib.Path(folder, "report.json")
        command = [SHARDCHECK, "run", f"{TRAINER}::twin", "--property", "preemption"]
        command += ["--world", str(WORLD), "--cases", "2", "--python", sys.executable]
        subprocess.run([*command, "--out", folder, "--json", str(report)], check=True)
        (check,) = json.loads(report.read_text())["checks"]
    return check["seconds"] / check["interruptions"], check["interruptions"]


def main() -> int:
    # One world is killed, and another recovers.
    anew = 2 * statistics.median(seconds_to_start_a_world() for _ in range(3))
    each, count = seconds_for_each_interruption()
    print(f"a kill and its recovery: {each:.2f} s, the mean of {count}")
    print(f"new interpreters for them: {anew:.2f} s")
    print(f"ratio: {each / anew:.3f} (goal {GOAL})")
    return each / anew > GOAL


if __name__ == "__main__":
    sys.exit(main())
