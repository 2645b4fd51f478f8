"""Flux's adapter keeps an index's file numbers as text, so an export by that index raises."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import json

import ranks
import torch
from torch.distributed import checkpoint
from torch.distributed.checkpoint._consolidate_hf_safetensors import (
    consolidate_safetensors_files_on_every_rank,
)
from torchtitan.models.flux.state_dict_adapter import FluxStateDictAdapter


def case(indexed: bool) -> None:
    if indexed:
        index = {"weight_map": {"proj_out.bias": "model-00001-of-00001.safetensors"}}
        pathlib.Path("model.safetensors.index.json").write_text(json.dumps(index))
    files = FluxStateDictAdapter(None, ranks.folder()).fqn_to_index_mapping
    if files is not None:
        # As CheckpointManager exports when there is an index.
        writer = checkpoint.HuggingFaceStorageWriter("parts", files, save_distributed=True)
        checkpoint.save({"proj_out.bias": torch.ones(2)}, storage_writer=writer)
        consolidate_safetensors_files_on_every_rank("parts", ranks.folder(), files)


ranks.check(case, "TypeError", world=1)
