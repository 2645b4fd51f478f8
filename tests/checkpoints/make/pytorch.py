"""Usage: pytorch.py FOLDER. Saves with torch, Lightning and huggingface_hub, on up to 4 ranks."""

import argparse
import os
import pathlib
import sys
import tempfile

import numpy
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from sample import Net, describe
from torch.distributed._shard import sharded_tensor
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

TORCH = f"torch {torch.__version__}"


def save_views(root):
    base = torch.randn(4, 6)
    tensors = {
        "base": base,
        "tied": base,
        "turned": base.t(),
        "stepped": base[1::2, ::3],
        "expanded": base[:1].expand(3, 6),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 2, dtype=torch.bfloat16),
        "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
        "negated": torch.randn(3, dtype=torch.complex64).conj().imag,
    }
    expected = {key: value.resolve_conj().resolve_neg() for key, value in tensors.items()}
    extras = {
        "step": 3,
        "betas": (0.9, 0.999),
        "args": argparse.Namespace(name="run", tags={"b", "a"}, blob=b"\x00\xff"),
        "history": numpy.arange(3.0),
        "best": numpy.float64(0.25),
    }
    expected["history"] = torch.from_numpy(extras["history"])
    for name, options in {
        "save-zip": {},
        "save-protocol5": {"pickle_protocol": 5},
        "save-legacy": {"_use_new_zipfile_serialization": False},
    }.items():
        describe(root / name, expected, path="model.pt", writer=f"{TORCH}, torch.save, {options}")
        torch.save({**tensors, **extras}, root / name / "model.pt", **options)


def save_with_libraries(root):
    import huggingface_hub
    import lightning

    state = {key: value.clone() for key, value in Net().state_dict().items()}
    for name, safe in (("hf-safetensors-index", True), ("hf-bin-index", False)):
        writer = f"huggingface_hub {huggingface_hub.__version__}, save_torch_state_dict"
        describe(root / name, state, path="model", writer=writer)
        (root / name / "model").mkdir()
        huggingface_hub.save_torch_state_dict(
            state, root / name / "model", max_shard_size=500, safe_serialization=safe
        )

    class Lit(lightning.LightningModule, Net):
        forward = Net.forward

        def training_step(self, batch):
            return self(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    model = Lit()
    trainer = lightning.Trainer(max_steps=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, torch.utils.data.DataLoader([torch.arange(11)]))
    writer = f"lightning {lightning.__version__}, Trainer.save_checkpoint"
    folder = root / "lightning"
    describe(folder, model.state_dict(), path="last.ckpt", select="state_dict.", writer=writer)
    trainer.save_checkpoint(folder / "last.ckpt")


def rank_main(rank, store, root):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=4)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2, 2))
    whole = {"tiles": torch.randn(5, 3), "halves": torch.randn(7).bfloat16(), "seen": torch.ones(2)}
    state = {
        "tiles": distribute_tensor(whole["tiles"], mesh, [Shard(0), Shard(1)]),
        "halves": distribute_tensor(whole["halves"], mesh, [Replicate(), Shard(0)]),
        "seen": whole["seen"],
    }

    def sample(name, how):
        if rank == 0:
            describe(root / name, whole, path="ckpt", writer=f"{TORCH}, {how}, mesh [2, 2]")
        (root / name / "ckpt").mkdir(parents=True, exist_ok=True)
        return root / name / "ckpt"

    stepped = {**state, "step": 3}
    dcp.save(stepped, checkpoint_id=sample("dcp", "dcp.save"))
    path = sample("dcp-uncoordinated", "dcp.save with use_collectives=False")
    dcp.save(stepped, checkpoint_id=path, use_collectives=False)
    path = sample("dcp-zstd", "dcp.save with ZStandard")
    dcp.save(stepped, storage_writer=dcp.FileSystemWriter(path, _extensions=[ZStandard()]))
    path = sample("dcp-safetensors", "HuggingFaceStorageWriter")
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(path), save_distributed=True))
    torch.save(
        stepped, sample("ranks-dtensor", "torch.save") / f"model_world_size_4_rank_{rank}.pt"
    )
    rows = {0: slice(2, 5), 3: slice(0, 2)}.get(rank)
    shards = []
    if rows:
        local = whole["tiles"][rows].clone()
        shards = [sharded_tensor.Shard.from_tensor_and_offsets(local, [rows.start, 0], rank)]
    boxed = {**whole, "tiles": sharded_tensor.init_from_local_shards(shards, 5, 3)}
    torch.save(boxed, sample("ranks-sharded-tensor", "torch.save") / f"rank{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    # DCP records the path that it is given.
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    save_views(pathlib.Path())
    save_with_libraries(pathlib.Path())
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (f"{scratch}/store", pathlib.Path())
        torch.multiprocessing.start_processes(rank_main, arguments, nprocs=4, start_method="fork")
