"""Checks a model of Llama 405B's shapes on 1,024 fake ranks, and measures the time and memory."""

from __future__ import annotations

import contextlib
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
SECONDS_MAX, MIB_MAX = 60, 2048


def family_kibibytes(pid: int) -> int:
    """The resident memory of a process and all below it, with shared pages counted once."""
    total = 0
    with contextlib.suppress(OSError):
        rollup = pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += sum(map(int, re.findall(r"^Pss:\s*(\d+)", rollup, re.MULTILINE)))
        for children in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(family_kibibytes(int(child)) for child in children.read_text().split())
    return total


def main() -> int:
    with tempfile.TemporaryDirectory() as out:
        report = pathlib.Path(out, "report.json")
        command = [SHARDCHECK, "run", str(ROOT / "suites/llama_405b.py"), "--ranks", "fake"]
        command += ["--world", "1024", "--python", sys.executable, "--out", out]
        start, peak = time.monotonic(), 0
        process = subprocess.Popen([*command, "--json", str(report)])
        while process.poll() is None:
            peak = max(peak, family_kibibytes(process.pid) // 1024)
            time.sleep(0.5)
        seconds = time.monotonic() - start
        cases = json.loads(report.read_text())["cases"]["compared"]
    print(f"exit {process.returncode}: {cases} cases in {seconds:.0f} s, with at most {peak} MiB")
    return int(process.returncode != 0 or seconds >= SECONDS_MAX or peak >= MIB_MAX)


if __name__ == "__main__":
    sys.exit(main())
