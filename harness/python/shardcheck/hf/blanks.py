"""Guesses the settings that a model type's default configuration leaves to each released model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .sizes import ConfigEdit, Scope, config_scopes, key_role

_BY_ROLE = {"experts": 8, "chosen": 2, "groups": 1, "chosen_groups": 1, "feed_forward": 128}


def guess(scope: Scope, key: str) -> Any:
    """None leaves the setting blank."""
    heads = scope.values.get("num_attention_heads") or 1
    layers = scope.values.get("num_hidden_layers") or 0
    role = key_role(key)
    if key.endswith("layer_types"):
        return ["sparse" if key.startswith("mlp") else "full_attention"] * layers or None
    if key.endswith("vocabulary_map"):
        return {"<image>": 0}
    if key.endswith(("_budget", "_ratio")):
        return 4
    if role == "head_size":
        return scope.width() // heads or None
    if role in ("heads", "kv_heads"):
        return 1 if role == "kv_heads" and not key.startswith("num_") else heads
    return 1 if "shared" in key and role == "experts" else _BY_ROLE.get(role)


def guessed_blanks(config: Mapping[str, Any]) -> ConfigEdit:
    return {
        (*scope.path, key): guessed
        for scope in config_scopes(config)
        for key, value in scope.values.items()
        if value is None and (guessed := guess(scope, key)) is not None
    }
