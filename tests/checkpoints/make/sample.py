"""What the scripts in this folder share: a small model, and the layout of a sample."""

import json
import pathlib

import torch
from safetensors.torch import save_file
from torch import nn


class Net(nn.Module):
    """Odd sizes, a tie, a frozen parameter and buffers, so that every padding rule is used."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 5)
        self.up = nn.Linear(5, 7)
        self.down = nn.Linear(7, 5)
        self.head = nn.Linear(5, 11, bias=False)
        self.head.weight = self.embed.weight
        self.down.bias.requires_grad_(False)
        self.register_buffer("scale", torch.rand(5))
        self.register_buffer("seen", torch.tensor([3, 4]))

    def forward(self, tokens):
        hidden = self.down(self.up(self.embed(tokens)))
        return self.head(hidden * self.scale.to(hidden.dtype))


def describe(folder, expected, *, path, writer, select=None, options=()):
    """Writes what the tests need beside a checkpoint: its tensors, and how to open it."""
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {key: value.detach().clone().contiguous() for key, value in expected.items()}
    save_file(tensors, folder / "expected.safetensors")
    case = {"path": path, "select": select, "options": list(options), "writer": writer}
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")
