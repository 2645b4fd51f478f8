"""Checks pretrained GPT-2 and ViT on 2 and 3 ranks, and measures the driver's peak memory.

Usage: pretrained.py PYTHON_WITH_TRANSFORMERS [RUN...]. It downloads both models, about 850 MiB.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

ROOT = pathlib.Path(__file__).resolve().parents[1]
SHARDCHECK = os.environ.get("SHARDCHECK", str(ROOT / ".venv/bin/shardcheck"))
DRIVER_MIB_MAX = 256

# The arguments of each run, and the exit code that it must have.
RUNS = {
    "gpt2": (["hf:openai-community/gpt2", "--pretrained", "--property", "load"], 0),
    "vit": (["hf:google/vit-base-patch16-224", "--pretrained", "--property", "load"], 0),
    "resized": ([f"{ROOT}/examples/pretrained/vit.py::vit", "--property", "resize"], 0),
    "faulty": ([f"{ROOT}/examples/pretrained/vit.py::vit_faulty", "--property", "resize"], 1),
}


def run_watched(command: list[str], **options: Any) -> tuple[int, float]:
    """The exit code, and the kernel's high-water mark of the process's resident size in MiB."""
    process = subprocess.Popen(command, **options)
    kibibytes = 0
    while process.poll() is None:
        with contextlib.suppress(OSError):
            status = pathlib.Path(f"/proc/{process.pid}/status").read_text()
            kibibytes = max([kibibytes, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        time.sleep(0.02)
    return process.returncode, kibibytes / 1024


def main() -> int:
    python, *names = sys.argv[1:]
    failed = False
    for name in names or RUNS:
        arguments, expected = RUNS[name]
        with tempfile.TemporaryDirectory() as out:
            options = ["--python", python, "--world", "2,3", "--cases", "2", "--timeout", "600"]
            before = os.times()
            code, peak = run_watched([SHARDCHECK, "run", *arguments, *options, "--out", out])
            after = os.times()
        wall, cpu = after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])
        print(f"{name}: exit {code} in {wall:.0f} s ({cpu:.0f} s of CPU)", end="; ")
        print(f"the driver peaked at {peak:.0f} MiB\n", flush=True)
        failed |= code != expected or peak >= DRIVER_MIB_MAX
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
