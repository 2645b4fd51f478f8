"""Usage: layouts.py FOLDER SEED CASES. Saves generated layouts on four ranks, with real torch."""

import os
import pathlib
import random
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, parallel

WORLD = 4
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.uint8]


def draw_tensor(draw, meshes):
    """The whole tensor, and what this rank holds of it."""
    shape = [draw.choice([1, 2, 3, 5, 8, 13]) for _ in range(draw.randint(0, 4))]
    whole = (torch.rand(shape) * 200).to(draw.choice(DTYPES))
    if draw.random() < 0.2:
        order = draw.sample(range(len(shape)), len(shape))
        return whole.permute(order), whole.permute(order)
    mesh = draw.choice(meshes)
    options = [Replicate(), *(Shard(dim) for dim in range(len(shape)) for _ in range(2))]
    return whole, distribute_tensor(whole, mesh, [draw.choice(options) for _ in mesh.shape])


def draw_layer(draw, mesh):
    """FSDP2 over tensor parallelism, which gives strided shards, uneven ones too."""
    layer = nn.Linear(draw.randint(1, 5), draw.randint(4, 15))
    whole = {key: value.clone() for key, value in layer.state_dict().items()}
    parallel.parallelize_module(layer, mesh["tp"], parallel.ColwiseParallel())
    return whole, fully_shard(layer, mesh=mesh["dp"]).state_dict()


def save_special_cases(rank, root, mesh):
    def save_ranks(name, state):
        (root / name).mkdir(exist_ok=True)
        torch.save(state, root / name / f"rank{rank}.pt")

    whole = {"w": torch.arange(15.0).view(5, 3), "b": torch.ones(2)}
    model = {**whole, "w": distribute_tensor(whole["w"], mesh, [Shard(0), Shard(1)])}
    if rank == 0:
        save_file(whole, root / "expected.safetensors")
    save_ranks("own-shapes", {"model": model, "loader": {"buffer": torch.arange(rank + 1)}})
    save_ranks("own-keys", {"model": model, "loader": {f"rank_{rank}": 3}})
    save_ranks("two-steps", {"model": model, "loader": {"step": rank // 3}})
    save_ranks("two-optimizers", {"model": model, "loader": model if rank < 3 else {}})
    for name, change in ("a", {}), ("other-seed", {"seed": 99}), ("other-step", {"step": 6}):
        state = {**model, "step": 5, "seed": rank, **(change if rank == 2 else {})}
        dcp.save(state, checkpoint_id=root / "alone" / name, use_collectives=False)
    stage = {f"w{rank // 2}": distribute_tensor(whole["w"], mesh["tp"], [Shard(0)])}
    save_ranks("stages", stage)
    rootless = DeviceMesh.from_group(mesh["tp"].get_group(), "cpu")
    save_ranks("rootless", {"w": distribute_tensor(whole["w"], rootless, [Shard(0)])})
    save_ranks(
        "unsorted",
        {
            "w": distribute_tensor(
                whole["b"], DeviceMesh("cpu", [[1, 0], [3, 2]]), [Replicate(), Shard(0)]
            )
        },
    )
    for name, single in ("keyed", True), ("keyed-apart", False):
        form = dcp.filesystem.SerializationFormat.SAFETENSORS
        writer = dcp.FileSystemWriter(root / name, single, serialization_format=form)
        dcp.save({**model, "step": 5}, storage_writer=writer)


def rank_main(rank, root, seed, cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=WORLD)
    named = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    grids = ([0, 1, 2, 3], [[0, 2], [1, 3]], [[[0], [1]], [[2], [3]]])
    meshes = [named, named["tp"], *(DeviceMesh("cpu", grid) for grid in grids)]
    save_special_cases(rank, root, named)
    for case in range(seed, seed + cases):
        draw = random.Random(case)
        torch.manual_seed(case)
        whole, held = draw_layer(draw, named)
        for index in range(8):
            whole[f"t{index}"], held[f"t{index}"] = draw_tensor(draw, meshes)
        folder = root / str(case)
        (folder / "ranks").mkdir(parents=True, exist_ok=True)
        state = {"model": held, "step": case, "schedule": {"milestones": [3, 9], "gamma": 0.1}}
        torch.save(state, folder / f"ranks/rank{rank}.pt", pickle_protocol=draw.randint(2, 5))
        writer = dcp.FileSystemWriter(
            folder / "dcp",
            single_file_per_rank=draw.random() < 0.7,
            thread_count=draw.randint(1, 2),
            sync_files=False,
        )
        dcp.save(state, storage_writer=writer)
        if rank == 0:
            whole = {key: value.contiguous() for key, value in whole.items()}
            save_file(whole, folder / "expected.safetensors")
    dist.destroy_process_group()


if __name__ == "__main__":
    arguments = (pathlib.Path(sys.argv[1]).resolve(), int(sys.argv[2]), int(sys.argv[3]))
    torch.multiprocessing.start_processes(rank_main, arguments, nprocs=WORLD, start_method="fork")
