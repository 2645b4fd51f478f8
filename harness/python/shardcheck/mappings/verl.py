"""verl's per-rank FSDP checkpoints, and its merger that makes a transformers folder of them."""

from __future__ import annotations

import functools
import pathlib
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context, MappingSubject, choice, ints
from ..compat import FullyShardedDataParallel, init_device_mesh
from ..errors import TargetUnavailable
from ..hf.models import read_architecture
from ..hf.published import PublishedModel, as_published, read_weights
from ..hf.shrink import DRAWN_SIZES, Fitness, Shrinker
from ..hf.sizes import Proportions
from ..stacks.base import import_stack, offloading_copies


def import_verl(module: str) -> Any:
    return import_stack(f"verl.{module}", "verl")


@functools.lru_cache(None)
def verl_mesh(device_type: str, world: int, replicas: int) -> Any:
    """With the names of verl's create_device_mesh, which asks for a GPU."""
    if replicas == 1:
        return init_device_mesh(device_type, (world,), mesh_dim_names=("fsdp",))
    shape = (replicas, world // replicas)
    return init_device_mesh(device_type, shape, mesh_dim_names=("ddp", "fsdp"))


def shard_as_verl(model: Any, strategy: str, replicas: int, ctx: Context) -> Any:
    utils = import_verl("utils.fsdp_utils")
    mesh = verl_mesh(ctx.device.type, ctx.world, replicas)
    if strategy == "fsdp2":
        utils.apply_fsdp2(model, {"mesh": mesh}, {})
        return model
    return FullyShardedDataParallel(
        model,
        auto_wrap_policy=utils.get_fsdp_wrap_policy(model),
        device_id=ctx.device,
        sharding_strategy=import_verl("workers.engine.fsdp.utils").get_sharding_strategy(mesh),
        device_mesh=mesh,
    )


def small_tokenizer() -> Any:
    """The merger copies a checkpoint's tokenizer, and fails without one."""
    tokenizers = import_stack("tokenizers", "verl")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    fast = import_stack("transformers", "verl").PreTrainedTokenizerFast
    return fast(tokenizer_object=backend, eos_token="a", pad_token="a")


def merge(checkpoint: pathlib.Path, target: pathlib.Path) -> None:
    """As `python -m verl.model_merger merge --backend fsdp` does. It uploads nothing."""
    config = import_verl("model_merger.base_model_merger").ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(checkpoint),
        target_dir=str(target),
        hf_model_config_path=str(checkpoint / "huggingface"),
    )
    target.mkdir()
    import_verl("model_merger.fsdp_model_merger").FSDPModelMerger(config).merge_and_save()


def save_and_merge(last: Any, state: Mapping[str, torch.Tensor], ctx: Context) -> Any:
    plain, strategy, replicas = last.case
    source = PublishedModel(plain(), state)
    model = source.model().to(ctx.device)
    manager = import_verl("utils.checkpoint.fsdp_checkpoint_manager").FSDPCheckpointManager(
        shard_as_verl(model, strategy, replicas, ctx),
        processing_class=small_tokenizer(),
        checkpoint_config={"save_contents": ["model"]},
    )
    with offloading_copies(ctx):
        manager.save_checkpoint(str(ctx.dir / "actor"))
    if ctx.rank == 0:
        merge(ctx.dir / "actor", ctx.dir / "merged")
    dist.barrier()
    merged: Any = source.model_class.from_pretrained(ctx.dir / "merged")
    merged.case, merged.folder = last.case, ctx.dir / "merged"
    return merged


def verl_merger(name: str) -> MappingSubject:
    """`name` is a model type of transformers, or a folder with a config.json. It is cut small."""
    import_verl("model_merger.fsdp_model_merger")
    import_verl("utils.checkpoint.fsdp_checkpoint_manager")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        architecture = read_architecture(name)
        shrinker = Shrinker(architecture.build, architecture.values, architecture.whole)
        shrunk = shrinker.shrink(Proportions())
    if shrunk.fitness < Fitness.COMPLETE:
        raise TargetUnavailable(
            f"verl_merger({name!r}) cannot be shrunk: {shrunk.obstacle}; give a folder with a "
            "small config.json of it"
        )
    kind = type(architecture.whole).__name__

    def plain(**sizes: int) -> Any:
        model = architecture.build(shrunk.at(sizes))
        model.config.architectures, model.config.name_or_path = [kind], ""
        return model

    def into(ctx: Context, strategy: str, replicas: int, **sizes: int) -> Any:
        shell: Any = nn.Module()
        shell.case = functools.partial(plain, **sizes), strategy, replicas
        return shell

    return MappingSubject(
        lambda strategy, replicas, **sizes: as_published(plain(**sizes)),
        params={
            "strategy": choice("fsdp2", "fsdp"),
            "replicas": ints(1, 2),
            **{size: ints(*DRAWN_SIZES[size][1]) for size in shrunk.drawn},
        },
        # The merger writes nothing else.
        dtype="bfloat16",
        where=lambda world, replicas, **_: replicas == 1 or (world > 2 and world % replicas == 0),
        into=into,
        load=save_and_merge,
        save=lambda merged, ctx: read_weights(merged.folder),
        about=f"verl's FSDPCheckpointManager and FSDPModelMerger on {kind} cut small, then "
        "from_pretrained; no forward pass ran, since the merged files must equal the checkpoint",
    )
