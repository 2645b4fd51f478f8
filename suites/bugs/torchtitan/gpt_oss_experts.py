"""GPT-OSS's adapter silently leaves out the experts, in both directions. Fixed in 0.4."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
from torchtitan.models import gpt_oss


def case(experts: bool) -> None:
    spec = gpt_oss.model_registry("debugmodel", attn_backend="flex")
    with torch.device("meta"):
        state = spec.model.build().state_dict()
    exported = spec.state_dict_adapter(spec.model, None).to_hf(state)
    word = "mlp.experts" if experts else "mlp.router"
    ranks.expect(any(word in key for key in exported), f"no key has {word}")


ranks.check(case, "no key has", world=1)
