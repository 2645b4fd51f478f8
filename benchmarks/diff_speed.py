"""Times `shardcheck diff` on 1 GiB of cached bf16 against reading the bytes, and against Python.

Usage: diff_speed.py [--build DIR] [--scratch DIR]. It needs 4 GiB of disk, and exits 1 on a miss.
"""

from __future__ import annotations

import argparse
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

KEYS, SIDE = 32, 4096
RUNS, PYTHON_RUNS = 15, 3


def save_tiles(rank: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
    mesh = init_device_mesh("cpu", (2, 2))
    state = {
        key: distribute_tensor(value, mesh, [Shard(0), Shard(1)], src_data_rank=None)
        for key, value in load_file(folder / "base.safetensors").items()
    }
    dcp.save(state, checkpoint_id=folder / "tiles")
    dist.destroy_process_group()


def make_files(folder: Path) -> None:
    torch.set_num_threads(1)
    state = {f"layers.{i}.weight": torch.randn(SIDE, SIDE).bfloat16() for i in range(KEYS)}
    save_file(state, folder / "base.safetensors")
    shutil.copyfile(folder / "base.safetensors", folder / "equal.safetensors")
    for value in state.values():
        value.view(torch.int16).bitwise_xor_(1)
    save_file(state, folder / "nudged.safetensors")
    torch.multiprocessing.start_processes(save_tiles, (folder,), nprocs=4, start_method="fork")
    os.sync()


def compare_in_python(expected: Path, actual: Path) -> None:
    want = load_file(expected)
    if actual.is_dir():
        have = {key: torch.empty_like(value) for key, value in want.items()}
        dcp.load(have, checkpoint_id=actual, no_dist=True)
    else:
        have = load_file(actual)
    torch.testing.assert_close(have, want)


def command(words: list[str | Path], code: int = 0) -> Callable[[], None]:
    def run() -> None:
        if subprocess.run(words, stdout=subprocess.DEVNULL).returncode != code:
            sys.exit(f"{words} did not exit {code}")

    return run


def seconds_of(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(build: Path, folder: Path) -> bool:
    base = folder / "base.safetensors"
    floor = command([build / "read_and_memcmp", base, folder / "equal.safetensors"])
    # The other side, the options, the exit code, and the most that it may take over the floor.
    cases: dict[str, tuple[str, list[str], int, float | None]] = {
        "equal files": ("equal.safetensors", [], 0, 1.5),
        "all within tolerance": ("nudged.safetensors", ["--close"], 0, 2),
        "DCP on both dimensions": ("tiles", [], 0, 2),
        "all wrong, explained": ("nudged.safetensors", [], 1, None),
    }
    met = True
    print(f"{'':24} {'diff':>8} {'floor':>8} {'ratio':>6} {'Python':>8} {'speed-up':>9}")
    for name, (other, options, code, limit) in cases.items():
        diff = command([build / "shardcheck", "diff", base, folder / other, *options], code)
        # They take turns, so that both see the same load. The first turn fills the cache.
        turns = [(seconds_of(diff), seconds_of(floor)) for _ in range(RUNS + 1)][1:]
        ours, theirs = (statistics.median(times) for times in zip(*turns))
        line = f"{name:24} {ours:7.3f}s {theirs:7.3f}s {ours / theirs:6.2f}"
        if limit is not None:
            in_python = functools.partial(compare_in_python, base, folder / other)
            python = min(seconds_of(in_python) for _ in range(PYTHON_RUNS))
            line += f" {python:7.2f}s {python / ours:9.1f}"
            met &= ours <= limit * theirs and python >= 5 * ours
        print(line, flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--scratch", type=Path)
    arguments = parser.parse_args()
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        make_files(Path(folder).resolve())
        torch.set_num_threads(threads)
        return 0 if measure(arguments.build.resolve(), Path(folder)) else 1


if __name__ == "__main__":
    sys.exit(main())
