"""Usage: xla.py FOLDER. Shards on torch_xla's CPU device; its consolidation gives the answer."""

import os
import pathlib
import sys

os.environ["PJRT_DEVICE"] = "CPU"

import torch
import torch_xla
from sample import Net, describe
from torch_xla.core import xla_model
from torch_xla.distributed import fsdp

# World size, the model's key, and the wrapper's options.
SAMPLES = {
    "xla-w3": (3, "model", {}),
    "xla-flat-w2": (2, "network", {"flatten_parameters": True}),
    "xla-rows-w2": (2, "model", {"shard_param_on_dim_0": True}),
}


def save_rank(path, key, **options):
    torch.manual_seed(0)
    model = Net()
    model.up = fsdp.XlaFullyShardedDataParallel(model.up, **options)
    model = fsdp.XlaFullyShardedDataParallel(model, **options)
    optimizer = torch.optim.Adam(p for p in model.parameters() if p.requires_grad)
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = parameter.detach().clone()
    optimizer.step()
    state = {key: model.state_dict(), "optimizer": optimizer.state_dict()}
    xla_model.save({**state, "shard_metadata": model.get_shard_metadata()}, path, master_only=False)


def make(folder, world, key, options):
    (folder / "ckpt").mkdir(parents=True, exist_ok=True)
    paths = [folder / f"ckpt/checkpoint_rank-{r:08}-of-{world:08}.pth" for r in range(world)]
    for rank, path in enumerate(paths):
        save_rank(
            path,
            key,
            sharding_groups=[list(range(world))],
            sharding_rank=rank,
            sharding_world_size=world,
            **options,
        )
    saved = [torch.load(path, weights_only=False) for path in paths]
    expected = fsdp.consolidate_sharded_state_dicts(
        [state[key] for state in saved], saved[0]["shard_metadata"]
    )
    writer = f"torch_xla {torch_xla.__version__} on its CPU device, one rank at a time, {options}"
    describe(folder, expected, path="ckpt", select=f"{key}.", writer=writer)


if __name__ == "__main__":
    for name, sample in SAMPLES.items():
        make(pathlib.Path(sys.argv[1]) / name, *sample)
