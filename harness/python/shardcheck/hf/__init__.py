"""The subjects of the target hf:NAME."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..api import Context, Subject, choice, ints
from ..blocks import (
    block_classes,
    can_leave_parameters_whole,
    shard_by_blocks,
    unshardable_parameters,
)
from ..errors import TargetUnavailable
from .inputs import forward_outputs
from .loading import loading_subjects
from .models import Architecture, read_architecture
from .parallel import shard_by_plan, why_no_tensor_parallel
from .shrink import DRAWN_SIZES, RUNNING_ELEMENTS_MAX, Fitness, Shrinker, Shrunk, count_elements
from .sizes import Proportions, config_scopes

# Six key-value heads can be dealt to two, three or six ranks.
TENSOR_PARALLEL_PROPORTIONS = Proportions(heads=12, splits_heads=True)
# Three layers make unequal stages, and the names of twelve experts do not sort as numbers.
LOADING_PROPORTIONS = Proportions(
    layers=3, heads=12, head_size=4, splits_heads=True, experts=12, chunk=8
)


def build_with_buffers(build: Callable[[], nn.Module]) -> nn.Module:
    """On the meta device, keeps buffers real as Accelerate does: no checkpoint has some of them."""
    if not torch.empty(0).is_meta:
        return build()
    with torch.device("cpu"):
        model = build()
    moved = {p: nn.Parameter(p.to("meta"), p.requires_grad) for p in model.parameters()}
    for module in model.modules():
        module._parameters.update(
            {k: moved[p] for k, p in module._parameters.items() if p in moved}
        )
    return model


def shrunk_subject(architecture: Architecture, shrunk: Shrunk, shard: Any, about: str) -> Subject:
    def build(**params: int) -> nn.Module:
        return build_with_buffers(lambda: architecture.build(shrunk.at(params)))

    def outputs(model: nn.Module, ctx: Context, **params: int) -> Any:
        assert shrunk.inputs is not None
        return forward_outputs(model, shrunk.inputs, ctx.device)

    name = type(architecture.whole).__name__
    about = f"PyTorch's loads and saves of {name} cut to {shrunk.elements:,} values; {about}"
    if shrunk.inputs is None:
        about += f"; output is not checked: {shrunk.obstacle}"
    return Subject(
        build,
        params={name: ints(*DRAWN_SIZES[name][1]) for name in shrunk.drawn},
        init=choice("eager", "meta"),
        shard=shard,
        outputs=outputs if shrunk.inputs else None,
        about=about,
    )


def require_shardable(name: str, whole: nn.Module) -> None:
    if unshardable_parameters(whole) and not can_leave_parameters_whole():
        raise TargetUnavailable(
            f"hf:{name} has parameters that FSDP2 cannot shard, and torch {torch.__version__} "
            "cannot leave them out; use torch 2.7 or later"
        )


def hf_subjects(name: str, title: str, trust_remote_code: bool = False) -> dict[str, Subject]:
    """`title` and `title`_tp, which take PyTorch's routes, and the mappings of loading.py."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        architecture = read_architecture(name, trust_remote_code)
        whole = architecture.whole
        shrinker = Shrinker(architecture.build, architecture.values, whole)
        shrunk = shrinker.shrink(Proportions())
        why_not = why_no_tensor_parallel(whole)
        split = None if why_not else shrinker.shrink(TENSOR_PARALLEL_PROPORTIONS)
        is_small = shrunk.elements <= RUNNING_ELEMENTS_MAX
        spread = shrinker.shrink(LOADING_PROPORTIONS) if is_small else shrunk
    if shrunk.fitness < Fitness.COMPLETE:
        raise TargetUnavailable(
            f"hf:{name} cannot be shrunk from its {count_elements(whole):,} values: "
            f"{shrunk.obstacle}; give a folder with a small config.json of it, or write a subject"
        )
    require_shardable(name, whole)
    if split is not None and split.fitness < Fitness.COMPLETE:
        why_not = f"it cannot be shrunk for tensor parallelism: {split.obstacle}"
    about = f"FSDP2 by {', '.join(sorted(block_classes(whole))) or 'the whole model'}"
    about += f"; {why_not}" if why_not else ""
    subjects = {title: shrunk_subject(architecture, shrunk, shard_by_blocks, about)}
    if split is not None and not why_not:
        about = "its own tensor-parallel plan"
        subject = shrunk_subject(architecture, split, shard_by_plan, about)
        if any(scope.having("experts") for scope in config_scopes(split.config)):
            # Sums in another order would round a token over to another expert.
            subject = dataclasses.replace(subject, dtype="float32")
        subjects[f"{title}_tp"] = subject
    if spread.fitness < shrunk.fitness or spread.elements > RUNNING_ELEMENTS_MAX:
        spread = shrunk
    return {**subjects, **loading_subjects(title, architecture, spread)}
