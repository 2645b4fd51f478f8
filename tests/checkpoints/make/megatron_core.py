"""Usage: megatron_core.py FOLDER SAMPLE... Saves a tiny GPTModel on CPU as Megatron-LM does.

megatron-dist-flattened needs megatron-core 0.12 and torch 2.7; the others need 0.21 or later.
megatron-core writes the files. Megatron-LM's training loop is not on PyPI, so the folder names and
the outer dictionary follow its training/checkpointing.py. Gradients are random: there is no
forward pass. Named megatron.py, this script would hide the package.
"""

import argparse
import dataclasses
import fnmatch
import os
import pathlib
import random
import sys
import tempfile

os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import numpy as np
import torch
from megatron.core import __version__, dist_checkpointing, mpu
from megatron.core.dist_checkpointing.mapping import ShardedObject
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, distrib_optimizer, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.transformer import TransformerConfig
from sample import describe

BUCKETS = "optimizer.distributed.*"
STEPS = 2
OLD = __version__.startswith("0.12.")


@dataclasses.dataclass
class Run:
    format: str
    tp: int = 1
    pp: int = 1
    dp: int = 1
    layers: int = 1
    hidden: int = 8
    ffn: int = 6
    save_optimizer: bool = True
    # How the distributed optimizer is saved; None for the ordinary optimizer.
    sharding: str | None = None


SAMPLES = {
    "megatron-dist": Run("torch_dist", tp=2, pp=2, layers=2, save_optimizer=False),
    "megatron-dist-buckets": Run("torch_dist", dp=2, sharding="dp_reshardable"),
    # With these sizes, the data-parallel ranks' shares meet in the middle of a row of linear_fc1.
    "megatron-dist-flattened": Run(
        "torch_dist", tp=2, dp=2, hidden=12, ffn=30, sharding="fully_sharded_model_space"
    ),
    "megatron-ranks": Run("torch", tp=2, layers=2),
    "megatron-ranks-pipeline": Run("torch", pp=2, layers=2, sharding="dp_zero_gather_scatter"),
}


class CudaIsCpu(torch.overrides.TorchFunctionMode):
    """The optimizers ask for the device by name, and tell dtypes by their CUDA type names."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if function is torch.Tensor.type and isinstance(result, str):
            return result.replace("torch.", "torch.cuda.")
        return result


def build(run):
    config = TransformerConfig(
        num_layers=run.layers,
        hidden_size=run.hidden,
        ffn_hidden_size=run.ffn,
        num_attention_heads=4,
        num_query_groups=2,
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        normalization="RMSNorm",
        bf16=True,
        params_dtype=torch.bfloat16,
        pipeline_dtype=torch.bfloat16,
        tensor_model_parallel_size=run.tp,
        pipeline_model_parallel_size=run.pp,
        use_cpu_initialization=True,
    )
    torch.manual_seed(mpu.get_pipeline_model_parallel_rank())
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(normalization="RMSNorm"),
        vocab_size=10,
        max_sequence_length=3,
        pre_process=mpu.is_pipeline_first_stage(),
        post_process=mpu.is_pipeline_last_stage(),
    )
    return model.bfloat16()


def train(run, model):
    distributed = run.sharding is not None
    wrapped = DistributedDataParallel(
        model.config, DistributedDataParallelConfig(use_distributed_optimizer=distributed), model
    )
    config = OptimizerConfig(
        lr=0.1,
        min_lr=0.0,
        clip_grad=0.0,
        bf16=True,
        params_dtype=torch.bfloat16,
        use_distributed_optimizer=distributed,
    )
    optimizer = get_megatron_optimizer(config, [wrapped])
    scheduler = OptimizerParamScheduler(
        optimizer,
        init_lr=0.0,
        max_lr=0.1,
        min_lr=0.0,
        lr_warmup_steps=0,
        lr_decay_steps=10,
        lr_decay_style="linear",
        start_wd=0.01,
        end_wd=0.01,
        wd_incr_steps=10,
        wd_incr_style="constant",
    )
    for _ in range(STEPS):
        for parameter in model.parameters():
            # Replicas get the same gradient.
            gradients = torch.randn(run.tp, *parameter.shape)
            split = getattr(parameter, "tensor_model_parallel", False)
            rank = mpu.get_tensor_model_parallel_rank() if split else 0
            parameter.main_grad.copy_(gradients[rank])
        optimizer.step()
        scheduler.step(1)
    return optimizer, scheduler


def common_state(run):
    args = argparse.Namespace(
        num_layers=run.layers,
        tensor_model_parallel_size=run.tp,
        pipeline_model_parallel_size=run.pp,
        expert_model_parallel_size=1,
        data_parallel_size=run.dp,
        world_size=run.tp * run.pp * run.dp,
        params_dtype=torch.bfloat16,
        swiglu=True,
        ckpt_format=run.format,
        no_save_optim=not run.save_optimizer,
        use_distributed_optimizer=run.sharding is not None,
        consumed_train_samples=STEPS,
    )
    return {
        "args": args,
        "checkpoint_version": 3.0 if OLD else 3.1,
        "iteration": STEPS,
        "num_floating_point_operations_so_far": 0,
    }


def rng_state():
    """Without the CUDA generators' states."""
    state = {
        "random_rng_state": random.getstate(),
        "np_rng_state": np.random.get_state(),
        "torch_rng_state": torch.get_rng_state(),
    }
    return [state]


def tensors_in(value, key):
    if isinstance(value, torch.Tensor):
        return {key: value}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    found = {}
    for name, item in value.items() if isinstance(value, dict) else ():
        found.update(tensors_in(item, f"{key}.{name}"))
    return found


def save_dist(run, model, optimizer, scheduler, step):
    """Returns the whole tensors, as megatron-core loads them."""
    metadata = {"singleton_local_shards": False, "chained_optim_avoid_prefix": True}
    if run.sharding:
        metadata["distrib_optim_sharding_type"] = run.sharding
    group = {"dp_cp_group": mpu.get_data_parallel_group(with_context_parallel=True)}
    state = common_state(run)
    state["model"] = model.sharded_state_dict(metadata=metadata | group)
    if run.save_optimizer:
        how = {"sharding_type": run.sharding} if OLD else {"metadata": metadata | group}
        state["optimizer"] = optimizer.sharded_state_dict(state, **how)
    state["opt_param_scheduler"] = scheduler.state_dict()
    place = (mpu.get_pipeline_model_parallel_rank(), mpu.get_tensor_model_parallel_rank())
    state["rng_state"] = ShardedObject(
        "rng_state", rng_state(), (run.pp, run.tp), place, replica_id=mpu.get_data_parallel_rank()
    )
    step.mkdir(parents=True, exist_ok=True)
    torch.distributed.barrier()
    dist_checkpointing.save(state, str(step), **({} if OLD else {"content_metadata": metadata}))

    wanted = dist_checkpointing.load_tensors_metadata(str(step))
    shapes = {key: tensor.global_shape for key, tensor in wanted.items()}
    with torch.serialization.safe_globals([argparse.Namespace]):
        loaded = dist_checkpointing.load_plain_tensors(str(step))
    return {key: loaded[key].reshape(shape) for key, shape in shapes.items()}


def save_ranks(run, model, optimizer, scheduler, step):
    """Returns the tensors of every model_optim_rng.pt, each under its folder's name."""
    name = f"mp_rank_{mpu.get_tensor_model_parallel_rank():02d}"
    if run.pp > 1:
        name += f"_{mpu.get_pipeline_model_parallel_rank():03d}"
    (step / name).mkdir(parents=True)
    if run.sharding:
        optimizer.save_parameter_state(str(step / name / "distrib_optim.pt"))
    state = common_state(run) | {
        "model": model.state_dict_for_save_checkpoint(),
        "optimizer": optimizer.state_dict(),
        "opt_param_scheduler": scheduler.state_dict(),
        "rng_state": rng_state(),
    }
    torch.save(state, step / name / "model_optim_rng.pt")
    torch.distributed.barrier()
    tensors = {}
    for path in step.glob("*/model_optim_rng.pt"):
        tensors.update(tensors_in(torch.load(path, weights_only=False), path.parent.name))
    return tensors


def rank_main(rank, world, store, folder, run):
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda: None
    torch.cuda.is_current_stream_capturing = lambda: False
    if OLD:
        # It needs Transformer Engine even when there are no fp8 parameters.
        distrib_optimizer.quantize_param_shard = lambda *_: None
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)
    mpu.initialize_model_parallel(run.tp, run.pp)
    random.seed(rank)
    np.random.seed(rank)
    # The metadata records the path that it was given.
    os.chdir(folder)
    step = pathlib.Path(f"ckpt/iter_{STEPS:07d}")
    with CudaIsCpu():
        model = build(run)
        optimizer, scheduler = train(run, model)
    save = save_dist if run.format == "torch_dist" else save_ranks
    expected = save(run, model, optimizer, scheduler, step)
    torch.distributed.barrier()
    if rank == 0:
        step.with_name("latest_checkpointed_iteration.txt").write_text(str(STEPS))
        # Megatron's loader gives the buckets with their padding, which was never set.
        buckets = [key for key in expected if fnmatch.fnmatch(key, BUCKETS)]
        describe(
            ".",
            {key: value for key, value in expected.items() if key not in buckets},
            path="ckpt",
            options=["--exclude", BUCKETS] if buckets else [],
            writer=f"megatron-core {__version__} (torch {torch.__version__}), {run.format}, "
            f"TP {run.tp}, PP {run.pp}, DP {run.dp}, optimizer sharding {run.sharding}, "
            "gloo on CPU",
        )
    torch.distributed.destroy_process_group()


def main(root, *names):
    for name in names:
        run = SAMPLES[name]
        world = run.tp * run.pp * run.dp
        folder = pathlib.Path(root, name)
        folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            arguments = (world, f"{scratch}/store", folder, run)
            torch.multiprocessing.start_processes(rank_main, arguments, world, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
