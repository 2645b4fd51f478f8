"""Measures a traced case against a plain load's, and a trace's time and memory as it grows.

Exits 1 if a goal is missed. docs/reference/benchmarks.md gives the method and the figures.
"""

from __future__ import annotations

import json
import os
import pathlib
import subprocess
import sys
import tempfile

from pretrained import run_watched

SHARDCHECK = os.environ.get("SHARDCHECK", str(pathlib.Path(sys.executable).with_name("shardcheck")))
LOADS_MAX, MEBIBYTES_MAX, GROWTH_MAX = 5, 512, 1.25

SUBJECTS = """
import shardcheck as sc
import torch
from torch import nn

def layers(rows, columns):
    return nn.ModuleList(nn.Linear(columns, rows, False, dtype=torch.bfloat16) for _ in range(4))

def load(model, state, ctx):
    model.load_state_dict({{key: w.chunk(ctx.world)[ctx.rank].T for key, w in state.items()}})

shared = dict(params=dict(rows={rows}, columns={columns}), dtype="bfloat16")
plain = sc.subject(layers, load="full", properties=["load"], **shared)
traced = sc.mapping(
    layers, into=lambda ctx, rows, columns: layers(columns, rows // ctx.world), load=load, **shared
)
"""


def measure(subject: str, rows: int, columns: int, cases: int) -> tuple[float, float]:
    """The seconds of one case on 2 ranks, and the driver's peak resident MiB."""
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "layers.py").write_text(SUBJECTS.format(rows=rows, columns=columns))
        command = [SHARDCHECK, "run", f"layers.py::{subject}", "--world", "2", "--json", "r.json"]
        command += ["--cases", str(cases), "--python", sys.executable, "--timeout", "600"]
        code, peak = run_watched(command, cwd=folder, stdout=subprocess.DEVNULL)
        if code != 0:
            sys.exit(f"trace_cost: shardcheck exited {code}")
        (check,) = json.loads(pathlib.Path(folder, "r.json").read_text())["checks"]
    return check["seconds"] / cases, peak


def main() -> int:
    met, seconds = True, []
    for rows, columns, cases in (32, 32, 200), (1250, 5000, 1), (5000, 5000, 1):
        (plain, _), (traced, peak) = (measure(s, rows, columns, cases) for s in ("plain", "traced"))
        seconds.append(traced)
        met &= traced <= LOADS_MAX * plain and peak <= MEBIBYTES_MAX
        print(
            f"{4 * rows * columns:>11,} elements: {traced:.3f} s / {plain:.3f} s = "
            f"{traced / plain:.2f} plain loads, {peak:.0f} MiB",
            flush=True,
        )
    growth = seconds[2] / seconds[1]
    print(f"4 times the elements take {growth:.1f} times as long")
    return int(not met or growth > 4 * GROWTH_MAX)


if __name__ == "__main__":
    sys.exit(main())
