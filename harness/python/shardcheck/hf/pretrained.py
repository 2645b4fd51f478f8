"""The subject of the target hf:NAME with --pretrained: the whole model, with its own weights."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import nn

from ..api import Context, Subject
from ..blocks import block_classes, shard_by_blocks
from ..errors import BadTarget, TargetUnavailable
from . import require_shardable
from .inputs import forward_outputs, input_shapes
from .models import Architecture, error_kinds, import_transformers, read_architecture
from .shrink import Shrinker, count_elements, error_line
from .sizes import Proportions


def build_whole(architecture: Architecture) -> Any:
    """On the meta device, buffers stay real, and each parameter is dropped as it is made."""

    def to_meta(module: nn.Module, name: str, parameter: Any) -> Any:
        if parameter is None or parameter.is_meta:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    if not torch.empty(0).is_meta:
        return architecture.build(architecture.values)
    with nn.modules.module.register_module_parameter_registration_hook(to_meta), torch.device(
        "cpu"
    ):
        return architecture.build(architecture.values)


def read_pretrained(name: str, model_class: Any) -> Any:
    try:
        return model_class.from_pretrained(name).state_dict()
    except Exception as error:
        cause = error_line(error)
        if error_kinds(error) & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "ImportError"}:
            raise TargetUnavailable(
                f"the weights of hf:{name} are not to be had ({cause}); check the network, or "
                "give a folder that has them"
            ) from None
        raise BadTarget(
            f"hf:{name} has no weights that transformers can load ({cause}); give a model that "
            "was saved with save_pretrained, or leave out --pretrained"
        ) from None


def whole_inputs(architecture: Architecture) -> Any:
    """The guess at the inputs that works for a shrunk model, at the whole one's sizes."""
    shrinker = Shrinker(architecture.build, architecture.values, architecture.whole)
    shrunk = shrinker.shrink(Proportions())
    if shrunk.inputs is None:
        return None
    with torch.device("meta"):
        small = list(input_shapes(architecture.build(shrunk.at({}))))
    whole = list(input_shapes(architecture.whole))
    fits = len(small) == len(whole) and shrunk.inputs in small
    return whole[small.index(dict(shrunk.inputs))] if fits else None


def hf_pretrained_subjects(
    name: str, title: str, trust_remote_code: bool = False
) -> dict[str, Subject]:
    if name in import_transformers(f"hf:{name}", trust_remote_code).CONFIG_MAPPING:
        raise BadTarget(
            f"hf:{name} is a model type, which has no weights; give --pretrained a model's full "
            "name, as in hf:openai-community/gpt2, or its folder"
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        architecture = read_architecture(name, trust_remote_code)
        inputs = whole_inputs(architecture)
    whole = architecture.whole
    require_shardable(name, whole)

    def outputs(model: nn.Module, ctx: Context) -> Any:
        return forward_outputs(model, inputs, ctx.device)

    saved = architecture.values.get("dtype") or architecture.values.get("torch_dtype")
    about = f"{type(whole).__name__} with its {count_elements(whole):,} pretrained values; "
    about += f"FSDP2 by {', '.join(sorted(block_classes(whole))) or 'the whole model'}"
    subject = Subject(
        lambda: build_whole(architecture),
        dtype=saved if saved in ("bfloat16", "float16") else None,
        init="meta",
        shard=shard_by_blocks,
        # The other routes of a save would gather the model on a rank.
        save="sharded",
        weights=lambda: read_pretrained(name, type(whole)),
        outputs=outputs if inputs else None,
        about=about if inputs else f"{about}; output is not checked: no inputs were found for it",
    )
    return {title: subject}
