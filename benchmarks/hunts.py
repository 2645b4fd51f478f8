"""Hunts in four torch releases with no known list, and prints which real bugs were found, and when.

The reports stay in .shardcheck/hunts. It installs the older releases.
"""

from __future__ import annotations

import argparse
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from typing import Any

import tomli

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
OUT = ROOT / ".shardcheck/hunts"
FOUND_MIN = 24

Record = dict[str, Any]


def interpreter(release: str) -> str:
    if version("torch").partition("+")[0] == release:
        return sys.executable
    folder, numpy = f".venv-torch{release}", "numpy<2" if release == "2.3.0" else "numpy"
    packages = [f"torch=={release}", numpy, "safetensors"]
    subprocess.run([ROOT / "ci/venv", folder, *packages], check=True)
    return str(ROOT / folder / "bin/python")


def hunt(release: str, minutes: float, seed: int) -> None:
    folder = OUT / release
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [SHARDCHECK, "hunt", "--known", "none", "--python", interpreter(release)]
    command += ["--time", str(minutes * 60), "--seed", str(seed), "--out", str(folder)]
    command += ["--json", str(folder / "report.json")]
    print(f"hunting in torch {release} for {minutes:g} minutes", flush=True)
    with open(folder / "log.txt", "w") as log:
        subprocess.run(command, stdout=log, check=False)


def stands_for(finding: Record, bug: Record) -> bool:
    features = set(finding["case"]["features"])
    return (
        all(finding[field] == bug.get(field, finding[field]) for field in ("kind", "step"))
        and features.issuperset(bug["features"])
        and features.isdisjoint(bug.get("without", []))
        and re.search(bug.get("message", ""), finding["message"]) is not None
    )


def repro_exits(finding: Record, release: str, code: int) -> bool:
    command = [interpreter(release), finding["repro"]]
    return subprocess.run(command, capture_output=True, check=False).returncode == code


def report_of(release: str) -> Any:
    return json.loads((OUT / release / "report.json").read_text())


def first_find(bug: Record) -> Record | None:
    """The earliest shrunk finding whose repro script shows the bug, and passes once it is fixed."""
    groups: list[Record] = report_of(bug["shows"])["findings"]
    findings = [one for group in groups for one in (group, *group["other_symptoms"])]
    for finding in sorted(findings, key=lambda one: one["found_after"]):
        if (
            stands_for(finding, bug)
            and finding["minimal"]
            and repro_exits(finding, bug["shows"], 1)
            and ("fixed" not in bug or repro_exits(finding, bug["fixed"], 0))
        ):
            return finding
    return None


def row(bug: Record, finding: Record | None) -> str:
    title = bug["title"]
    if number := bug.get("report"):
        title += f" ([{number}](https://github.com/pytorch/pytorch/issues/{number}))"
    seconds = f"{finding['found_after']:.0f} s" if finding else "not found"
    return f"| {title} | {bug['shows']} | {seconds} | {bug.get('fixed', '')} |"


def main() -> int:
    bugs = tomli.loads((ROOT / "benchmarks/hunts.toml").read_text())["bug"]
    releases = list(dict.fromkeys(bug["shows"] for bug in bugs))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="for each release")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="*", choices=releases, help="keep the others' last reports")
    options = parser.parse_args()
    for release in releases:
        wanted = options.only is None or release in options.only
        if wanted or not (OUT / release / "report.json").exists():
            hunt(release, options.minutes, options.seed)
        report = report_of(release)
        print(f"{release}: {report['cases']['compared']} cases, {len(report['findings'])} findings")
    print("| Bug | Hunted in | Found after | Its repro passes on |\n|---|---|---|---|")
    found = 0
    for bug in bugs:
        finding = first_find(bug)
        found += finding is not None
        print(row(bug, finding), flush=True)
    print(f"found {found} of {len(bugs)}; the goal is {FOUND_MIN}")
    return int(found < FOUND_MIN)


if __name__ == "__main__":
    sys.exit(main())
