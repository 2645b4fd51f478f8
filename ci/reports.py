"""Runs the rows of suites/reports/reports.toml whose links match a glob, by default all."""

from __future__ import annotations

import fnmatch
import os
import pathlib
import re
import shutil
import subprocess
import sys
from typing import Any

import tomli

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
OUT = ROOT / ".shardcheck/reports"


def exit_code(report: dict[str, Any], release: str) -> int:
    # A downgrade would keep the later release's dependencies.
    environment = f".venv-reports-{release.replace('==', '-')}"
    install = ["ci/venv", environment, "--used", "torch", *report["packages"], release]
    subprocess.run(install, check=True)
    folder = OUT / re.sub(r"\W+", "-", f"{report['link'].rpartition('/')[2]} {release}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = [SHARDCHECK, "run", report["target"], *report.get("options", [])]
    command += ["--python", f"{environment}/bin/python", "--out", str(folder)]
    with open(folder / "log.txt", "w") as log:
        return subprocess.run(command, stdout=log, stderr=log, check=False).returncode


def main(globs: list[str]) -> int:
    os.chdir(ROOT)
    os.environ["HF_HUB_OFFLINE"] = "1"
    reports = tomli.loads((ROOT / "suites/reports/reports.toml").read_text())["report"]
    chosen = [one for one in reports if any(fnmatch.fnmatch(one["link"], g) for g in globs)]
    told_apart = 0
    for report in chosen:
        broken, fixed = (exit_code(report, report[side]) for side in ("broken", "fixed"))
        told_apart += (broken, fixed) == (1, 0)
        print(f"{report['title']}: {report['broken']} exits {broken}, {report['fixed']} {fixed}")
    print(f"{told_apart} of {len(chosen)} fail with the bug and pass without; logs are in {OUT}")
    return 0 if chosen and told_apart == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["*"]))
