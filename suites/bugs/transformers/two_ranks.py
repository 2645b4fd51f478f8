"""Saves a small transformers model and loads it on two gloo ranks, for the scripts beside it."""

import os
import pathlib
import tempfile
from typing import Any, Callable

os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0", GLOO_SOCKET_IFNAME="lo")
os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")

import torch
import torch.distributed as dist
import transformers
from safetensors.torch import load_file
from transformers.integrations import accelerate

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL.update(num_attention_heads=4)
TEXT = {**SMALL, "num_key_value_heads": 4, "vocab_size": 64}
TEXT.update(pad_token_id=0, bos_token_id=1, eos_token_id=2)

# Under a plan, transformers demands Accelerate but does not call it.
accelerate.is_accelerate_available = lambda *_: True


def build(kind: str, auto: str = "AutoModelForCausalLM", **settings: Any) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = getattr(transformers, auto).from_config(config).eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model


def same_weights(loaded: Any, model: Any, _: pathlib.Path) -> None:
    for key, value in loaded.state_dict().items():
        whole = value.full_tensor() if hasattr(value, "full_tensor") else value
        assert torch.equal(whole, model.state_dict()[key]), f"{key} has other values"


@torch.no_grad()
def same_outputs(loaded: Any, model: Any, _: pathlib.Path) -> None:
    tokens = torch.arange(5, 12)[None]
    have, want = (one(input_ids=tokens).logits for one in (loaded, model))
    assert torch.allclose(have, want, atol=1e-3), "the outputs differ"


def same_saved_keys(loaded: Any, model: Any, folder: pathlib.Path) -> None:
    loaded.save_pretrained(folder / "again")
    dist.barrier()
    first, again = (load_file(path / "model.safetensors") for path in (folder, folder / "again"))
    assert first.keys() == again.keys(), f"only one save has {min(first.keys() ^ again.keys())}"


def check(model: Any, compare: Callable[..., None], **sizes: int) -> None:
    """Loads under `DistributedConfig(**sizes)`. A load without a plan must pass first."""

    def on_rank(rank: int, folder: pathlib.Path) -> None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        compare(type(model).from_pretrained(folder), model, folder)
        dist.barrier()
        print("without a plan, all is well", flush=True)
        plan = transformers.DistributedConfig(**sizes)
        compare(type(model).from_pretrained(folder, distributed_config=plan), model, folder)

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        arguments = (pathlib.Path(folder),)
        torch.multiprocessing.start_processes(on_rank, arguments, 2, start_method="fork")
