"""Runs the generated faults of fixtures/mutants.py with default options, and counts the caught.

A property draws the same cases whatever else runs. So each fault first gets only the property of
its hook, and the rest only if that passes.
"""

from __future__ import annotations

import concurrent.futures
import json
import os
import pathlib
import runpy
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
MUTANTS = ROOT / "fixtures/mutants.py"
PROPERTY_OF_HOOK = {"load": "load", "save": "save", "load_optimizer": "optimizer"}
CAUGHT_SHARE_MIN = 0.98


def caught(names: list[str], *options: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [SHARDCHECK, "run", *(f"{MUTANTS}::{name}" for name in names), *options]
        command += ["--python", sys.executable, "--json", "report.json"]
        code = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode
        if code not in (0, 1):
            sys.exit(f"mutations: shardcheck exited {code}")
        report = json.loads(pathlib.Path(folder, "report.json").read_text())
    return {finding["subject"] for finding in report["findings"]}


def survivors_of(hook: str, names: list[str]) -> list[str]:
    left = [name for name in names if name.startswith(hook + "__")]
    left = sorted(set(left) - caught(left, "--property", PROPERTY_OF_HOOK[hook]))
    return sorted(set(left) - caught(left)) if left else []


def main() -> int:
    sys.path.insert(0, str(MUTANTS.parent))
    names = [name for name in runpy.run_path(str(MUTANTS)) if "__" in name.strip("_")]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        false_alarm = pool.submit(caught, ["unmutated"])
        lists = pool.map(lambda hook: survivors_of(hook, names), PROPERTY_OF_HOOK)
        survivors = [name for some in lists for name in some]
    for name in survivors:
        print("not caught:", name)
    count = len(names) - len(survivors)
    print(f"caught {count} of {len(names)}; the goal is {CAUGHT_SHARE_MIN:.0%}")
    print("the correct subject", "FAILS" if false_alarm.result() else "passes")
    return int(count < CAUGHT_SHARE_MIN * len(names) or bool(false_alarm.result()))


if __name__ == "__main__":
    sys.exit(main())
