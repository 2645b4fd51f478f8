"""Qwen3.5's adapter transposes the experts, which transformers does not. Fixed in 0.4."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
from torchtitan.models import qwen3_5


def case(oblong: bool) -> None:
    spec = qwen3_5.model_registry("debugmodel_moe", moe_comm_backend="standard")
    # Both libraries keep this weight as (experts, width, hidden).
    down = torch.zeros(2, 4, 6 if oblong else 4)
    state = {"layers.0.moe.routed_experts.inner_experts.w2_EDF": down}
    (exported,) = spec.state_dict_adapter(spec.model, None).to_hf(state).values()
    ranks.expect(exported.shape == down.shape, f"the export has the shape {tuple(exported.shape)}")


ranks.check(case, "the export has the shape", world=1)
