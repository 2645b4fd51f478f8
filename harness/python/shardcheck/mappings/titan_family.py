"""A family is one small model, described twice: to transformers and to torchtitan."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import pathlib
import re
import tempfile
from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch

from ..api import choice
from ..hf.published import PublishedModel, published_state, write_weights
from ..stacks.base import import_stack
from ..stacks.titan_releases import TitanRelease

WIDTH = 32
HEADS = 4
# The rotary permutation of so many is not its own inverse. Like those of released models, a
# head's pairs divide among two or four ranks.
HEAD_WIDTH = 8
TOKENS = 9
EXPERTS_PER_TOKEN = 2


@dataclasses.dataclass(frozen=True)
class TitanSizes:
    """A case's parameters. A family draws only some."""

    layout: str = "fsdp"
    files: int = 1
    vocab: int = 12
    hidden: int = 12
    layers: int = 2
    kv: int = HEADS
    tied: bool = False
    fused: bool = True
    experts: int = 4
    q_rank: int = 0
    hashed: int = 0


TITAN_SPACES = {
    "files": choice(1, 2),
    "vocab": choice(12, 13, 22, WIDTH),
    "hidden": choice(12, 10, WIDTH),
    "kv": choice(HEADS, 2, 1),
    "tied": choice(False, True),
    "fused": choice(True, False),
    "experts": choice(4, 2, 12),
    "q_rank": choice(0, 10),
    "hashed": choice(0, 1),
}


def changed(config: Any, **fields: Any) -> Any:
    """A copy of a configuration, with those of `fields` that it has in this release."""
    known = {field.name for field in dataclasses.fields(config)}
    return dataclasses.replace(config, **{k: v for k, v in fields.items() if k in known})


def short_rope(width: int, **fields: Any) -> Any:
    """A change to a builder's argument `rope`. The flavor's kind of scaling stays."""
    lengths = dict.fromkeys(("max_seq_len", "max_context_length"), TOKENS)
    return lambda rope: changed(rope, dim=width, **lengths, **fields)


def with_arguments(module: Any, builder: str, changes: dict[str, Any]) -> Any:
    """Patches one of a flavor's builders, to be called with other sizes.

    A function in `changes` is applied to the flavor's own value. A name that the builder lacks
    belongs to another release.
    """
    real = getattr(module, builder)
    named = inspect.signature(real).parameters

    def resized(**arguments: Any) -> Any:
        for name, change in changes.items():
            if name in arguments or name in named:
                arguments[name] = change(arguments[name]) if callable(change) else change
        return real(**arguments)

    return mock.patch.object(module, builder, resized)


def token_ids(sizes: TitanSizes) -> torch.Tensor:
    return torch.randperm(sizes.vocab, generator=torch.Generator().manual_seed(0))[:TOKENS]


class TitanFamily:
    """torchtitan's side is one of its released flavors, cut down, so its constants are its own."""

    package = ""
    flavor = ""
    model_class = ""
    library = "transformers"
    drawn: Sequence[str] = ()
    options: dict[str, Any] = {"attn_backend": "flex"}  # noqa: RUF012
    # The endings of torchtitan's keys that no Hugging Face checkpoint has.
    keeps: Sequence[str] = ()
    drops: Sequence[str] = ()
    # From the keys that save_pretrained writes to those of the released checkpoints.
    renames: Sequence[tuple[str, str]] = ()
    runs = True
    forward = "the forward pass runs on the gathered weights"

    def __init__(self, release: TitanRelease) -> None:
        self.release = release
        self.flavors = release.flavors(self.package)
        if self.model_class:
            self.source_class = getattr(import_stack(self.library, "torchtitan"), self.model_class)

    @property
    def experts(self) -> bool:
        return "experts" in self.drawn

    @property
    def layouts(self) -> Sequence[str]:
        return ("fsdp", *(("ep", "tp_ep") if self.experts else ("tp",)), "pp", "hsdp")

    def spaces(self) -> dict[str, Any]:
        names = ["files", "vocab", "hidden", *self.drawn]
        # Only some releases can keep Q, K and V apart.
        if not hasattr(import_stack("torchtitan.models.common.attention", ""), "FusedQKVLinear"):
            names = [name for name in names if name != "fused"]
        return {**{name: TITAN_SPACES[name] for name in names}, "layers": TitanSizes.layers}

    def against(self) -> str:
        return f"{self.library}' {self.model_class}"

    def source_config(self, sizes: TitanSizes) -> dict[str, Any]:
        raise NotImplementedError

    def builders(self, sizes: TitanSizes) -> dict[str, dict[str, Any]]:
        """For each of the flavor's builders, the changes that `with_arguments` makes."""
        raise NotImplementedError

    def source(self, sizes: TitanSizes) -> Any:
        config = self.source_class.config_class(**self.source_config(sizes))
        model = self.source_class(config)
        return PublishedModel(model, self.released_state(model))

    def released_state(self, model: Any) -> dict[str, torch.Tensor]:
        state = published_state(model)
        for pattern, replacement in self.renames:
            state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
        return state

    def describe(self, parallelism: Any, sizes: TitanSizes) -> Any:
        release = self.release
        with contextlib.ExitStack() as stack:
            for builder, changes in self.builders(sizes).items():
                if hasattr(self.flavors, builder):
                    stack.enter_context(with_arguments(self.flavors, builder, changes))
            description = release.describe(self.package, self.flavor, parallelism, **self.options)
        self.cut_ends(release.config_of(description), sizes)
        return description

    def cut_ends(self, config: Any, sizes: TitanSizes) -> None:
        """Resizes what a flavor spells out itself, and leaves to no builder."""
        config.dim, config.vocab_size, config.enable_weight_tying = WIDTH, sizes.vocab, sizes.tied
        table = {"num_embeddings": sizes.vocab, "embedding_dim": WIDTH}
        config.tok_embeddings = changed(config.tok_embeddings, **table)
        config.norm = changed(config.norm, normalized_shape=WIDTH, dim=WIDTH)
        config.lm_head = changed(config.lm_head, in_features=WIDTH, out_features=sizes.vocab)

    def make_runnable(self, model: Any, sizes: TitanSizes) -> None:
        """Changes, alike on both sides, the generated values that a model cannot take."""

    def run_source(self, source: Any, sizes: TitanSizes) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            write_weights(source.state_dict(), pathlib.Path(folder))
            source.config.save_pretrained(folder)
            model, misfits = self.source_class.from_pretrained(
                folder,
                dtype=torch.float32,
                experts_implementation="eager",
                output_loading_info=True,
            )
        if any(misfits.values()):
            raise ValueError(f"{self.model_class} does not read the released keys: {misfits}")
        self.make_runnable(model, sizes)
        return model(input_ids=token_ids(sizes)[None], use_cache=False).logits[0]

    def run(self, model: Any, sizes: TitanSizes) -> Any:
        self.make_runnable(model, sizes)
        tokens, positions = token_ids(sizes), torch.arange(TOKENS)
        if hasattr(model, "get_attention_masks"):
            masks = model.get_attention_masks(positions[None])
            return model(tokens[None], positions=positions[None], attention_masks=masks)[0]
        metadata = model._get_attention_metadata(positions)
        return model(tokens, positions=positions, attention_metadata=metadata)
