"""Usage: gpt2.py. Shards the hub's GPT-2 over 3 ranks, saves it with DCP, and checks the result.

It needs transformers and the network, so it is not one of the tests.
"""

import os
import pathlib
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checking import shardcheck
from huggingface_hub import hf_hub_download
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2LMHeadModel

NAME = "openai-community/gpt2"


def rank_main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    model = fully_shard(GPT2LMHeadModel.from_pretrained(NAME), mesh=init_device_mesh("cpu", (3,)))
    dcp.save({"model": model.state_dict()}, checkpoint_id=folder / "dcp")
    dist.destroy_process_group()


def passes(*arguments):
    outcome = shardcheck(*arguments)
    print(outcome.stdout, outcome.stderr)
    assert outcome.code == 0


def check(folder):
    weights = hf_hub_download(NAME, "model.safetensors")
    config = pathlib.Path(hf_hub_download(NAME, "config.json")).parent
    torch.multiprocessing.start_processes(rank_main, (folder,), nprocs=3, start_method="fork")
    # The hub's file has no head, and has causal masks that transformers no longer saves.
    passes("diff", weights, f"{folder}/dcp::model.transformer", "--exclude", "*.attn.bias")
    passes("consolidate", f"{folder}/dcp::model", folder / "out", "--config", config)
    ours, loading = GPT2LMHeadModel.from_pretrained(folder / "out", output_loading_info=True)
    assert not any(loading.values()), loading
    tokens = torch.arange(0, 50_000, 1000)[None]
    assert torch.equal(ours(tokens).logits, GPT2LMHeadModel.from_pretrained(NAME)(tokens).logits)
    print("the logits are equal")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(pathlib.Path(scratch))
