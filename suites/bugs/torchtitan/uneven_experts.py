"""With more ranks than experts, an expert whose rows do not divide gets a wrong global shape."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models import qwen3


def case(uneven: bool) -> None:
    config = qwen3.build_model_config("debugmodel_moe", parallelism=ParallelismConfig())
    adapter = qwen3.Qwen3Model.state_dict_adapter_cls(config, None)
    rows = 10 if uneven else 12
    mesh = init_device_mesh("cpu", (3,), mesh_dim_names=("dp_shard",))
    # As torchtitan's FSDP plan lays out two experts on three ranks.
    experts = distribute_tensor(torch.zeros(2, rows, 4), mesh, [Shard(1)])
    exported = adapter.to_hf({"layers.0.feed_forward.routed_experts.w2.weight": experts})
    for expert in exported.values():
        ranks.expect(expert.shape == (rows, 4), f"an expert has the shape {tuple(expert.shape)}")


ranks.check(case, "an expert has the shape", world=3)
