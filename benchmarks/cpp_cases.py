"""Measures how many load cases a second `shardcheck run` checks of a C++ subject on 4 ranks.

Exits 1 if the goal is missed. docs/reference/benchmarks.md gives the method and the figures.
"""

from __future__ import annotations

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile

SIMULATED_RATE_MIN = 1000
REPEATS = 3


def measure(build: pathlib.Path, target: str, ranks: str, cases: int) -> float:
    """Returns cases a second, from the command's start to its report."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--ranks", ranks, "--world", "4", "--property", "load", "--cases", str(cases)]
        command = [str(build / "shardcheck"), "run", str(build / "examples" / target), *options]
        subprocess.run(
            [*command, "--require", "split", "--json", "report.json"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        report = json.loads(pathlib.Path(folder, "report.json").read_text())
    assert report["cases"]["compared"] == cases, report
    return float(cases / report["seconds"])


def compare(build: pathlib.Path, target: str, cases: int) -> float:
    """Prints both rates, and returns the simulated one."""
    # In turns, so that a change in the machine's load falls on both.
    pairs = [
        [measure(build, target, ranks, cases) for ranks in ("sim", "gloo")] for _ in range(REPEATS)
    ]
    simulated, real = (statistics.median(rates) for rates in zip(*pairs))
    print(
        f"{target}, {cases} cases: {simulated:.0f} a second simulated, "
        f"{real:.0f} on gloo processes ({simulated / real:.1f} times as many)"
    )
    return float(simulated)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = pathlib.Path(__file__).resolve().parents[1] / "build"
    parser.add_argument("build", nargs="?", type=pathlib.Path, default=default)
    build = parser.parse_args().build.resolve()
    targets = ["shardcheck", "linear_subject", "decoder_test"]
    subprocess.run(["cmake", "--build", str(build), "--target", *targets], check=True)
    rate = compare(build, "linear_subject", 5_000)
    compare(build, "decoder_test::decoder", 1_000)
    met = rate >= SIMULATED_RATE_MIN
    print(
        f"goal, {SIMULATED_RATE_MIN} small simulated cases a second: {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
