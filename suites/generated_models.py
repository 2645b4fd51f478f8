"""The models that `shardcheck hunt` draws. They are plain PyTorch, so what fails is PyTorch's."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

import shardcheck as sc

# The first of each is the plainest.
CHOICES = {
    "container": ("attributes", "sequential", "module_list", "module_dict", "nested"),
    "siblings": ("few", "twelve"),
    "names": ("plain", "module", "prefixes", "optimizer_words", "symbols"),
    "parameter": ("none", "at_root", "no_bias", "scalar", "three_dims", "in_list", "embedding"),
    "buffer": ("none", "persistent", "non_persistent", "scalar", "integer", "at_root"),
    "extra_state": ("none", "number", "dict", "tensor", "at_root"),
    "tie": ("none", "in_block", "across_blocks", "two_names", "buffers"),
    "shared_module": ("none", "alias", "repeated"),
    "frozen": ("none", "one", "block", "all"),
    "unused": ("none", "module"),
    "dtypes": ("float32", "bfloat16", "mixed", "mixed_frozen"),
    "hooks": ("none", "renaming"),
}

NAMES = {
    "plain": ("a", "b", "c"),
    "module": ("module", "module_1", "inner_module"),
    "prefixes": ("up", "up1", "1up"),
    "optimizer_words": ("state", "param_groups", "params"),
    "symbols": ("a-b", "é ü", "0"),
}


class Block(nn.Module):
    def __init__(self, rows: int, width: int, bias: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, rows, bias=bias)
        self.down = nn.Linear(rows, width, bias=bias)
        self.computes_in = torch.float32

    def forward(self, x: torch.Tensor) -> Any:
        x = x.to(self.computes_in)
        hidden = self.up(x)
        if hasattr(self, "again"):
            hidden = hidden + self.again(x)
        return self.down(hidden.tanh()) + x


class Versioned(nn.Module):
    def __init__(self, state: Any) -> None:
        super().__init__()
        self.version = state

    def get_extra_state(self) -> Any:
        return self.version

    def set_extra_state(self, state: Any) -> None:
        self.version = state


class Renaming(nn.Module):
    """Leaves its child's name out of its keys, and says so as the state-dict functions ask."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Linear(1, width, bias=False)
        self._register_state_dict_hook(Renaming.shorten)
        self._register_load_state_dict_pre_hook(Renaming.lengthen)

    def _fqn_modifiers(self) -> dict[str, str]:
        return {"weight": "inner"}

    def shorten(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        state[prefix + "weight"] = state.pop(prefix + "inner.weight")

    @staticmethod
    def lengthen(state: dict[str, Any], prefix: str, *_: Any) -> None:
        if prefix + "weight" in state:
            state[prefix + "inner.weight"] = state.pop(prefix + "weight")


class GeneratedModel(nn.Module):
    def __init__(self, blocks: dict[str, Block], container: str) -> None:
        super().__init__()
        self.container, self.order = container, list(blocks)
        if container == "attributes":
            for name, block in blocks.items():
                self.add_module(name, block)
        elif container == "module_dict":
            self.layers: Any = nn.ModuleDict(blocks)
        elif container == "module_list":
            self.layers = nn.ModuleList(blocks.values())
        elif container == "sequential":
            self.layers = nn.Sequential(*blocks.values())
        else:
            inner = {name: nn.ModuleList([block]) for name, block in blocks.items()}
            self.layers = nn.ModuleDict(inner)

    def forward(self, x: torch.Tensor) -> Any:
        if self.container == "sequential":
            return self.layers(x)
        for index, name in enumerate(self.order):
            if self.container == "attributes":
                block = getattr(self, name)
            else:
                block = self.layers[index if self.container == "module_list" else name]
            x = (block[0] if self.container == "nested" else block)(x)
        return x


class VersionedModel(GeneratedModel):
    version = 3
    get_extra_state = Versioned.get_extra_state
    set_extra_state = Versioned.set_extra_state


def add_parameter(model: Any, block: Any, kind: str, rows: int) -> None:
    if kind == "at_root":
        model.gain = nn.Parameter(torch.ones(rows))
    elif kind == "scalar":
        block.gain = nn.Parameter(torch.tensor(1.0))
    elif kind == "three_dims":
        block.kernel = nn.Parameter(torch.ones(rows, 1, 3))
    elif kind == "in_list":
        block.gains = nn.ParameterList([torch.ones(rows), torch.ones(1)])
    elif kind == "embedding":
        model.table = nn.Embedding(rows, 3)


def add_buffer(model: nn.Module, block: nn.Module, kind: str, rows: int) -> None:
    if kind != "none":
        value = torch.tensor(1.0) if kind == "scalar" else torch.ones(rows)
        value = value.long() if kind == "integer" else value
        owner = model if kind == "at_root" else block
        owner.register_buffer("scale", value, persistent=kind != "non_persistent")


def add_tie(first: Any, last: Any, kind: str) -> None:
    if kind == "in_block":
        first.again = nn.Linear(first.up.in_features, first.up.out_features, bias=False)
        first.again.weight = first.up.weight
    elif kind == "across_blocks":
        last.up.weight = first.up.weight
    elif kind == "two_names":
        first.up.same = first.up.weight
    elif kind == "buffers":
        first.up.register_buffer("mask", torch.ones(2))
        first.down.register_buffer("mask", first.up.mask)


def set_dtypes(model: nn.Module, blocks: list[Block], kind: str) -> None:
    if kind == "bfloat16":
        model.bfloat16()
    elif kind != "float32":
        blocks[0].bfloat16().requires_grad_(kind == "mixed")
    for block in blocks:
        # A tied weight takes its block along.
        block.computes_in = block.up.weight.dtype
        block.to(block.computes_in)


def run_forward(model: nn.Module, ctx: sc.Context, width: int, **_: Any) -> Any:
    return model(torch.linspace(-1, 1, 2 * width, device=ctx.device).view(2, width))


@sc.subject(
    params={
        "rows": sc.ints(1, 9),
        "width": sc.ints(1, 5),
        "depth": sc.ints(1, 2),
        **{name: sc.choice(*options) for name, options in CHOICES.items()},
    },
    dtype=None,
    init=sc.choice("eager", "meta"),
    shard=sc.choice(
        *("fsdp2", "ddp", "fsdp1", "fsdp1_orig_params", "tp", "hsdp", "fsdp2_tp", "fsdp1_hybrid"),
        *("dtensor", "dtensor_columns", "dtensor_grid", "dtensor_replicated", "dtensor_partial"),
        *("unsharded", "pipeline", "pipeline_fsdp2", "expert", "expert_fsdp2"),
    ),
    wrappers=["checkpoint", "compile"],
    outputs=run_forward,
    properties=["load", "names", "save", "reshard", "optimizer", "refusal", "output", "leaks"],
)
def generated(rows: int, width: int, depth: int, **chosen: str) -> nn.Module:
    has = {name: chosen.get(name, options[0]) for name, options in CHOICES.items()}
    needs_two = has["tie"] == "across_blocks" or has["shared_module"] == "repeated"
    needs_two |= has["dtypes"].startswith("mixed") or has["names"] == "prefixes"
    blocks = [
        Block(rows, width, has["parameter"] != "no_bias") for _ in range(max(depth, 1 + needs_two))
    ]
    first = blocks[0]
    add_tie(first, blocks[-1], has["tie"])
    if has["shared_module"] == "repeated":
        blocks.append(first)
    root = VersionedModel if has["extra_state"] == "at_root" else GeneratedModel
    model = root(dict(zip(NAMES[has["names"]], blocks)), has["container"])

    add_parameter(model, first, has["parameter"], rows)
    add_buffer(model, first, has["buffer"], rows)
    states = {
        "number": 7,
        "dict": {"seen": [1, 2], "name": "x"},
        "tensor": torch.ones(2, device="cpu"),
    }
    if has["extra_state"] in states:
        first.counter = Versioned(states[has["extra_state"]])
    if has["siblings"] == "twelve":
        model.many = nn.ModuleList(nn.Linear(1, rows, bias=False) for _ in range(12))
    if has["shared_module"] == "alias":
        first.alias = first.down
    if has["unused"] == "module":
        model.spare = nn.Linear(width, rows)
    if has["hooks"] == "renaming":
        model.renaming = Renaming(rows)
    set_dtypes(model, blocks, has["dtypes"])
    frozen = {"one": first.up.weight, "block": first, "all": model}.get(has["frozen"])
    if frozen is not None:
        frozen.requires_grad_(False)
    return model
