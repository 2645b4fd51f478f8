"""With separate Q, K and V, Llama's adapter cannot permute fewer KV heads than ranks.

Fixed in 0.4.
"""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torchtitan.models import llama3

KEY = "layers.0.attention.qkv_linear.wk.weight"


def case(few: bool) -> None:
    config = llama3.model_registry("debugmodel").model
    heads = config.layers[0].attention.n_kv_heads = 2 if few else 4
    adapter = llama3.Llama3StateDictAdapter(config, None)
    whole = torch.randn(heads * 16, config.dim, generator=torch.Generator().manual_seed(0))
    sharded = distribute_tensor(whole, init_device_mesh("cpu", (4,)), [Shard(0)])
    (expected,), (actual,) = (adapter.to_hf({KEY: k}).values() for k in (whole, sharded))
    ranks.expect(torch.equal(actual.full_tensor(), expected), "the rows differ")


ranks.check(case, "unflatten|the rows differ", world=4)
