"""How long a user waits: for the starter's default run, under pytest, and with several jobs.

Goals: at most 8 imports of torch's distributed modules, pytest at most 1.5 times the command, and
eight jobs at least six times as fast as one where ranks only sleep.
"""

from __future__ import annotations

import argparse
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
IMPORTS = "import torch.distributed.checkpoint.state_dict, torch.distributed.fsdp"
SIX_SUBJECTS = """
import shardcheck as sc
from torch import nn

def linear(rows):
    return nn.Linear(2, rows)

for number in range(6):
    globals()[f"test_{number}"] = sc.subject(linear, params={"rows": sc.ints(1, 5)})
"""
SLEEPING = """
import time
import shardcheck as sc
from torch import nn

def load(model, state, ctx):
    time.sleep(1)
    model.load_state_dict(state)

sleeps = sc.subject(lambda: nn.Linear(2, 2), shard="unsharded", load=load)
"""


def seconds_of(*words: str) -> float:
    start = time.monotonic()
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def run(*words: str) -> float:
    return seconds_of(
        SHARDCHECK, "run", *words, "--python", sys.executable, "--json", "report.json"
    )


def last_report() -> dict[str, list[dict[str, float]]]:
    return dict(json.loads(pathlib.Path("report.json").read_text()))


def measure_starter() -> bool:
    seconds_of(SHARDCHECK, "init")
    imports = [seconds_of(sys.executable, "-c", IMPORTS) for _ in range(2)]
    seconds = run("subjects.py")
    imports += [seconds_of(sys.executable, "-c", IMPORTS) for _ in range(2)]
    unit = statistics.median(imports)
    print(", ".join(f"{one['property']} {one['seconds']:.1f} s" for one in last_report()["checks"]))
    print(f"the starter: {seconds:.1f} s, or {seconds / unit:.1f} imports of {unit:.1f} s (goal 8)")
    return seconds <= 8 * unit


def measure_pytest() -> bool:
    pathlib.Path("test_six.py").write_text(SIX_SUBJECTS)
    options = "--property load --cases 10 --world 2"
    os.environ["SHARDCHECK"] = SHARDCHECK
    pytest = [sys.executable, "-m", "pytest", "test_six.py", f"--shardcheck={options}"]
    turns = [(run("test_six.py", *options.split()), seconds_of(*pytest)) for _ in range(5)]
    alone, under = (statistics.median(turn[side] for turn in turns) for side in (0, 1))
    print(
        f"pytest: {under:.1f} s, or {under / alone:.2f} times the command's {alone:.1f} (goal 1.5)"
    )
    return under <= 1.5 * alone


def measure_jobs() -> bool:
    pathlib.Path("sleeping.py").write_text(SLEEPING)
    seconds = []
    for jobs in ("1", "8"):
        run("sleeping.py", "--property", "load", "--world", "1,2", "--cases", "48", "--jobs", jobs)
        seconds.append(last_report()["checks"][0]["seconds"])
    print(f"one job: {seconds[0]:.1f} s, or {seconds[0] / seconds[1]:.1f} times eight (goal 6)")
    return seconds[0] >= 6 * seconds[1]


def main() -> int:
    parts = {"starter": measure_starter, "pytest": measure_pytest, "jobs": measure_jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        missed = [name for name, measure in parts.items() if only in (None, name) and not measure()]
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
