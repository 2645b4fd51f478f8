"""Holds SmolLM2-135M to torchtitan's conversion of it, with `diff --rearranged`.

Usage: converted_model.py [--build DIR] [--keep DIR], with an interpreter that has torchtitan 0.4.
It downloads 260 MiB, and exits 1 unless the right conversion passes with at most 20 rules, and one
with a layer that is permuted by the wrong head count fails for that layer alone.
"""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, WIDTH, HEADS, KV_HEADS, HIDDEN = 30, 576, 9, 3, 1536
RULES_MAX, ODD_LAYER = 20, 17


def make_adapter() -> Any:
    flavors = importlib.import_module("torchtitan.models.llama3.flavors")
    adapters = importlib.import_module("torchtitan.models.llama3.state_dict_adapter")
    config = flavors._debugmodel("flex", seq_len=8, parallelism=flavors.ParallelismConfig())
    config.dim, config.enable_weight_tying = WIDTH, True
    config.layers = flavors._build_llama3_layers(
        n_layers=LAYERS,
        dim=WIDTH,
        n_heads=HEADS,
        n_kv_heads=KV_HEADS,
        hidden_dim=HIDDEN,
        rope=flavors.ComplexRoPE.Config(dim=WIDTH // HEADS, max_context_length=8),
        attn_backend="flex",
        enable_sp=False,
    )
    return adapters.Llama3StateDictAdapter(config, None)


def diff(build: Path, expected: str, actual: Path) -> dict[str, Any]:
    report = actual.with_suffix(".json")
    words = [build / "shardcheck", "diff", expected, actual, "--rearranged", "--json", report]
    subprocess.run(list(map(str, words)), check=False)
    return dict(json.loads(report.read_text()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--keep", type=Path, help="a folder for the two conversions")
    arguments = parser.parse_args()
    source = importlib.import_module("huggingface_hub").hf_hub_download(MODEL, "model.safetensors")
    adapter, state = make_adapter(), load_file(source)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        torch.save(adapter.from_hf(dict(state)), folder / "right.pt")
        # The adapter undoes the second permutation, which leaves the one by the wrong count.
        key = f"model.layers.{ODD_LAYER}.self_attn.k_proj.weight"
        state[key] = adapter._permute(adapter._reverse_permute(state[key], 2 * KV_HEADS), KV_HEADS)
        torch.save(adapter.from_hf(state), folder / "wrong.pt")
        right = diff(arguments.build, source, folder / "right.pt")
        wrong = diff(arguments.build, source, folder / "wrong.pt")
    named = [key for finding in wrong["findings"] for key in finding["keys"]]
    passes = right["verdict"] == "agree" and len(right["rules"]) <= RULES_MAX
    return 0 if passes and named and all(f".{ODD_LAYER}." in key for key in named) else 1


if __name__ == "__main__":
    sys.exit(main())
