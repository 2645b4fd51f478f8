"""Mappings that go through transformers' own from_pretrained and save_pretrained."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context, MappingSubject, Subject, choice, ints
from ..blocks import unshardable_parameters
from ..meshes import cached_mesh
from .inputs import forward_outputs
from .models import Architecture
from .plans import ParallelPlan, declared_plans, parallel_plans
from .published import (
    PublishedModel,
    from_folder,
    published_state,
    published_ties,
    read_weights,
    write_weights,
)
from .shrink import DRAWN_SIZES, RUNNING_ELEMENTS_MAX, Shrunk


@contextlib.contextmanager
def on_the_ranks_device(ctx: Context) -> Iterator[None]:
    """transformers picks the machine's accelerator, and makes new process groups for each load."""

    def make_mesh(device_type: str, shape: Any, *, mesh_dim_names: Any = None) -> Any:
        return cached_mesh(ctx.mesh.device_type, tuple(shape), mesh_dim_names)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, LOCAL_RANK=str(ctx.device.index or 0)))
        stack.enter_context(mock.patch.object(dist, "init_device_mesh", make_mesh, create=True))
        stack.enter_context(
            mock.patch.object(torch._C, "_get_accelerator", lambda *_: ctx.device, create=True)
        )
        yield


def without_accelerate() -> Any:
    """A plan names the rank's device. For that transformers demands Accelerate, but calls none."""
    integration = importlib.import_module("transformers.integrations.accelerate")
    return mock.patch.object(integration, "is_accelerate_available", lambda *_: True)


@contextlib.contextmanager
def same_initialisation() -> Iterator[None]:
    """Makes what from_pretrained draws or leaves empty alike in every load, as a trace needs."""
    was_on = torch.are_deterministic_algorithms_enabled()
    # Unlike its public wrapper, this does not import the compiler. It makes `empty` give NaN.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            yield
    finally:
        torch._C._set_deterministic_algorithms(was_on)


@contextlib.contextmanager
def noting_missing_keys(missing: set[str]) -> Iterator[None]:
    """Asks the base class for them, since a model's own from_pretrained may not pass them on."""
    base = importlib.import_module("transformers").PreTrainedModel
    load = vars(base)["from_pretrained"]

    def noting(cls: Any, /, *args: Any, output_loading_info: bool = False, **options: Any) -> Any:
        model, info = load.__get__(None, cls)(*args, output_loading_info=True, **options)
        missing.update(info["missing_keys"])
        return (model, info) if output_loading_info else model

    with mock.patch.object(base, "from_pretrained", classmethod(noting)):
        yield


@torch.no_grad()
def mark_unwritten(model: Any, keys: Any) -> None:
    """transformers initialises what it did not load. NaN tells the trace that nothing came."""
    state = model.state_dict(keep_vars=True)
    for tensor in (state[key] for key in keys if key in state):
        if tensor.is_floating_point() and not tensor.is_meta:
            getattr(tensor, "_local_tensor", tensor).fill_(math.nan)


@dataclasses.dataclass(frozen=True, eq=False)
class Loader:
    """The hooks of the mapping of one architecture under one plan."""

    architecture: Architecture
    shrunk: Shrunk
    plan: ParallelPlan
    # No published checkpoint has these keys, but a save may write them beside their twins.
    ties: Mapping[str, str]

    def into(self, ctx: Context, **params: Any) -> Any:
        """from_pretrained builds the model itself, so this only brings it the case's settings."""
        order: Any = nn.Module()
        order.config = type(self.architecture.config).from_dict(self.shrunk.at(params))
        order.settings = self.plan.settings(ctx.world, params.get("beside"))
        return order

    def load(self, model: Any, state: Mapping[str, Any], ctx: Context) -> nn.Module:
        order = getattr(model, "shardcheck_order", [model])[0]
        folder = ctx.dir / f"published-{id(model)}-{ctx.rank}"
        folder.mkdir(exist_ok=True)
        write_weights({key: state[key] for key in state if key not in self.ties}, folder)
        transformers = importlib.import_module("transformers")
        # Its errors refer to a report, which is logged as a warning.
        transformers.logging.set_verbosity_warning()
        options: dict[str, Any] = {}
        missing: set[str] = set()
        if order.settings:
            options["distributed_config"] = transformers.DistributedConfig(**order.settings)
        lacks = order.settings and importlib.util.find_spec("accelerate") is None
        waiver = without_accelerate() if lacks else contextlib.nullcontext()
        with on_the_ranks_device(ctx), same_initialisation(), waiver, noting_missing_keys(missing):
            loaded = from_folder(
                type(self.architecture.whole), folder, order.config, ctx.dtype, **options
            )
        mark_unwritten(loaded, missing)
        # In a list, so that it is no child. A second load starts from it again.
        loaded.shardcheck_order = [order]
        result: nn.Module = loaded if order.settings else loaded.to(ctx.device)
        return result

    def save(self, model: Any, ctx: Context) -> dict[str, torch.Tensor]:
        folder = ctx.dir / "saved"
        with on_the_ranks_device(ctx):
            model.save_pretrained(folder, is_main_process=ctx.rank == 0)
        dist.barrier()
        return read_weights(folder) if ctx.rank == 0 else {}

    def outputs(self, model: Any, ctx: Context, **params: Any) -> Any:
        assert self.shrunk.inputs is not None
        model = model.model() if isinstance(model, PublishedModel) else model
        outputs = forward_outputs(model, self.shrunk.inputs, ctx.device)
        only = self.plan.only_output
        return {only: outputs[only]} if only in outputs else outputs


def ties_of(architecture: Architecture, shrunk: Shrunk) -> dict[str, str]:
    whole = architecture.whole
    if len(list(whole.parameters())) == len(list(whole.named_parameters(remove_duplicate=False))):
        return {}
    # The way back reports a save that fails.
    with contextlib.suppress(Exception):
        return published_ties(architecture.build(shrunk.config))
    return {}


def source_builder(architecture: Architecture, shrunk: Shrunk, ties: Mapping[str, str]) -> Any:
    @functools.lru_cache(8)
    def saved(*sizes: tuple[str, int]) -> tuple[Any, dict[str, torch.Tensor]]:
        with torch.device("cpu"), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            model = architecture.build(shrunk.at(dict(sizes)))
            try:
                return model, published_state(model)
            except Exception:
                # The way back calls save_pretrained too, and there its failure is a finding.
                unique = dict(model.named_parameters()).keys() | dict(model.named_buffers()).keys()
                return model, {k: v for k, v in model.state_dict().items() if k in unique}

    def build(**params: Any) -> nn.Module:
        model, state = saved(*((name, params[name]) for name in shrunk.drawn))
        state = {key: tensor.clone() for key, tensor in state.items()}
        return PublishedModel(model, {**state, **{alias: state[ties[alias]] for alias in ties}})

    return build


def unsaved_keys(whole: Any) -> list[str]:
    return sorted(whole.state_dict().keys() & set(whole._keys_to_ignore_on_save or ()))


def loading_subjects(title: str, architecture: Architecture, shrunk: Shrunk) -> dict[str, Subject]:
    """A mapping for each plan, named `title`_from_pretrained and the plan's suffix."""
    ties = ties_of(architecture, shrunk)
    build = source_builder(architecture, shrunk, ties)
    version = importlib.import_module("transformers").__version__
    unchecked = "" if shrunk.inputs else f"; output is not checked: {shrunk.obstacle}"
    kinds = declared_plans(architecture.whole)
    if kinds and shrunk.elements > RUNNING_ELEMENTS_MAX:
        unchecked += f"; its plans ({', '.join(kinds)}) are not checked: it stays too large"
        kinds = []
    if "fsdp" in kinds and unshardable_parameters(architecture.whole):
        unchecked += "; its FSDP plan is not checked: FSDP2 refuses one of its parameters"
        kinds.remove("fsdp")
    subjects: dict[str, Subject] = {}
    for suffix, plan in parallel_plans(kinds, shrunk.config).items():
        loader = Loader(architecture, shrunk, plan, ties)
        params: dict[str, Any] = {name: ints(*DRAWN_SIZES[name][1]) for name in shrunk.drawn}
        if plan.besides:
            params["beside"] = choice(*plan.besides)
        subjects[f"{title}_from_pretrained{suffix}"] = MappingSubject(
            build,
            params=params,
            where=lambda world, plan=plan, **drawn: plan.fits(world, drawn.get("beside")),
            into=loader.into,
            load=loader.load,
            save=loader.save,
            outputs=loader.outputs if shrunk.inputs else None,
            keeps=unsaved_keys(architecture.whole),
            about=f"transformers {version}'s from_pretrained and save_pretrained, "
            f"{plan.about}{unchecked}",
        )
    return subjects
