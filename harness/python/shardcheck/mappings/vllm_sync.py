"""A weight sync from a sharded transformers model to vLLM, on the same ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._steps.sync import update_by_keys
from ..api import Context, Subject, mapping
from ..blocks import shard_by_blocks
from ..hf.published import PublishedModel
from .vllm import VllmModel, vllm_arguments
from .vllm_engine import configured


@dataclasses.dataclass(frozen=True)
class SyncHooks:
    model: VllmModel
    shard: Callable[..., Any]
    send: Callable[..., Any]

    def trainer(self, ctx: Context, **params: Any) -> Any:
        plain = self.model.plain(**params).to(ctx.device, ctx.dtype)
        sharded = self.shard(plain, ctx)
        trainer = plain if sharded is None else sharded
        trainer.shardcheck_config = plain.config
        return trainer

    def update(self, trainer: Any, state: Mapping[str, torch.Tensor], ctx: Context) -> None:
        """The trainer has transformers' own keys, which need not be the published ones."""
        published = PublishedModel(self.model.architecture.whole, state)
        published.config = trainer.shardcheck_config
        update_by_keys(trainer, published.model().state_dict(), ctx)

    def sync(self, trainer: Any, engine: Any, ctx: Context) -> None:
        with configured(engine.shardcheck_vllm_config):
            self.send(trainer, engine, ctx)


def fsdp2_to_vllm(
    name: Any,
    sync: Callable[..., Any],
    shard: Callable[..., Any] = shard_by_blocks,
    config: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    **arguments: Any,
) -> Subject:
    """`sync(trainer, engine, ctx)` sends a transformers model's weights into vLLM's model.

    `shard(model, ctx)` makes the trainer, by default with FSDP2. The rest is as for `vllm_loader`.
    """
    if not callable(sync):
        raise TypeError("sync must be a function of (trainer, engine, ctx)")
    model = VllmModel(name, config, trust_remote_code)
    hooks = SyncHooks(model, shard, sync)
    own = {"trainer": hooks.trainer, "update": hooks.update, "sync": hooks.sync}
    subject: Subject = mapping(model.source, **{**vllm_arguments(model), **own, **arguments})
    return subject
