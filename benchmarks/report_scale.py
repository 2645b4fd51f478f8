"""Checks that the reports of `diff` take linear time, up to 100,000 findings.

Usage: report_scale.py [--build DIR]. It needs GNU time, and exits 1 on a miss.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

FINDINGS = 100_000
# Ten times the findings may take this many times the processor's time.
GROWTH_MAX = 12.5
FORMS = ("json", "junit", "html", "markdown")


def cost_of(words: list[str | Path]) -> tuple[float, int]:
    """The least seconds of processor time of three runs, and their peak resident MiB."""

    def once() -> tuple[float, int]:
        timed: list[str | Path] = ["/usr/bin/time", "--quiet", "-f", "%U %S %M", *words]
        done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode != 1:
            sys.exit(f"{words} did not exit 1: {done.stderr}")
        user, system, kibibytes = done.stderr.split()
        return float(user) + float(system), int(kibibytes) >> 10

    return min(once() for _ in range(3))


def costs_at(shardcheck: Path, findings: int) -> dict[str, tuple[float, int]]:
    with tempfile.TemporaryDirectory() as scratch:
        sides = [Path(scratch, name) for name in ("expected", "actual")]
        for seed, path in enumerate(sides):
            values = np.random.default_rng(seed).random((findings, 4, 8), dtype=np.float32)
            save_file({f"layers.{i}.weight": tensor for i, tensor in enumerate(values)}, path)
        diff: list[str | Path] = [shardcheck, "diff", *sides]
        shards = [Path(scratch, f"{index}.json") for index in (1, 2)]
        for index, report in enumerate(shards, 1):
            words: list[str | Path] = [*diff, "--shard", f"{index}/2", "--json", report]
            subprocess.run(words, stdout=subprocess.DEVNULL)
        reports = [f"--{form}={scratch}/report.{form}" for form in FORMS]
        return {
            "diff, no report": cost_of(diff),
            "diff, every report": cost_of([*diff, *reports]),
            "merge, every report": cost_of([shardcheck, "merge", *shards, *reports]),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    shardcheck = parser.parse_args().build / "shardcheck"
    small, large = (costs_at(shardcheck, count) for count in (FINDINGS // 10, FINDINGS))
    print(f"{'':20} {'tenth':>8} {'whole':>8} {'growth':>7} {'peak':>8}")
    for name, (seconds, peak) in large.items():
        before = small[name][0]
        print(f"{name:20} {before:7.2f}s {seconds:7.2f}s {seconds / before:7.1f} {peak:4} MiB")
    return 0 if all(large[name][0] <= GROWTH_MAX * small[name][0] for name in large) else 1


if __name__ == "__main__":
    sys.exit(main())
