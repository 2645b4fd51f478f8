"""DeepSeek V4's adapter asks for a router bias in hash layers, where transformers has none."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
import transformers
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models import deepseek_v4


def case(hashed: bool) -> None:
    config = deepseek_v4.build_model_config("debugmodel", parallelism=ParallelismConfig())
    theirs = transformers.DeepseekV4Config(num_hidden_layers=4, num_hash_layers=2)
    with torch.device("meta"):
        model, source = config.build(), transformers.DeepseekV4ForCausalLM(theirs)
    wanted = model.state_dict_adapter_cls(config, None).to_hf(model.state_dict())
    layer = 0 if hashed else 3
    has = f"model.layers.{layer}.mlp.gate.e_score_correction_bias" in source.state_dict()
    ranks.expect(has or f"layers.{layer}.ffn.gate.bias" not in wanted, "a load would miss the bias")


ranks.check(case, "would miss the bias", world=1)
