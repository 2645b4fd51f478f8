"""The Python twin of the C++ subject `decoder`. `shardcheck golden record` makes goldens of it."""

from __future__ import annotations

from model import Decoder

import shardcheck as sc


@sc.subject(
    params=dict(
        vocab=sc.ints(1, 40),
        width=sc.ints(2, 6),
        kv_heads=sc.ints(1, 3),
        group=sc.ints(1, 4),
        head_dim=sc.ints(1, 3),
        hidden=sc.ints(1, 12),
    )
)
def decoder(**sizes: int) -> Decoder:
    return Decoder(**sizes)
