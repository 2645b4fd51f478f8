"""Usage: zero.py FOLDER [SAMPLE...]. Trains with DeepSpeed on CPU and saves each sample.

What is expected comes from zero_to_fp32 where that reads the save, and otherwise from the engine.
"""

import argparse
import dataclasses
import os
import pathlib
import shutil
import sys
import tempfile

os.environ["DS_ACCELERATOR"] = "cpu"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import deepspeed
import torch
from deepspeed.checkpoint import ds_to_universal
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from safetensors.torch import save_file
from sample import Net, describe


@dataclasses.dataclass
class Run:
    stage: int
    world: int
    bf16: bool = False
    # With stage 1 and bf16, this selects the BF16_Optimizer.
    fp32_gradients: bool = False
    universal: bool = False
    exclude_frozen: bool = False


SAMPLES = {
    "deepspeed-zero0": Run(0, 2),
    "deepspeed-zero1-w2": Run(1, 2),
    "deepspeed-zero2-w3": Run(2, 3, bf16=True),
    "deepspeed-zero3-w2": Run(3, 2, bf16=True),
    "deepspeed-zero3-w3": Run(3, 3),
    "deepspeed-zero3-no-frozen": Run(3, 2, exclude_frozen=True),
    "deepspeed-bf16-w3": Run(1, 3, bf16=True, fp32_gradients=True),
    "deepspeed-universal-zero2": Run(2, 2, bf16=True, universal=True),
    "deepspeed-universal-zero3": Run(3, 2, bf16=True, universal=True),
}


def train(run):
    torch.manual_seed(run.stage)
    model = Net()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [{"params": [p for p in trained if p.dim() == dim]} for dim in (2, 1)]
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "bf16": {"enabled": run.bf16},
        "zero_optimization": {"stage": run.stage, "reduce_bucket_size": 1000},
    }
    if run.fp32_gradients:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    if run.stage == 3:
        config["zero_optimization"].update(sub_group_size=20, stage3_param_persistence_threshold=0)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(groups), config=config
    )
    for _ in range(2):
        engine.backward(engine(torch.arange(11)).float().square().mean())
        engine.step()
    return engine


def master_weights(model):
    """What zero_to_fp32 would give, if it read the BF16_Optimizer's files."""
    weights = {**model.state_dict(), "scale": model.scale.float()}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if parameter.requires_grad:
            weights[name] = safe_get_full_fp32_param(parameter)
    return weights


def make_universal(step):
    """Leaves only the converted step."""
    arguments = argparse.Namespace(
        input_folder=str(step),
        output_folder=f"{step}_universal",
        num_extract_workers=1,
        num_merge_workers=1,
        keep_temp_folder=False,
        strict=True,
        inject_missing_state=False,
    )
    ds_to_universal.main(arguments)
    shutil.rmtree(step)
    step.with_name("latest").unlink()


def save(run, folder):
    engine = train(run)
    engine.save_checkpoint(folder / "ckpt", exclude_frozen_parameters=run.exclude_frozen)
    # DeepSpeed gathers these only for the first group.
    moments = {
        f"{name}.exp_avg": safe_get_full_optimizer_state(parameter, "exp_avg")
        for name, parameter in engine.module.named_parameters()
        if name.endswith("weight") and run.stage > 0
    }
    expected = None
    if run.stage == 0:
        expected = engine.module.state_dict()
    elif run.fp32_gradients:
        expected = master_weights(engine.module)
    torch.distributed.barrier()
    if torch.distributed.get_rank() != 0:
        return
    for script in folder.glob("ckpt/*.py"):
        script.unlink()
    if moments:
        save_file(moments, folder / "moments.safetensors")
    writer = (
        f"deepspeed {deepspeed.__version__} (torch {torch.__version__}), save_checkpoint, "
        f"stage {run.stage}, bf16 {run.bf16}, gloo on CPU, world {run.world}"
    )
    if run.fp32_gradients:
        writer += f", {type(engine.optimizer).__name__}"
    if run.exclude_frozen:
        writer += ", exclude_frozen_parameters"
    expected = expected or get_fp32_state_dict_from_zero_checkpoint(folder / "ckpt")
    if run.stage == 1:
        # zero_to_fp32 drops this stage's frozen parameters.
        expected["down.bias"] = engine.module.down.bias
    if run.universal:
        make_universal(folder / "ckpt" / "global_step2")
        writer += ", then ds_to_universal"
    describe(folder, expected, path="ckpt", writer=writer, select=None if run.stage else "module.")


def rank_main(rank, world, store, root, runs):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
    # Otherwise DeepSpeed compiles an all-reduce over shared memory.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)
    for name, run in runs.items():
        save(run, root / name)


def main(root, *names):
    chosen = {name: SAMPLES[name] for name in names or SAMPLES}
    for world in sorted({run.world for run in chosen.values()}):
        runs = {name: run for name, run in chosen.items() if run.world == world}
        with tempfile.TemporaryDirectory() as scratch:
            arguments = (world, f"{scratch}/store", pathlib.Path(root), runs)
            torch.multiprocessing.start_processes(rank_main, arguments, world, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
