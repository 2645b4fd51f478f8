"""Builds one rank's part of a vLLM model on the CPU, and loads it as vLLM's workers do."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from ..stacks.base import import_stack, stack_environment

VLLM_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    # Without an address, vLLM points a socket at a public one to learn its own.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "VLLM_USE_MODELSCOPE": "0",
}
# The groups of ranks that this process has made, by their members. A rank goes on to other cases.
_groups: dict[Any, Any] = {}


@dataclasses.dataclass(frozen=True)
class Layout:
    tensor: int = 1
    stages: int = 1
    # Whether the tensor-parallel ranks hold whole experts, and not a slice of each.
    experts: bool = False


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Only vLLM is kept from the hub: another subject of the file may name a model there."""
    hub = importlib.import_module("huggingface_hub.constants")
    with stack_environment(HF_HUB_OFFLINE="1"), mock.patch.object(hub, "HF_HUB_OFFLINE", True):
        yield


def vllm_module(name: str) -> Any:
    return importlib.import_module(f"vllm.{name}")


def require_vllm() -> None:
    """Says what to install if vLLM is missing, and does not import it yet if it is there."""
    if importlib.util.find_spec("vllm") is None:
        import_stack("vllm", "vllm")


@functools.lru_cache(None)
def import_vllm() -> Any:
    """Imports vLLM for the CPU, with stand-ins for what its wheel for GPUs lacks there."""
    require_vllm()
    os.environ.update(VLLM_ENVIRONMENT)
    with offline():
        platform = type(vllm_module("platforms").current_platform)
        # It asks for Triton's CPU build, and sets up workers and compilers.
        platform.check_and_update_config = classmethod(lambda *_: None)
        # vLLM would import each model in a new interpreter, to keep CUDA out of this one.
        registry = vllm_module("model_executor.models.registry")
        registry._LazyRegisteredModel.inspect_model_cls = lambda model: (
            registry._ModelInfo.from_model_cls(model.load_model_cls())
        )
        vllm_module("model_executor.model_loader")
        # The CPU's kernel for experts, which never runs, takes only some sizes and activations.
        with contextlib.suppress(ImportError, AttributeError):
            kernel = vllm_module("model_executor.layers.fused_moe.experts.cpu_moe")
            kernel.CPUUnquantizedExperts.is_supported_config = staticmethod(lambda *_: (True, None))
    # Activations look their kernels up when they are built, though they run as plain torch.
    for name in ("gelu_new", "gelu_fast", "gelu_quick"):
        if not hasattr(torch.ops._C, name):
            setattr(torch.ops._C, name, None)
    logging.getLogger("vllm").setLevel(logging.ERROR)
    return importlib.import_module("vllm")


def engine_config(folder: str, dtype: torch.dtype, layout: Layout, trust_remote_code: bool) -> Any:
    configs = vllm_module("config")
    model = configs.ModelConfig(
        model=folder,
        dtype=dtype,
        skip_tokenizer_init=True,
        enforce_eager=True,
        trust_remote_code=trust_remote_code,
    )
    parallel = configs.ParallelConfig(
        tensor_parallel_size=layout.tensor,
        pipeline_parallel_size=layout.stages,
        enable_expert_parallel=layout.experts,
        distributed_executor_backend="mp",
    )
    return configs.VllmConfig(
        model_config=model,
        parallel_config=parallel,
        device_config=configs.DeviceConfig("cpu"),
        compilation_config=configs.CompilationConfig(custom_ops=["none"]),
    )


def join_groups(layout: Layout) -> None:
    """Makes vLLM's groups from the default one. None gets vLLM's queue in shared memory."""
    state = vllm_module("distributed.parallel_state")
    make = state.init_model_parallel_group
    backend = "fake" if dist.get_backend() == "fake" else "gloo"

    def group(members: Any, local_rank: int, _: str, **options: Any) -> Any:
        if repr(members) not in _groups:
            name = options.get("group_name")
            _groups[repr(members)] = make(members, local_rank, backend, group_name=name)
        return _groups[repr(members)]

    with mock.patch.object(state.GroupCoordinator, "destroy", lambda _: None):
        state.destroy_model_parallel()
    with mock.patch.multiple(state, init_model_parallel_group=group, _node_count=lambda _: 1):
        rank = dist.get_rank()
        state.init_distributed_environment(dist.get_world_size(), rank, "", rank, backend)
        state.initialize_model_parallel(layout.tensor, layout.stages, backend=backend)


@contextlib.contextmanager
def configured(config: Any) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(config.model_config.dtype)
    try:
        with offline(), vllm_module("config").set_current_vllm_config(config), torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(before)


@functools.lru_cache(1)
def forget_fusions(settings: str) -> None:
    """The Transformers backend keeps a layer's sizes by its class. Finding them again is slow."""
    fuser = sys.modules.get("vllm.model_executor.models.transformers.fuser")
    if fuser is not None:
        fuser.get_fusers.cache.clear()


def forget_earlier_models(settings: str) -> None:
    """vLLM expects one model in a process, and a rank builds many."""
    vllm_module("model_executor.layers.rotary_embedding")._ROPE_DICT.clear()
    forget_fusions(settings)


def build_engine(config: Any, dtype: torch.dtype, layout: Layout, trust_remote_code: bool) -> Any:
    """`config` is transformers'. vLLM reads it from a config.json, as it would a released one."""
    with tempfile.TemporaryDirectory() as folder, offline():
        config.save_pretrained(folder)
        settings = engine_config(folder, dtype, layout, trust_remote_code)
        with configured(settings):
            join_groups(layout)
            forget_earlier_models(config.to_json_string())
            model = vllm_module("model_executor.model_loader.utils").initialize_model(settings)
    model.shardcheck_vllm_config = settings
    return model.eval()


def load_engine(model: nn.Module, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
    """The default loader, with its check that every parameter was loaded, but from no files."""
    settings: Any = model.shardcheck_vllm_config
    with configured(settings):
        loader = vllm_module("model_executor.model_loader").get_model_loader(settings.load_config)
        loader.get_all_weights = lambda *_: iter(weights)
        loader.load_weights(model, settings.model_config)


@contextlib.contextmanager
def pretended_world(world: int) -> Iterator[None]:
    """Makes a process that is no rank the first of `world`, whose collectives move nothing."""
    fake = importlib.import_module("torch.testing._internal.distributed.fake_pg")
    state = vllm_module("distributed.parallel_state")
    new_group = dist.new_group
    dist.init_process_group("fake", store=fake.FakeStore(), rank=0, world_size=world)
    try:
        with mock.patch.object(dist, "new_group", lambda ranks, **_: new_group(ranks)):
            yield
    finally:
        with mock.patch.object(state.GroupCoordinator, "destroy", lambda _: None):
            state.destroy_model_parallel()
        state._WORLD = None
        _groups.clear()
        dist.destroy_process_group()
