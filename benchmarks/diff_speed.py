"""Times `diff` and `consolidate` on 1 GiB of cached bf16, against only moving the bytes.

Usage: diff_speed.py [--build DIR] [--scratch DIR] [--only NAME]. It needs 6 GiB of disk, and exits
1 on a miss.
"""

from __future__ import annotations

import argparse
import functools
import os
import resource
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
RUNS, PYTHON_RUNS, WRITING_RUNS = 15, 3, 7
MEMORY_MAX = 256 << 20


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
    save_file({key: value.normal_() for key, value in state.items()}, folder / "other.safetensors")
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
        # A limit that is set before the start would need a fork of this large process.
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY_MAX, MEMORY_MAX))
        if process.wait() != code:
            sys.exit(f"{words} did not exit {code}")

    return run


def seconds_of(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_diff(build: Path, folder: Path) -> bool:
    base = folder / "base.safetensors"
    floor = command([build / "read_and_memcmp", base, folder / "equal.safetensors"])
    # The other side, the options, the exit code, and the most that it may take over the floor.
    cases: dict[str, tuple[str, list[str], int, float]] = {
        "equal files": ("equal.safetensors", [], 0, 1.2),
        "all within tolerance": ("nudged.safetensors", ["--close"], 0, 1.4),
        "DCP on both dimensions": ("tiles", [], 0, 1.2),
        "all wrong by a step": ("nudged.safetensors", [], 1, 2),
        "all unrelated": ("other.safetensors", [], 1, 2),
        "all unrelated, --close": ("other.safetensors", ["--close"], 1, 2),
    }
    met = True
    print(f"{'':24} {'ours':>8} {'floor':>8} {'ratio':>6} {'Python':>8} {'speed-up':>9}")
    for name, (other, options, code, limit) in cases.items():
        diff = command([build / "shardcheck", "diff", base, folder / other, *options], code)
        # They take turns, so that both see the same load. The first turn fills the cache.
        turns = [(seconds_of(diff), seconds_of(floor)) for _ in range(RUNS + 1)][1:]
        ours, theirs = (statistics.median(times) for times in zip(*turns))
        line = f"{name:24} {ours:7.3f}s {theirs:7.3f}s {ours / theirs:6.2f}"
        met &= ours <= limit * theirs
        if code == 0:
            in_python = functools.partial(compare_in_python, base, folder / other)
            python = min(seconds_of(in_python) for _ in range(PYTHON_RUNS))
            line += f" {python:7.2f}s {python / ours:9.1f}"
            met &= python >= 5 * ours
        print(line, flush=True)
    return met


def rotary(weight: torch.Tensor) -> torch.Tensor:
    return weight.view(SIDE // 128, 2, 64, SIDE).transpose(1, 2).reshape(SIDE, SIDE)


def measure_rearranged(build: Path, folder: Path) -> bool:
    base, other = folder / "base.safetensors", folder / "rearranged.safetensors"
    floor = command([build / "read_and_memcmp", base, folder / "equal.safetensors"])
    state = load_file(base)
    weights = [state[f"layers.{i}.weight"] for i in range(KEYS)]
    # The tensors of the other side, and the exit code.
    cases: dict[str, tuple[Callable[[], list[torch.Tensor]], int]] = {
        "renamed": (lambda: weights, 0),
        "fused in fours": (lambda: [torch.cat(weights[i : i + 4]) for i in range(0, KEYS, 4)], 0),
        "permuted by heads": (lambda: [rotary(weight) for weight in weights], 0),
        "one not permuted": (lambda: [weights[0], *map(rotary, weights[1:])], 1),
        "transposed": (lambda: [weight.T.contiguous() for weight in weights], 0),
    }
    met = True
    for name, (convert, code) in cases.items():
        save_file({f"blocks.{i}.w": value for i, value in enumerate(convert())}, other)
        os.sync()
        diff = command([build / "shardcheck", "diff", base, other, "--rearranged"], code)
        turns = [(seconds_of(diff), seconds_of(floor)) for _ in range(RUNS + 1)][1:]
        ours, theirs = (statistics.median(times) for times in zip(*turns))
        print(f"{name:24} {ours:7.3f}s {theirs:7.3f}s {ours / theirs:6.2f}", flush=True)
        met &= ours <= 4 * theirs
        other.unlink()
    return met


def measure_consolidate(build: Path, folder: Path) -> bool:
    def seconds_to_write(words: list[str | Path], out: Path) -> float:
        seconds = seconds_of(command([*words, out]))
        out.unlink()
        os.sync()
        return seconds

    floor: list[str | Path] = [build / "copy_and_read_back", folder / "base.safetensors"]
    met = True
    for source, name in ("base.safetensors", "out.pt"), ("tiles", "out.safetensors"):
        words: list[str | Path] = [build / "shardcheck", "consolidate", folder / source]
        turns = [
            (seconds_to_write(words, folder / name), seconds_to_write(floor, folder / name))
            for _ in range(WRITING_RUNS)
        ]
        ours, theirs = (statistics.median(times) for times in zip(*turns))
        print(f"{'to ' + name:24} {ours:7.3f}s {theirs:7.3f}s {ours / theirs:6.2f}", flush=True)
        met &= ours <= 1.5 * theirs
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--scratch", type=Path)
    measures = {
        "diff": measure_diff,
        "rearranged": measure_rearranged,
        "consolidate": measure_consolidate,
    }
    parser.add_argument("--only", choices=measures)
    arguments = parser.parse_args()
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        make_files(Path(folder).resolve())
        torch.set_num_threads(threads)
        build = arguments.build.resolve()
        names = [arguments.only] if arguments.only else list(measures)
        met = [measures[name](build, Path(folder)) for name in names]
        return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
