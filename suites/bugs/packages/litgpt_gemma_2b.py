"""litgpt takes the first Gemma's "gemma-2b" for a Gemma 2, and converts its norms as those.

It exits 1 while the bug shows.
"""

import tempfile
from pathlib import Path

import torch
from litgpt.scripts.convert_hf_checkpoint import convert_hf_checkpoint
from safetensors.torch import save_file

keys = ["model.embed_tokens.weight", "model.layers.0.post_attention_layernorm.weight"]
with tempfile.TemporaryDirectory() as name:
    save_file({key: torch.ones(1) for key in keys}, Path(name, "model.safetensors"))
    convert_hf_checkpoint(Path(name), model_name="gemma-2b")
    converted = list(torch.load(Path(name, "lit_model.pth")))
assert "transformer.h.0.norm_2.weight" in converted, converted
