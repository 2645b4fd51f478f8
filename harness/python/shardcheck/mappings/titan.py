"""torchtitan's Hugging Face adapters, as its trainer uses them on a sharded model."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import json
import math
import pathlib
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from ..api import MAPPING_ARGUMENTS, Context, choice, mapping
from ..compat import DTensor
from ..errors import TargetUnavailable
from ..hf.published import read_weights
from ..stacks.base import check_option, import_stack
from ..stacks.titan_releases import TitanRelease, import_titan, installed_release
from .titan_family import TitanFamily, TitanSizes
from .titan_kernels import cpu_kernels
from .titan_multimodal import Flux, KimiK3, KimiK25, MuseGlimmer, MuseSpark, Qwen35, Qwen35Moe
from .titan_text import DeepSeekV3, DeepSeekV4, GptOss, Llama3, Qwen3, Qwen3Moe

TITAN_FAMILIES: dict[str, type[TitanFamily]] = {
    "llama3": Llama3,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "qwen3_5": Qwen35,
    "qwen3_5_moe": Qwen35Moe,
    "gpt_oss": GptOss,
    "deepseek_v3": DeepSeekV3,
    "deepseek_v4": DeepSeekV4,
    "kimi_k2_7": KimiK25,
    "kimi_k3": KimiK3,
    "muse_glimmer": MuseGlimmer,
    "muse_spark": MuseSpark,
    "flux": Flux,
}
# The degrees of each layout. FSDP2 takes the ranks that are left.
TITAN_LAYOUTS: dict[str, dict[str, int]] = {
    "fsdp": {},
    "tp": {"tensor_parallel_degree": 2},
    "ep": {"expert_parallel_degree": 2},
    "tp_ep": {"tensor_parallel_degree": 2, "expert_parallel_degree": 2},
    "pp": {"pipeline_parallel_degree": 2, "num_pp_microbatches": 2},
    "hsdp": {"data_parallel_replicate_degree": 2},
}


def write_hub_folder(state: Mapping[str, torch.Tensor], folder: pathlib.Path, files: int) -> None:
    """One file, or several with an index, which also decides how torchtitan saves."""
    save_file = import_stack("safetensors.torch", "torchtitan").save_file
    names = [f"model-{number + 1:05}-of-{files:05}.safetensors" for number in range(files)]
    names = names if files > 1 else ["model.safetensors"]
    homes = {key: names[position % files] for position, key in enumerate(state)}
    folder.mkdir()
    for name in names:
        tensors = {key: state[key].cpu().contiguous() for key in state if homes[key] == name}
        save_file(tensors, folder / name, metadata={"format": "pt"})
    if files > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def whole_tensors(parts: list[Any]) -> dict[str, torch.Tensor]:
    """Every stage's parameters and buffers, past any hook of the state dict."""
    own = {
        key: (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().cpu()
        for part in parts
        for key, tensor in (*part.named_parameters(), *part.named_buffers())
    }
    everyones: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, own)
    return {key: tensor for tensors in reversed(everyones) for key, tensor in tensors.items()}


@dataclasses.dataclass
class TitanJob:
    """What the trainer would keep beside a rank's parts of the model."""

    parts: list[Any]
    description: Any
    files: int
    adapter: Any = None


def job_of(destination: Any) -> TitanJob:
    first = destination if isinstance(destination, nn.Module) else destination[0]
    job: TitanJob = vars(first)["_job"]
    return job


class TitanMapping:
    def __init__(self, release: TitanRelease, family: TitanFamily, adapter: Any) -> None:
        self.release, self.family, self.adapter = release, family, adapter

    def parallelism(self, layout: str) -> Any:
        known = {field.name for field in dataclasses.fields(self.release.parallelism())}
        degrees = {name: n for name, n in TITAN_LAYOUTS[layout].items() if name in known}
        return self.release.parallelism(**degrees)

    def plain_model(self, sizes: TitanSizes) -> Any:
        parallelism = self.parallelism("fsdp")
        return self.release.build(self.family.describe(parallelism, sizes), parallelism)

    def source(self, **params: Any) -> Any:
        return self.family.source(TitanSizes(**params))

    def where(self, world: int, **params: Any) -> bool:
        """Leaves out what torchtitan refuses, with an error that says so."""
        sizes = TitanSizes(**params)
        degrees = TITAN_LAYOUTS[sizes.layout]
        if degrees and world % 2:
            return False
        if "tensor_parallel_degree" in degrees and (sizes.kv % 2 or sizes.vocab % 2):
            return False
        if sizes.layout == "pp" and sizes.tied:
            return False
        holders = world // 2 if sizes.layout in ("pp", "hsdp") else world
        return not self.family.experts or sizes.experts % holders == 0 or sizes.experts < holders

    def into(self, ctx: Context, **params: Any) -> Any:
        sizes = TitanSizes(**params)
        parallelism = self.parallelism(sizes.layout)
        description = self.family.describe(parallelism, sizes)
        meshes = self.release.meshes_for(parallelism, ctx)
        default_dtype = import_titan("tools.utils").set_default_dtype
        with self.release.within(meshes), torch.device("meta"), default_dtype(ctx.dtype):
            model = self.release.build(description, parallelism)
        parts = self.release.parts(description, model, meshes, parallelism, ctx)
        # Drawing values for DTensors takes long, and the parameters are about to be poisoned.
        module = next(kind for kind in type(model).__mro__ if "_init_self_parameters" in vars(kind))
        with self.release.within(meshes), mock.patch.object(module, "_init_self_parameters"):
            for part in parts:
                part.to_empty(device=ctx.device)
                with torch.no_grad():
                    part.init_weights()
        vars(parts[0])["_job"] = TitanJob(parts, description, sizes.files)
        return parts[0] if len(parts) == 1 else parts

    def load(self, destination: Any, state: dict[str, Any], ctx: Context) -> None:
        job, assets = job_of(destination), ctx.dir / "hf"
        if ctx.rank == 0:
            write_hub_folder(state, assets, job.files)
        dist.barrier()
        adapter = self.adapter or self.release.adapter_class(job.description, job.parts[0])
        job.adapter = adapter(self.release.config_of(job.description), str(assets))
        options = {"folder": str(ctx.dir / "checkpoint"), "initial_load_path": str(assets)}
        self.release.manager(job.parts, job.adapter, initial_load_in_hf=True, **options).load()

    def save(self, destination: Any, ctx: Context) -> Any:
        job, folder = job_of(destination), ctx.dir / "export"
        options = {"folder": str(folder), "export_dtype": str(ctx.dtype).partition(".")[2]}
        manager = self.release.manager(job.parts, job.adapter, last_save_in_hf=True, **options)
        manager.save(1, last_step=True)
        dist.barrier()
        return read_weights(folder / "step-1") if ctx.rank == 0 else {}

    def outputs(self, source: Any, ctx: Context, **params: Any) -> Any:
        return self.family.run_source(source, TitanSizes(**params))

    def into_outputs(self, destination: Any, ctx: Context, **params: Any) -> Any:
        """torchtitan's model runs unsharded, on rank 0, with the weights that the ranks hold."""
        tensors = whole_tensors(job_of(destination).parts)
        meshes = self.release.meshes_for(self.parallelism("fsdp"), ctx)
        if ctx.rank != 0:
            return None
        sizes = TitanSizes(**params)
        model = self.plain_model(sizes).eval()
        stored = model.state_dict().keys()
        buffers = [(key, buffer) for key, buffer in model.named_buffers() if key in stored]
        for key, tensor in (*model.named_parameters(), *buffers):
            # What no stage holds must not keep a value that could pass.
            tensor.copy_(tensors.get(key, torch.tensor(math.nan)))
        with cpu_kernels(), self.release.within(meshes):
            return self.family.run(model, sizes)


def adapter_arguments(hooks: TitanMapping) -> dict[str, Any]:
    family, release = hooks.family, hooks.release
    with torch.device("meta"):
        model = hooks.plain_model(TitanSizes())
    description = family.describe(hooks.parallelism("fsdp"), TitanSizes())
    adapter = hooks.adapter or release.adapter_class(description, model)
    about = (
        f"torchtitan {importlib.metadata.version('torchtitan')}'s CheckpointManager and "
        f"{adapter.__name__}, against {family.against()}; {family.forward}"
    )
    arguments = {name: getattr(hooks, name) for name in ("where", "into", "load", "save")}
    if family.runs:
        arguments.update(outputs=hooks.outputs, into_outputs=hooks.into_outputs)
    keys = list(model.state_dict())
    keeps = [f"*.{name}" for name in family.keeps if any(key.endswith(name) for key in keys)]
    return {**arguments, "keeps": keeps, "drops": family.drops, "dtype": "float32", "about": about}


def torchtitan_adapter(family: str, *, adapter: Any = None, **arguments: Any) -> Any:
    """Loads a small checkpoint of `family` into torchtitan's sharded model, and saves it again.

    `adapter` is a class to use in place of torchtitan's. Other keywords fix or widen a drawn
    parameter, or are arguments of `mapping`.
    """
    check_option("family", family, *TITAN_FAMILIES)
    release = installed_release()
    try:
        chosen = TITAN_FAMILIES[family](release)
    except ModuleNotFoundError as error:
        raise TargetUnavailable(
            f"this torchtitan cannot build {family}: it needs the module {error.name}"
        ) from None
    params = {"layout": choice(*chosen.layouts), **chosen.spaces()}
    for name in [name for name in arguments if name not in MAPPING_ARGUMENTS]:
        check_option("parameter", name, *params)
        params[name] = arguments.pop(name)
    params.update(arguments.pop("params", {}))
    layouts = getattr(params["layout"], "options", [params["layout"]])
    for layout in layouts:
        check_option("layout", layout, *chosen.layouts)
    hooks = TitanMapping(release, chosen, adapter)
    return mapping(hooks.source, params=params, **{**adapter_arguments(hooks), **arguments})
