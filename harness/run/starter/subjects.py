"""What shardcheck checks. Replace the model with yours, and the loader with the one you use."""

from __future__ import annotations

from typing import Any

from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

import shardcheck as sc


def load(model: nn.Module, state: dict[str, Any], ctx: sc.Context) -> None:
    """Runs on every rank, with the model sharded and a full checkpoint in `state`."""
    set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))


# Small sizes are best: faults lie in uneven and empty shards.
@sc.subject(params={"vocab": sc.ints(1, 9), "width": sc.ints(1, 6)}, shard="fsdp2", load=load)
def my_model(vocab: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Embedding(vocab, width), nn.LayerNorm(width), nn.Linear(width, vocab))
