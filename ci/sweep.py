"""Runs each target of the groups in sweep.toml, and prints the distinct findings.

Logs, reports and repro scripts stay in .shardcheck/sweep. Exits 1 if there is a finding, and 3 if
a target that built came to no verdict.
"""

from __future__ import annotations

import argparse
import collections
import fnmatch
import json
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from typing import Any

import tomli

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
OUT = ROOT / ".shardcheck/sweep"

Record = dict[str, Any]


def targets_of(group: Record) -> list[str]:
    listed = []
    if "list" in group:
        listed = subprocess.check_output([group["python"], group["list"]], text=True).split()
    return [*group.get("targets", []), *listed]


def resident_python(group: Record, folder: str) -> str:
    """An interpreter that imports the group's packages once for all its targets."""
    words = [sys.executable, "-IS", ROOT / "tests/e2e/resident.py", folder, os.getpid()]
    words += [" ".join(group["preload"]), ROOT / group["python"]]
    script = pathlib.Path(folder, "python")
    script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    script.chmod(0o755)
    return str(script)


def folder_of(group_name: str, target: str) -> pathlib.Path:
    return OUT / group_name / re.sub(r"[^\w.-]+", "_", target).strip("_")


def check(target: str, arguments: list[str], folder: pathlib.Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [SHARDCHECK, "run", target, *arguments, "--out", str(folder)]
    command += ["--json", str(folder / "report.json")]
    start = time.monotonic()
    with open(folder / "log.txt", "w") as log:
        code = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    result = {"target": target, "exit": code, "seconds": time.monotonic() - start}
    print(f"{target}: exit {code} in {result['seconds']:.0f} s", flush=True)
    (folder / "result.part").write_text(json.dumps(result))
    (folder / "result.part").rename(folder / "result.json")


def sweep(name: str, group: Record, only: list[str], again: bool) -> None:
    os.environ.update(group.get("environment", {}))
    if "setup" in group:
        subprocess.run([group["setup"]], check=True)
    # Each architecture's modules are compiled once, and not in every process.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        python = resident_python(group, scratch) if "preload" in group else group["python"]
        for target in targets_of(group):
            folder = folder_of(name, target)
            wanted = any(fnmatch.fnmatch(target, glob) for glob in only)
            if wanted and (again or not (folder / "result.json").exists()):
                check(target, [*group.get("options", []), "--python", python], folder)


def summarize(name: str) -> int:
    """Prints what is stored of a group, and returns the exit code that it deserves."""
    exits: dict[str, list[str]] = collections.defaultdict(list)
    findings: dict[str, list[str]] = collections.defaultdict(list)
    seconds, cases = [], 0
    for path in sorted((OUT / name).glob("*/result.json")):
        result, stored = json.loads(path.read_text()), path.with_name("report.json")
        report = json.loads(stored.read_text()) if stored.exists() else {}
        built = bool(report.get("checks")) or result["exit"] not in (2, 3)
        exits[f"exit {result['exit']}" if built else "not built"].append(result["target"])
        if built:
            seconds.append(result["seconds"])
            cases += report.get("cases", {}).get("compared", 0)
        for finding in report.get("findings", []):
            what = " ".join(finding[field] for field in ("property", "step", "code"))
            findings[what].append(finding["subject"])
    print(f"\n{name}: {len(seconds)} targets built, and {cases} cases were compared")
    if seconds:
        print(f"  median {sorted(seconds)[len(seconds) // 2]:.0f} s, most {max(seconds):.0f} s")
    for title, names in (*sorted(exits.items()), *sorted(findings.items())):
        print(f"  {title}: {len(names)}" + ("" if title == "exit 0" else f": {' '.join(names)}"))
    if findings:
        return 1
    return 0 if seconds and exits.keys() <= {"exit 0", "not built"} else 3


def main() -> int:
    os.chdir(ROOT)
    groups = tomli.loads((ROOT / "ci/sweep.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"by default all: {', '.join(groups)}")
    parser.add_argument("--only", nargs="+", default=["*"], help="globs of targets")
    parser.add_argument("--again", action="store_true", help="also those that have a result")
    parser.add_argument("--summary", action="store_true", help="only print the stored results")
    options = parser.parse_args()
    if unknown := set(options.groups) - groups.keys():
        parser.error(f"there is no group {unknown.pop()}; there are {', '.join(groups)}")
    names = options.groups or list(groups)
    environment = dict(os.environ)
    for name in [] if options.summary else names:
        sweep(name, groups[name], options.only, options.again)
        os.environ.clear()
        os.environ.update(environment)
    codes = {summarize(name) for name in names}
    return 1 if 1 in codes else max(codes)


if __name__ == "__main__":
    sys.exit(main())
