"""A pretrained ViT at full size, loaded at another resolution. It needs transformers.

shardcheck run examples/pretrained/vit.py::vit --world 2,3 --property resize
"""

from __future__ import annotations

import types
from typing import Any

import torch
import torch.distributed.checkpoint.state_dict as state_api
from torch import nn
from transformers import ViTConfig, ViTForImageClassification
from transformers.models.vit.modeling_vit import ViTEmbeddings

import shardcheck as sc

NAME = "google/vit-base-patch16-224"
POSITIONS = "vit.embeddings.position_embeddings"
PATCH = 16

State = dict[str, Any]


def resized(state: State, pixels: int) -> State:
    """`state` with its position embeddings interpolated by transformers' own method."""
    table = state[POSITIONS]
    saved: Any = types.SimpleNamespace(position_embeddings=table, patch_size=PATCH)
    tokens = torch.empty(1, (pixels // PATCH) ** 2 + 1, table.shape[-1], device="meta")
    table = ViTEmbeddings.interpolate_pos_encoding(saved, tokens, pixels, pixels)
    return {**state, POSITIONS: table}


def weights(pixels: int) -> State:
    return resized(ViTForImageClassification.from_pretrained(NAME).state_dict(), pixels)


def reference(model: Any, state: State) -> None:
    model.load_state_dict(resized(state, model.config.image_size))


def load(model: Any, state: State, ctx: sc.Context) -> None:
    model.to_empty(device=ctx.device)
    options = state_api.StateDictOptions(full_state_dict=True)
    state_api.set_model_state_dict(model, resized(state, model.config.image_size), options=options)


def load_stretched(model: Any, state: State, ctx: sc.Context) -> None:
    """A planted fault: the ranks stretch the table as one row, and not as a grid."""
    table, count = state[POSITIONS].mT, (model.config.image_size // PATCH) ** 2 + 1
    load(model, {**state, POSITIONS: nn.functional.interpolate(table, count).mT.contiguous()}, ctx)


def build(pixels: int) -> nn.Module:
    return ViTForImageClassification(ViTConfig.from_pretrained(NAME, image_size=pixels))


SHARED: dict[str, Any] = dict(
    params=dict(pixels=sc.changing(sc.choice(224, 384))),
    dtype=None,
    init="meta",
    weights=weights,
    reference=reference,
    save="sharded",
)
vit = sc.subject(build, load=load, **SHARED)
vit_faulty = sc.subject(build, load=load_stretched, **SHARED)
