"""The shapes of Llama 3.1 405B, for `--ranks fake --world 1024`. It needs only torch."""

from __future__ import annotations

from torch import nn

import shardcheck as sc
from shardcheck import recipes

LAYERS, WIDTH, HIDDEN, KEY_VALUE_WIDTH, VOCAB = 126, 16384, 53248, 1024, 128256


def block() -> nn.Module:
    shapes = {
        "wq": (WIDTH, WIDTH),
        "wk": (WIDTH, KEY_VALUE_WIDTH),
        "wv": (WIDTH, KEY_VALUE_WIDTH),
        "wo": (WIDTH, WIDTH),
        "w1": (WIDTH, HIDDEN),
        "w2": (HIDDEN, WIDTH),
        "w3": (WIDTH, HIDDEN),
    }
    layer = nn.Sequential()
    for name, shape in shapes.items():
        layer.add_module(name, nn.Linear(*shape, bias=False))
    for name in ("attention_norm", "ffn_norm"):
        layer.add_module(name, nn.RMSNorm(WIDTH))
    return layer


def shard_by_block(model: nn.Sequential, ctx: sc.Context) -> nn.Module:
    for layer in model[1]:
        recipes.fsdp2(layer, ctx)
    return recipes.fsdp2(model, ctx)


@sc.subject(dtype="bfloat16", init="meta", shard=shard_by_block)
def llama_405b() -> nn.Module:
    layers = nn.Sequential(*(block() for _ in range(LAYERS)))
    head = nn.Linear(WIDTH, VOCAB, bias=False)
    return nn.Sequential(nn.Embedding(VOCAB, WIDTH), layers, nn.RMSNorm(WIDTH), head)
