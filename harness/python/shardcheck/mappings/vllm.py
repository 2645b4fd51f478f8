"""vLLM's load_weights under tensor, pipeline and expert parallelism: the target vllm:NAME."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Choice, Context, Ints, Subject, choice, mapping, tolerance
from ..errors import TargetUnavailable, is_deliberate
from ..hf.models import read_architecture
from ..hf.published import as_published
from ..hf.shrink import Fitness, Shrinker, count_elements, error_line
from ..hf.sizes import Proportions, edited_config
from .vllm_engine import (
    Layout,
    build_engine,
    import_vllm,
    load_engine,
    pretended_world,
    require_vllm,
)
from .vllm_forward import engine_logits
from .vllm_sizes import Sizes, at_paths, drawn_sizes, text_scope

# Below every special token that a shrunk model keeps at the end of its vocabulary, and on both
# sides of the boundaries between the ranks' rows.
PROMPT = (5, 17, 40, 9, 33, 50, 21)
# The two packages may approximate an activation differently. Misplaced weights are far beyond this.
LOGITS_TOLERANCE = tolerance("logits", rtol=1e-3, atol=1e-3)


class VllmModel:
    """One architecture, cut small: as transformers builds it, and as vLLM does.

    `config` has settings of the language model that replace its own. Each may be a space.
    """

    def __init__(
        self, name: Any, config: Mapping[str, Any] | None = None, trust_remote_code: bool = False
    ) -> None:
        self.name = os.path.abspath(name) if os.path.isdir(name) else str(name)
        self.overrides = dict(config or {})
        self.trust_remote_code = trust_remote_code
        require_vllm()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            architecture = read_architecture(self.name, trust_remote_code, "vllm:")
            self.architecture = architecture
            shrinker = Shrinker(architecture.build, architecture.values, architecture.whole)
            shrunk = shrinker.shrink(Proportions())
            if shrunk.fitness < Fitness.COMPLETE:
                raise TargetUnavailable(
                    f"vllm:{name} cannot be shrunk from its {count_elements(architecture.whole):,} "
                    f"values: {shrunk.obstacle}; give a folder with a small config.json of it"
                )
            self.version = import_vllm().__version__
            # Buffers under other names are the engine's own.
            self.stored_names = {k.rpartition(".")[2] for k in architecture.whole.state_dict()}
            self.sizes = Sizes(shrunk, {})
            self.first, self.why_no_forward = self.first_engine()
            self.sizes = drawn_sizes(shrinker, shrunk, must_run=not self.why_no_forward)
            drawn = {key: one for key, one in self.sizes.edits.items() if not self.ignores(key)}
            self.sizes = Sizes(shrunk, drawn)

    def values(self, params: Mapping[str, Any]) -> dict[str, Any]:
        values = self.sizes.at({k: v for k, v in params.items() if k not in self.overrides})
        own = {key: params.get(key, simplest(space)) for key, space in self.overrides.items()}
        return edited_config(values, [at_paths(text_scope(values), own)])

    def plain(self, **params: Any) -> Any:
        """The transformers model."""
        return self.architecture.build(self.values(params))

    def source(self, **params: Any) -> nn.Module:
        return as_published(self.plain(**params))

    def config(self, params: Mapping[str, Any]) -> Any:
        config = type(self.architecture.config).from_dict(self.values(params))
        config.architectures = [type(self.architecture.whole).__name__]
        return config

    def build(self, layout: Layout, dtype: torch.dtype, params: Mapping[str, Any]) -> Any:
        model = build_engine(self.config(params), dtype, layout, self.trust_remote_code)
        for module in model.modules():
            module._non_persistent_buffers_set |= module._buffers.keys() - self.stored_names
        return model

    def engine(self, ctx: Context, **params: Any) -> Any:
        return self.build(layout_of(ctx.world, params), ctx.dtype, params)

    def refusal(self, layout: Layout, params: Mapping[str, Any]) -> str:
        """Why vLLM declines to build or run the model so. A case finds any other error."""
        try:
            with pretended_world(layout.tensor * layout.stages):
                model = self.build(layout, torch.float32, params)
                if layout.tensor > 1 and not self.why_no_forward:
                    run_blank(model)
        except Exception as error:
            return error_line(error) if is_refusal(error) else ""
        return ""

    def ignores(self, size: str) -> bool:
        """Whether vLLM fixes or derives a size. Other values than the model's own cannot load."""
        shapes = []
        with contextlib.suppress(Exception), pretended_world(1):
            for value in list(self.sizes.edits[size])[:2]:
                model = self.build(Layout(), torch.bfloat16, {size: value})
                shapes.append([parameter.shape for parameter in model.parameters()])
        return len(shapes) == 2 and shapes[0] == shapes[1]

    def admits(self, world: int, **params: Any) -> bool:
        stages = params.get("stages", 1)
        layers = getattr(self.config(params).get_text_config(), "num_hidden_layers", stages)
        if world % stages or stages > layers:
            return False
        if params.get("expert_parallel") and world == stages:
            return False
        return dist.is_initialized() or not self.refusal(layout_of(world, params), params)

    def first_engine(self) -> tuple[Any, str]:
        """The model on one rank, and why it has no forward pass here, if it has none."""
        with pretended_world(1):
            try:
                model = self.build(Layout(), torch.float32, {})
            except Exception as error:
                kind = type(self.architecture.whole).__name__
                raise TargetUnavailable(
                    f"vLLM {self.version} cannot build a small {kind} on the CPU "
                    f"({error_line(error)}); a type's default configuration may lack "
                    "settings that released models have, so try the name or folder of one"
                ) from None
            if "input_ids" not in (self.sizes.shrunk.inputs or {}):
                return model, "transformers' model does not run on tokens alone"
            try:
                run_blank(model)
            except Exception as error:
                return model, error_line(error)
        return model, ""


def run_blank(model: nn.Module) -> None:
    for parameter in model.parameters():
        parameter.data.zero_()
    engine_logits(model, torch.tensor(PROMPT))


def simplest(space: Any) -> Any:
    if isinstance(space, Ints):
        return space.low
    return space.options[0] if isinstance(space, Choice) else space


def is_refusal(error: Exception) -> bool:
    # pydantic wraps what the checks of vLLM's settings raise.
    if type(error).__name__ == "ValidationError":
        return True
    kinds = (ValueError, AssertionError, NotImplementedError)
    return isinstance(error, kinds) and is_deliberate(error)


def layout_of(world: int, params: Mapping[str, Any]) -> Layout:
    stages = params.get("stages", 1)
    return Layout(world // stages, stages, params.get("expert_parallel", False))


def load(model: nn.Module, state: Mapping[str, torch.Tensor], _: Context) -> None:
    load_engine(model, state.items())


def source_outputs(source: Any, ctx: Context, **_: Any) -> Any:
    tokens = torch.tensor([PROMPT], device=ctx.device)
    return {"logits": source.model()(input_ids=tokens, use_cache=False).logits[0]}


def engine_outputs(model: nn.Module, ctx: Context, **_: Any) -> Any:
    logits = engine_logits(model, torch.tensor(PROMPT))
    return None if logits is None else {"logits": logits}


def vllm_arguments(model: VllmModel) -> dict[str, Any]:
    """The arguments of `sc.mapping`, but for the source."""
    engine, why_no_forward = model.first, model.why_no_forward
    layouts = {"tensor": Layout(tensor=2), "pipeline": Layout(stages=2)}
    if engine.shardcheck_vllm_config.model_config.is_moe:
        layouts["expert"] = Layout(tensor=2, experts=True)
    refused = {name: why for name, one in layouts.items() if (why := model.refusal(one, {}))}
    params = {**model.sizes.spaces(), **model.overrides}
    if "pipeline" not in refused:
        params["stages"] = choice(1, 2, 3)
    if "expert" in layouts.keys() - refused.keys():
        params["expert_parallel"] = choice(False, True)
    about = f"vLLM {model.version}'s {type(engine).__name__}.load_weights, on the CPU"
    about += "".join(f"; vLLM refuses {name} parallelism ({why})" for name, why in refused.items())
    arguments = {"params": params, "where": model.admits, "into": model.engine, "load": load}
    if why_no_forward:
        return {**arguments, "about": f"{about}; no forward pass ran: {why_no_forward}"}
    about += "; its forward pass on text, with plain torch for its kernels, against transformers'"
    running: dict[str, Any] = {"outputs": source_outputs, "into_outputs": engine_outputs}
    return {**arguments, **running, "about": about, "tolerances": [LOGITS_TOLERANCE]}


def vllm_loader(
    name: Any,
    config: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    **arguments: Any,
) -> Subject:
    """A transformers checkpoint into vLLM. `name` is a model type, a name on the hub or a folder.

    `config` replaces settings of the language model, with constants or spaces. Further arguments
    are those of `sc.mapping`.
    """
    model = VllmModel(name, config, trust_remote_code)
    subject: Subject = mapping(model.source, **{**vllm_arguments(model), **arguments})
    return subject


def mappings_vllm_subjects(
    name: str, title: str, trust_remote_code: bool = False
) -> dict[str, Subject]:
    return {title: vllm_loader(name, trust_remote_code=trust_remote_code)}
