"""The small configurations of one architecture that cases draw for vLLM."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..api import choice, ints
from ..hf.shrink import Fitness, Shrinker, Shrunk
from ..hf.sizes import (
    VOCAB_SIZES,
    ConfigEdit,
    Proportions,
    Scope,
    config_scopes,
    drawn_paths,
    edited_config,
    shrink_layers,
)

# With eleven layers or experts, one's number is the beginning of another's.
LAYER_COUNTS = (2, 3, 5, 11)
EXPERT_COUNTS = (4, 6, 12)
# vLLM refuses a feed-forward size that its ranks do not divide.
FEED_FORWARD_SIZES = (20, 32)
KV_HEAD_COUNTS = (2, 1, 4)


def text_scope(config: Mapping[str, Any]) -> Scope:
    """The part of a configuration that describes its language model."""
    scopes = list(config_scopes(config))
    with_vocabulary = [s for s in scopes if s.having("layers") and "vocab_size" in s.values]
    return (with_vocabulary or scopes)[0]


def at_paths(scope: Scope, values: Mapping[str, Any]) -> ConfigEdit:
    return {(*scope.path, key): value for key, value in values.items()}


def layer_edits(whole: Scope, small: Scope) -> dict[int, ConfigEdit]:
    depth = whole.values.get("num_hidden_layers") or max(
        (n for n in whole.having("layers").values() if type(n) is int), default=0
    )
    counts = [key for key, value in whole.having("layers").items() if value == depth]
    # Settings of single layers hold sizes, which only the first shrinking has cut.
    if not counts or whole.values.get("per_layer_config"):
        return {}
    edits = {}
    for count in (n for n in LAYER_COUNTS if n < depth):
        edit = shrink_layers(whole, count)
        if counts[0] in edit and edit[counts[0]] >= small.values[counts[0]]:
            edits[edit[counts[0]]] = at_paths(whole, edit)
    return edits


def proposed_edits(values: Mapping[str, Any], shrunk: Shrunk) -> dict[str, dict[int, ConfigEdit]]:
    """For each parameter, the edit that gives it each of its values."""
    whole, small = text_scope(values), text_scope(shrunk.config)
    edits = {"layers": layer_edits(whole, small)}
    paths = drawn_paths(shrunk.config, "feed_forward")
    edits["intermediate_size"] = {n: dict.fromkeys(paths, n) for n in FEED_FORWARD_SIZES if paths}
    experts = {key: n for key, n in small.having("experts").items() if n == EXPERT_COUNTS[0]}
    edits["experts"] = {
        n: at_paths(small, dict.fromkeys(experts, n)) for n in EXPERT_COUNTS if experts
    }
    has_kv_heads = type(small.values.get("num_key_value_heads")) is int
    # Latent attention has no heads of its own for K and V.
    is_latent = "kv_lora_rank" in small.values
    heads = small.values.get("num_attention_heads")
    if has_kv_heads and not is_latent and heads == Proportions().heads:
        edits["kv_heads"] = {n: at_paths(small, {"num_key_value_heads": n}) for n in KV_HEAD_COUNTS}
    return edits


@dataclasses.dataclass(frozen=True)
class Sizes:
    shrunk: Shrunk
    edits: dict[str, dict[int, ConfigEdit]]

    def spaces(self) -> dict[str, Any]:
        spaces: dict[str, Any] = {name: choice(*edits) for name, edits in self.edits.items()}
        if "vocab_size" in self.shrunk.drawn:
            spaces["vocab_size"] = ints(*VOCAB_SIZES)
        return spaces

    def at(self, params: Mapping[str, Any]) -> dict[str, Any]:
        vocabulary = {name: params[name] for name in {"vocab_size"} & params.keys()}
        edits = [edits[params[name]] for name, edits in self.edits.items() if name in params]
        return edited_config(self.shrunk.at(vocabulary), edits)


def drawn_sizes(shrinker: Shrinker, shrunk: Shrunk, must_run: bool) -> Sizes:
    """Keeps the values with which the model has all its kinds of weights, and perhaps runs."""

    def fits(edit: ConfigEdit) -> bool:
        config = edited_config(shrunk.config, [edit])
        if config == shrunk.config:
            return True
        if must_run:
            return shrinker.examine(config).fitness == Fitness.RUNS
        return shrinker.examine(config, run_max=0).fitness >= Fitness.COMPLETE

    edits = {
        name: {value: edit for value, edit in options.items() if fits(edit)}
        for name, options in proposed_edits(shrinker.config, shrunk).items()
    }
    return Sizes(shrunk, {name: options for name, options in edits.items() if options})
