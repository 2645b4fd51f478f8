"""Padding image tiles must change nothing: torchtune's collator and cross-attention mask.

The first run takes each sample alone, with the masks that the transform made and no padding. Every
way of collating must give the same mask entries and loss, and attend to no padding.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn
from torchtune.data import padded_collate_tiled_images_and_mask as collate
from torchtune.modules.transforms import VisionCrossAttentionMask

import shardcheck as sc

IMAGE, VOCAB, WIDTH = 1, 8, 4
# A tile is one patch, after a class token.
TOKENS_PER_TILE = 2
# How far `pad_max_tiles` lies above the batch's largest image. Early releases do not take it.
SPARE_TILES = (0, 1, 3, -1) if "pad_max_tiles" in inspect.signature(collate).parameters else ()


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.text = nn.Embedding(VOCAB, WIDTH)
        self.tiles = nn.Linear(1, TOKENS_PER_TILE * WIDTH)
        self.head = nn.Linear(WIDTH, VOCAB)

    def forward(self, tokens: torch.Tensor, pixels: torch.Tensor, mask: torch.Tensor) -> Any:
        """Each token's loss. The bias makes even a tile of zeros count if it is attended."""
        text, seen = self.text(tokens), self.tiles(pixels.view(-1, 1)).view(-1, WIDTH)
        weights = (text @ seen.T).masked_fill(~mask, -1e4).softmax(-1) * mask
        return nn.functional.cross_entropy(
            self.head(text + weights @ seen), tokens, reduction="none"
        )


def make_sample(images: int, tiles: int) -> Any:
    """Its images have `tiles`, one fewer, and so on."""
    pixels = [torch.arange(1.0, max(tiles - i, 1) + 1).view(-1, 1, 1, 1) + i for i in range(images)]
    tokens = [token for i in range(images) for token in (IMAGE, 2 + i, 5)] + [6] * tiles
    ratios = [torch.tensor([1, len(image)]) for image in pixels]
    sample = {"tokens": tokens, "labels": tokens}
    inputs = {"encoder_input": {"images": pixels, "aspect_ratio": ratios}}
    return VisionCrossAttentionMask(1, 1, IMAGE)({**sample, **inputs})


def alone(sample: Any) -> tuple[Any, ...]:
    mask = torch.cat(sample["encoder_mask"], 1)
    pixels = torch.cat(sample["encoder_input"]["images"])
    return torch.tensor(sample["tokens"]), pixels, mask, torch.ones_like(mask)


def from_batch(sample: Any, batch: Any, index: int, left: bool) -> tuple[Any, ...]:
    """The sample's tokens, pixels and mask in the batch, and which entries of the mask are real."""
    pixels, mask = batch["encoder_input"]["images"][index], batch["encoder_mask"][index]
    real = torch.zeros(len(mask), *pixels.shape[:2], TOKENS_PER_TILE, dtype=torch.bool)
    rows = slice(-len(sample["tokens"]), None) if left else slice(len(sample["tokens"]))
    for position, image in enumerate(sample["encoder_input"]["images"]):
        real[rows, position, : len(image)] = True
    return batch["tokens"][index], pixels, mask, real.flatten(1)


def run_batch(
    model: nn.Module, ctx: sc.Context, images: int, tiles: int, side: str, padding: Any
) -> dict[str, torch.Tensor]:
    samples = [make_sample(images, tiles), make_sample(1, 1)]
    if padding == "none":
        parts = [alone(sample) for sample in samples]
    else:
        limit = {} if padding == "to_batch" else {"pad_max_tiles": tiles + padding}
        batch = collate(samples, pad_direction=side, **limit)
        parts = [from_batch(one, batch, i, side == "left") for i, one in enumerate(samples)]
    losses = [
        model(*(part.to(ctx.device) for part in one[:3])).cpu()[one[3].any(1)] for one in parts
    ]
    return {
        "real mask entries": torch.cat([mask[real] for _, _, mask, real in parts]),
        "attended padding": torch.stack([mask[~real].sum() for _, _, mask, real in parts]),
        "loss": torch.cat(losses).mean(),
    }


def padding_subject(images: Any) -> Any:
    return sc.subject(
        lambda **_: CrossAttention(),
        params={
            "images": images,
            "tiles": sc.ints(1, 4),
            "side": sc.choice("right", "left"),
            "padding": sc.invariant(sc.choice("none", "to_batch", *SPARE_TILES)),
        },
        dtype="float32",
        shard=sc.choice("fsdp2", "ddp"),
        load="sharded",
        outputs=run_batch,
        refuses=lambda first, params: params["padding"] == -1,
        properties=["output"],
    )


one_image = padding_subject(1)
several_images = padding_subject(sc.ints(1, 3))
