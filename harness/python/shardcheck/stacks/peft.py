"""PEFT's adapter files, under any of the built-in recipes or under DeepSpeed.

The adapter travels through PEFT's functions and files, and the base model through PyTorch's routes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context
from ..compat import FullyShardedDataParallel
from ..recipes import materialize
from ..routes import load_state_dict, save_full
from .base import import_stack, stack_hooks, unused_path
from .deepspeed import zero_stack


def has_fsdp1(model: nn.Module) -> bool:
    return any(isinstance(module, FullyShardedDataParallel) for module in model.modules())


class PeftStack:
    def __init__(self) -> None:
        self.peft = import_stack("peft", "peft")

    def adapted(self, model: nn.Module) -> Any:
        for module in model.modules():
            if isinstance(module, self.peft.PeftModel):
                return module
        raise TypeError("peft_adapter() needs a subject that returns get_peft_model(...)")

    def file_keys(self, model: Any, state: Mapping[str, Any]) -> dict[str, str]:
        """For each key that PEFT picks from a whole `state`, its name in an adapter's file."""
        state = {key: value.detach() for key, value in state.items()}
        keys = {id(value): key for key, value in state.items()}
        picked = self.peft.get_peft_model_state_dict(
            model, state, model.active_adapter, save_embedding_layers=False
        )
        return {keys[id(value)]: name for name, value in picked.items() if id(value) in keys}

    def load(
        self, model: nn.Module, state: dict[str, Any], ctx: Context, strict: bool | None = None
    ) -> None:
        adapted = self.adapted(materialize(model, ctx))
        # PEFT finds an adapter's modules by their paths, which FSDP1 changes, and cannot fill its
        # flat shards. An adapter is loaded before FSDP1 wraps it, or with the rest of the model.
        if has_fsdp1(model):
            load_state_dict(model, state, ctx, strict=strict is not False)
            return
        names = self.file_keys(adapted, state)
        base = {key: value for key, value in state.items() if key not in names}
        # A strict load needs every key, but the adapter's values must come through PEFT.
        base.update({key: torch.zeros_like(state[key]) for key in names if strict})
        adapter = {name: state[key] for key, name in names.items()}
        self.load_parts(model, base, adapter, ctx, bool(strict))

    def load_parts(self, model: Any, base: Any, adapter: Any, ctx: Context, strict: bool) -> None:
        load_state_dict(model, base, ctx, strict=strict)
        self.load_adapter(model, adapter)

    def load_adapter(self, model: nn.Module, adapter: Mapping[str, Any]) -> None:
        adapted = self.adapted(model)
        self.peft.set_peft_model_state_dict(adapted, adapter, adapted.active_adapter)

    def whole_state(self, model: nn.Module, ctx: Context) -> tuple[Any, bool]:
        """Also says whether PEFT must be handed it. FSDP1 gives its state only through its root."""
        return save_full(model, ctx), has_fsdp1(model)

    def save(self, model: nn.Module, ctx: Context) -> Any:
        adapted, path = self.adapted(model), unused_path(ctx, "adapter")
        state, handed = self.whole_state(model, ctx)
        # Left to decide about embeddings, PEFT would ask the Hub for the base model's vocabulary.
        adapted.save_pretrained(
            str(path),
            is_main_process=ctx.rank == 0,
            save_embedding_layers=False,
            state_dict=dict(state) if handed else None,
        )
        dist.barrier()
        keys = {name: key for key, name in self.file_keys(adapted, state).items()}
        for key in keys.values():
            del state[key]
        folder = path if adapted.active_adapter == "default" else path / adapted.active_adapter
        for name, value in self.peft.load_peft_weights(str(folder), device="cpu").items():
            state[keys.get(name, name)] = value
        return state


class PeftUnderDeepSpeed(PeftStack):
    def __init__(self, stage: int) -> None:
        super().__init__()
        self.engine = zero_stack(stage)
        self.shard, self.idle_update = self.engine.shard, self.engine.idle_update

    def load_parts(self, model: Any, base: Any, adapter: Any, ctx: Context, strict: bool) -> None:
        self.engine.load(model, base, ctx, strict)
        with self.engine.changing_weights(model):
            self.load_adapter(model, adapter)

    def whole_state(self, model: nn.Module, ctx: Context) -> tuple[Any, bool]:
        copies = [self.engine.save(model, ctx)]
        dist.broadcast_object_list(copies)
        return copies[0], True


def peft_adapter(*, zero_stage: int | None = None) -> Any:
    """For a subject that returns a `PeftModel`. With `zero_stage`, DeepSpeed shards it."""
    if zero_stage is None:
        return stack_hooks(PeftStack())
    return stack_hooks(PeftUnderDeepSpeed(zero_stage), supports=["load", "save"])
