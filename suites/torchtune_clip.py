"""torchtune's CLIP position embeddings, loaded by torchtune's own loader."""

from torch import nn
from torchtune.models.clip import (
    TiledTokenPositionalEmbedding,
    TilePositionalEmbedding,
    TokenPositionalEmbedding,
)
from torchtune_calls import load, save

import shardcheck as sc

PATCH = 2
TILES = sc.changing(sc.ints(1, 4))
WIDTH = sc.ints(1, 8)


@sc.subject(params={"tiles": TILES, "width": WIDTH}, init="meta", load=load, save=save)
def tile_embedding(tiles: int, width: int) -> object:
    return TilePositionalEmbedding(tiles, width)


@sc.subject(
    params={"tiles": TILES, "grid": sc.changing(sc.ints(1, 3)), "width": WIDTH},
    init="meta",
    load=load,
    save=save,
)
def tiled_token_embedding(tiles: int, grid: int, width: int) -> object:
    return TiledTokenPositionalEmbedding(tiles, width, grid * PATCH, PATCH)


@sc.subject(params={"grid": sc.ints(1, 3), "width": WIDTH}, init="meta", load=load, save=save)
def token_embedding(grid: int, width: int) -> object:
    return TokenPositionalEmbedding(width, grid * PATCH, PATCH)


@sc.subject(
    params={"tiles": TILES, "width": WIDTH},
    dtype=sc.changing(sc.choice("float32", "bfloat16")),
    init="meta",
    load=load,
)
def tile_embedding_any_dtype(tiles: int, width: int) -> object:
    """As tile_embedding, but the checkpoint's dtype may differ from the model's."""
    return TilePositionalEmbedding(tiles, width)


@sc.subject(params={"tiles": sc.ints(1, 4), "width": WIDTH}, init="meta", load=load, save=save)
def tile_embedding_with_buffers(tiles: int, width: int) -> nn.Module:
    """FSDP2 leaves buffers as plain tensors."""
    return nn.Sequential(TilePositionalEmbedding(tiles, width), nn.BatchNorm1d(width))
