"""QLoRA layers with torchao's NF4 under FSDP2, loaded and gathered by torchtune."""

from __future__ import annotations

from typing import Any

from torch import nn
from torchtune.models.llama2 import lora_llama2
from torchtune.modules.peft import LoRALinear, get_adapter_params, set_trainable_params
from torchtune_calls import load, save

import shardcheck as sc

# NF4 keeps 16,384 elements together, so 192 rows of 256 split over three ranks and 256 over four.
WIDTH = 256


def save_adapters(model: nn.Module, ctx: sc.Context) -> Any:
    return save(model, ctx, adapter_weights_only=True)


def adapters_trained(model: nn.Module) -> nn.Module:
    set_trainable_params(model, get_adapter_params(model))
    return model


by_torchtune = {
    "init": sc.choice("eager", "meta"),
    "load": load,
    "save": save,
    "save_adapters": save_adapters,
    "strict": False,
    "properties": ["quantized", "names"],
}


@sc.subject(params={"rows": sc.choice(128, 192, 256), "rank": sc.ints(1, 5)}, **by_torchtune)
def qlora_linear(rows: int, rank: int) -> nn.Module:
    layer = LoRALinear(WIDTH, rows, rank=rank, alpha=2.0, quantize_base=True)
    return adapters_trained(nn.Sequential(layer))


@sc.subject(params={"vocab": sc.ints(1, 9), "rank": sc.ints(1, 5)}, **by_torchtune)
def qlora_llama(vocab: int, rank: int) -> nn.Module:
    sizes = {"num_heads": 2, "num_kv_heads": 2, "embed_dim": WIDTH, "intermediate_dim": WIDTH}
    return adapters_trained(
        lora_llama2(
            ["q_proj", "v_proj"],
            vocab_size=vocab,
            num_layers=1,
            max_seq_len=4,
            lora_rank=rank,
            lora_alpha=2.0,
            quantize_base=True,
            **sizes,
        )
    )
