"""Checks that `inspect`, `diff` and `consolidate` keep to 256 MiB, and that their time is linear.

Usage: diff_scale.py [--build DIR] [--scratch DIR] [NAME...]. It needs GNU time and 21 GiB of disk,
and exits 1 on a miss.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

MEMORY_MAX = 256 << 20
# Four times the work may take this many times the processor's time.
GROWTH_MAX = 6


def write_bytes(path: Path, shapes: list[list[int]]) -> None:
    header, size = {}, 0
    for index, shape in enumerate(shapes):
        end = size + 2 * math.prod(shape)
        header[f"w{index}"] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    block = torch.randn(1 << 24).bfloat16().view(torch.uint8).numpy().tobytes()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _ in range(size // len(block)):
            file.write(block)


def small_tensors(quarters: int) -> dict[str, torch.Tensor]:
    keys = range(25_000 * quarters)
    return {f"model.layers.{i // 100}.experts.{i % 100}.weight": torch.rand(4, 8) for i in keys}


def write_ranks(path: Path, quarters: int) -> None:
    world = 256 * quarters
    path.mkdir()
    for rank in range(world):
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
        mesh = init_device_mesh("cpu", (world,))
        state = {
            f"layers.{i}.weight": DTensor.from_local(torch.rand(4, 256), mesh, [Shard(0)])
            for i in range(100)
        }
        torch.save(state, path / f"model_world_size_{world}_rank_{rank}.pt")
        dist.destroy_process_group()


# Each writes so many quarters of its full size.
WRITERS: dict[str, Callable[[Path, int], Any]] = {
    "10-GiB": lambda path, quarters: write_bytes(path, [[4096, 4096]] * 80 * quarters),
    "4-GiB-tensor": lambda path, quarters: write_bytes(path, [[quarters << 14, 1 << 15]]),
    "keys-safetensors": lambda path, quarters: save_file(small_tensors(quarters), path),
    "keys-torch": lambda path, quarters: torch.save(small_tensors(quarters), path),
    "keys-dcp": lambda path, quarters: dcp.save(
        small_tensors(quarters), checkpoint_id=path, no_dist=True
    ),
    "1024-ranks": write_ranks,
}


def cost_of(words: list[str | Path]) -> tuple[float, int]:
    """Seconds of processor time, and the peak resident bytes. The heap is limited as well."""
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%U %S %M", *words, "--json", os.devnull],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_MAX, MEMORY_MAX)),
    )
    if done.returncode != 0:
        sys.exit(f"{words} failed: {done.stderr}")
    user, system, kibibytes = done.stderr.split()
    return float(user) + float(system), int(kibibytes) << 10


def costs_at(shardcheck: Path, scratch: Path | None, name: str, quarters: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "checkpoint")
        WRITERS[name](path, quarters)
        return {
            "inspect": min(cost_of([shardcheck, "inspect", path]) for _ in range(3)),
            "diff": min(cost_of([shardcheck, "diff", path, path]) for _ in range(3)),
            "consolidate": cost_of([shardcheck, "consolidate", path, path.with_name("out.pt")]),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WRITERS))
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--scratch", type=Path)
    arguments = parser.parse_args()
    met = True
    print(f"{'':30} {'quarter':>8} {'whole':>8} {'growth':>7} {'peak':>8}")
    for name in arguments.names or WRITERS:
        small, large = (
            costs_at(arguments.build / "shardcheck", arguments.scratch, name, quarters)
            for quarters in (1, 4)
        )
        for command, (seconds, peak) in large.items():
            before = small[command][0]
            print(
                f"{name:17} {command:12} {before:7.2f}s {seconds:7.2f}s {seconds / before:7.1f} "
                f"{peak >> 20:4} MiB",
                flush=True,
            )
            met &= peak <= MEMORY_MAX and seconds <= GROWTH_MAX * before
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
