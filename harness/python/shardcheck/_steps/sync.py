"""Steps that build a trainer, change its weights, and sync them to a mapping's destination."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)

from .building import same_randomness
from .mapping import mapping_of
from .run import Run


def step_trainer(run: Run, own_update: bool, untrained: Sequence[str]) -> None:
    """The arguments are for the driver's own use."""
    build = mapping_of(run).trainer
    assert build is not None
    with same_randomness(run):
        run.trainer = build(run.ctx, **run.params)


def update_by_keys(trainer: Any, state: dict[str, Any], _: Any) -> None:
    """Writes in place, as an optimizer does. A stage takes only the keys that it has."""
    if not isinstance(trainer, nn.Module):
        raise TypeError(f"the trainer is a {type(trainer).__name__}, not a torch.nn.Module")
    keys = list(get_model_state_dict(trainer))
    for key in keys:
        if key not in state:
            raise ValueError(f"the trainer has '{key}', which the checkpoint lacks")
    options = StateDictOptions(full_state_dict=True)
    set_model_state_dict(trainer, {key: state[key] for key in keys}, options=options)


def step_update_trainer(run: Run) -> None:
    update = mapping_of(run).update or update_by_keys
    update(run.trainer, {**run.source, **run.objects}, run.ctx)


def step_sync(run: Run) -> None:
    sync = mapping_of(run).sync
    assert sync is not None
    with same_randomness(run):
        sync(run.trainer, run.destination, run.ctx)
