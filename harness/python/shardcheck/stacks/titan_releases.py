"""The calls by which torchtitan's trainer builds, shards and checkpoints a model.

Release 0.3 describes a model by a `ModelSpec`, and 0.4 by the model's configuration alone. Both
are called a description here.
"""

from __future__ import annotations

import copy
import importlib.util
import types
from typing import Any
from unittest import mock

from ..api import Context
from ..errors import TargetUnavailable
from .base import import_stack

# A process stays in one world, and each new mesh would make new process groups. The last
# entry is the one in use.
_titan_meshes: dict[str, Any] = {}


def import_titan(module: str) -> Any:
    return import_stack(f"torchtitan.{module}", "torchtitan")


class TitanRelease:
    """Release 0.4."""

    meshes_module = "distributed.parallelism_context"
    parallelism_module = "config.parallelism"
    flavors_module = "models.{}.flavors"

    def __init__(self) -> None:
        self.config = import_titan("config")
        self.meshes = import_titan(self.meshes_module)
        self.checkpointer = import_titan("components.checkpointer")

    def parallelism(self, **options: Any) -> Any:
        return import_titan(self.parallelism_module).ParallelismConfig(**options)

    def flavors(self, package: str) -> Any:
        return import_titan(self.flavors_module.format(package))

    def meshes_for(self, parallelism: Any, ctx: Context) -> Any:
        meshes = self.unbuilt_meshes(parallelism, ctx.world)
        shape = repr(meshes)
        if is_new := shape not in _titan_meshes:
            # torchtitan assumes CUDA where it finds no accelerator.
            with mock.patch.object(self.meshes, "device_type", ctx.device.type):
                meshes.build_mesh()
            _titan_meshes[shape] = meshes
        if next(reversed(_titan_meshes)) != shape or is_new:
            # DTensor's caches take equal meshes for the same, but FSDP2 wants the very object.
            importlib.import_module("torch.distributed.tensor.debug")._clear_sharding_prop_cache()
        return _titan_meshes.setdefault(shape, _titan_meshes.pop(shape))

    def unbuilt_meshes(self, parallelism: Any, world: int) -> Any:
        topology = self.meshes.DistributedTopology(world)
        return self.meshes.ParallelismContext.from_config(parallelism, topology, dump_folder="")

    def within(self, meshes: Any) -> Any:
        """The context in which the trainer builds and runs a model."""
        return meshes.activate_spmd()

    def describe(self, package: str, flavor: str, parallelism: Any, **options: Any) -> Any:
        return self.flavors(package).build_model_config(flavor, parallelism=parallelism, **options)

    def config_of(self, description: Any) -> Any:
        if not isinstance(description, import_titan("models.base.model").BaseModel.Config):
            raise TypeError(
                "this release of torchtitan describes a model by its Config, such as "
                f"build_model_config returns, not by a {type(description).__name__}"
            )
        return description

    def build(self, description: Any, parallelism: Any) -> Any:
        return self.config_of(description).build()

    def adapter_class(self, description: Any, model: Any) -> Any:
        return model.state_dict_adapter_cls

    def sharding_arguments(self, meshes: Any, parallelism: Any) -> dict[str, Any]:
        return {
            "parallelism_context": meshes,
            "training": self.config.TrainingConfig(),
            "parallelism": parallelism,
            "local_compile_regions": [],
            "activation_remat": None,
            "dump_folder": "",
        }

    def parallelize(self, description: Any, model: Any, meshes: Any, parallelism: Any) -> Any:
        return model.parallelize(**self.sharding_arguments(meshes, parallelism))

    def pipeline(self, description: Any, model: Any, **arguments: Any) -> Any:
        return model.pipeline(**arguments)

    def parts(
        self, description: Any, model: Any, meshes: Any, parallelism: Any, ctx: Context
    ) -> list[Any]:
        """This rank's stages, or the one model."""
        if not meshes.pp_enabled:
            return [self.parallelize(description, model, meshes, parallelism)]
        arguments = self.sharding_arguments(meshes, parallelism)
        arguments.update(device=ctx.device, model_config=model.config, loss_fn=None)
        return list(self.pipeline(description, model, **arguments)[1])

    def manager(self, parts: list[Any], adapter: Any = None, **options: Any) -> Any:
        """A `CheckpointManager` of the model alone."""
        config = self.checkpointer.CheckpointManager.Config(keep_latest_k=0, **options)
        unused = dict.fromkeys(("optimizers", "lr_schedulers", "ema"))
        return config.build(model_parts=parts, extra_states={}, sd_adapter=adapter, **unused)


class TitanReleaseWithSpecs(TitanRelease):
    """Release 0.3."""

    meshes_module = "distributed.parallel_dims"
    parallelism_module = "config"
    flavors_module = "models.{}"

    def unbuilt_meshes(self, parallelism: Any, world: int) -> Any:
        return self.meshes.ParallelDims.from_config(parallelism, world)

    def within(self, meshes: Any) -> Any:
        return import_titan("distributed.utils").get_spmd_context(parallel_dims=meshes)()

    def describe(self, package: str, flavor: str, parallelism: Any, **options: Any) -> Any:
        return self.flavors(package).model_registry(flavor, **options)

    def config_of(self, description: Any) -> Any:
        if not hasattr(description, "parallelize_fn"):
            raise TypeError(
                "this release of torchtitan describes a model by a ModelSpec, not by a "
                f"{type(description).__name__}"
            )
        return description.model

    def build(self, description: Any, parallelism: Any) -> Any:
        """Modules learn how to shard from their configuration, as they are built."""
        config = copy.deepcopy(self.config_of(description))
        config.update_from_config(config=types.SimpleNamespace(parallelism=parallelism))
        return config.build()

    def adapter_class(self, description: Any, model: Any) -> Any:
        return description.state_dict_adapter

    def sharding_arguments(self, meshes: Any, parallelism: Any) -> dict[str, Any]:
        return {
            "parallel_dims": meshes,
            "training": self.config.TrainingConfig(),
            "parallelism": parallelism,
            "compile_config": self.config.CompileConfig(),
            "ac_config": None,
            "dump_folder": "",
        }

    def parallelize(self, description: Any, model: Any, meshes: Any, parallelism: Any) -> Any:
        return description.parallelize_fn(model, **self.sharding_arguments(meshes, parallelism))

    def pipeline(self, description: Any, model: Any, **arguments: Any) -> Any:
        shard = description.parallelize_fn
        return description.pipelining_fn(model, parallelize_fn=shard, **arguments)

    def manager(self, parts: list[Any], adapter: Any = None, **options: Any) -> Any:
        config = self.checkpointer.CheckpointManager.Config(enable=True, keep_latest_k=0, **options)
        unused = dict.fromkeys(("dataloader", "optimizers", "lr_schedulers"))
        return config.build(model_parts=parts, states={}, sd_adapter=adapter, **unused)


def installed_release() -> TitanRelease:
    import_stack("torchtitan", "torchtitan")
    if importlib.util.find_spec("torchtitan.components.checkpointer") is None:
        raise TargetUnavailable(
            "this release of torchtitan is older than 0.3; upgrade it with "
            "pip install 'shardcheck[torchtitan]'"
        )
    if importlib.util.find_spec(f"torchtitan.{TitanRelease.meshes_module}") is not None:
        return TitanRelease()
    # Otherwise each new rank would import it, and all that it imports.
    import_titan("trainer")
    return TitanReleaseWithSpecs()
