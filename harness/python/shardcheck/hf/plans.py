"""The ways in which from_pretrained can spread a model over ranks, as DistributedConfig's sizes."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any, Dict

from .sizes import counts_of

Sizes = Dict[str, int]


@dataclasses.dataclass(frozen=True)
class ParallelPlan:
    about: str
    # For a world of several ranks and one of `besides`. None if the model cannot be spread so.
    sizes: Callable[[int, Any], Sizes | None]
    # What the plan is combined with. Cases draw one as the parameter `beside`.
    besides: tuple[str, ...] = ()
    # The one output that the spread model gives, if it does not give all.
    only_output: str = ""

    def fits(self, world: int, beside: Any) -> bool:
        return world == 1 or self.sizes(world, beside) is not None

    def settings(self, world: int, beside: Any) -> Sizes:
        return {} if world == 1 else self.sizes(world, beside) or {}


def declared_plans(whole: Any) -> list[str]:
    """Of tp, ep, pp and fsdp, those that the model has and this transformers can apply."""
    settings = getattr(importlib.import_module("transformers"), "DistributedConfig", None)
    return [
        kind
        for kind in ("tp", "ep", "pp", "fsdp")
        if getattr(whole, f"_{kind}_plan", None) and hasattr(settings, f"{kind}_size")
    ]


def parallel_plans(kinds: list[str], config: Mapping[str, Any]) -> dict[str, ParallelPlan]:
    """By the suffix of their subjects. `config` is the small model's."""
    heads = functools.reduce(math.gcd, counts_of(config, "heads", "kv_heads"), 0)
    experts = functools.reduce(math.gcd, counts_of(config, "experts"), 0)
    listed = [
        len(kinds)
        for key, kinds in config.items()
        if key.startswith("layer") and type(kinds) is list
    ]
    layers = max(counts_of(config, "layers") or listed, default=1)

    def tensor(world: int, beside: None) -> Sizes | None:
        size = math.gcd(heads, world)
        if size == 1 or (size < world and "fsdp" not in kinds):
            return None
        return {"tp_size": size, **({"fsdp_size": world // size} if size < world else {})}

    def expert(world: int, beside: str) -> Sizes | None:
        if not experts or experts % world or (beside == "tp" and heads % world):
            return None
        return {"ep_size": world, f"{beside}_size": world}

    def pipeline(world: int, beside: None) -> Sizes | None:
        stages = max(count for count in range(1, layers + 1) if world % count == 0)
        size = world // stages
        if stages == 1 or (size > 1 and ("tp" not in kinds or heads % size)):
            return None
        return {"pp_size": stages, **({"tp_size": size} if size > 1 else {})}

    besides = tuple(kind for kind in ("tp", "fsdp") if kind in kinds)
    plans = {
        "tp": ParallelPlan("with its tensor-parallel plan", tensor),
        "ep": ParallelPlan("with its expert-parallel plan", expert, besides),
        "pp": ParallelPlan("with its pipeline plan", pipeline, only_output="logits"),
        "fsdp": ParallelPlan("with its FSDP plan", lambda world, _: {"fsdp_size": world}),
    }
    whole = ParallelPlan("with the whole model on each rank", lambda *_: {})
    return {"": whole, **{f"_{k}": plans[k] for k in kinds if k != "ep" or besides}}
