"""Usage: zero.py FOLDER. Trains with DeepSpeed on CPU; its zero_to_fp32 gives what is expected."""

import os
import pathlib
import sys
import tempfile

os.environ["DS_ACCELERATOR"] = "cpu"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

import deepspeed
import torch
from deepspeed.utils import safe_get_full_optimizer_state
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from safetensors.torch import save_file
from sample import Net, describe

# World size: (stage, bfloat16) for each sample.
SAMPLES = {2: [(1, False), (3, True)], 3: [(2, True), (3, False)]}


def train(stage, bf16, world, folder):
    torch.manual_seed(stage)
    model = Net()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [{"params": [p for p in trained if p.dim() == dim]} for dim in (2, 1)]
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "bf16": {"enabled": bf16},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
    }
    if stage == 3:
        config["zero_optimization"].update(sub_group_size=20, stage3_param_persistence_threshold=0)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(groups), config=config
    )
    for _ in range(2):
        engine.backward(engine(torch.arange(11)).float().square().mean())
        engine.step()
    engine.save_checkpoint(folder / "ckpt")
    # DeepSpeed gathers these only for the first group.
    moments = {
        f"{name}.exp_avg": safe_get_full_optimizer_state(parameter, "exp_avg")
        for name, parameter in model.named_parameters()
        if name.endswith("weight")
    }
    torch.distributed.barrier()
    if torch.distributed.get_rank() == 0:
        for script in folder.glob("ckpt/*.py"):
            script.unlink()
        save_file(moments, folder / "moments.safetensors")
        describe(
            folder,
            get_fp32_state_dict_from_zero_checkpoint(folder / "ckpt"),
            path="ckpt",
            writer=f"deepspeed {deepspeed.__version__} (torch {torch.__version__}), "
            f"save_checkpoint, stage {stage}, bf16 {bf16}, gloo on CPU, world {world}",
        )


def rank_main(rank, world, store, root):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world))
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)
    for stage, bf16 in SAMPLES[world]:
        train(stage, bf16, world, root / f"deepspeed-zero{stage}-w{world}")


if __name__ == "__main__":
    for size in SAMPLES:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = (size, f"{scratch}/store", pathlib.Path(sys.argv[1]))
            torch.multiprocessing.spawn(rank_main, arguments, nprocs=size)
