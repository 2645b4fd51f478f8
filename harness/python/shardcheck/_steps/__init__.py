"""The steps that a case is made of. Each acts and reports; none compares or decides.

Findings name a step by what stands before its colon.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .building import (
    step_admit,
    step_blank_source,
    step_build,
    step_declare,
    step_describe,
    step_materialize,
    step_shard,
    step_simplify,
)
from .large import step_weights
from .mapping import (
    step_declared_parts,
    step_destination_outputs,
    step_into,
    step_load_destination,
    step_mend,
    step_observe_destination,
    step_pass,
    step_save_destination,
)
from .memory import count_memory
from .optimizers import (
    step_load_optimizer,
    step_make_optimizer,
    step_moments,
    step_name_optimizer,
    step_next_update,
    step_observe_optimizer,
    step_save_optimizer,
    step_update,
)
from .run import Run
from .running import step_observe_calls, step_outputs, step_rehearse
from .settings import step_observe_settings, step_settle, step_unsettle
from .state_steps import (
    step_copy_saved,
    step_fill,
    step_keep_objects,
    step_load,
    step_observe,
    step_observe_extra_state,
    step_observe_modes,
    step_observe_values,
    step_poison,
    step_save,
    step_watch_extra_state,
)
from .stores import (
    step_load_dcp,
    step_load_file,
    step_load_rank_file,
    step_own_files,
    step_save_dcp,
    step_save_file,
    step_save_rank_file,
    step_store_source,
    step_use_folder,
)
from .sync import step_sync, step_trainer, step_update_trainer
from .trainers import (
    step_await_save,
    step_build_trainer,
    step_load_trainer,
    step_observe_restored,
    step_save_trainer,
    step_train,
)
from .transplant import step_keep_state, step_observe_state, step_put_back
from .watching import step_signal_watch, step_watch_files

STEPS: dict[str, Callable[..., None]] = {
    "admit": step_admit,
    "declare": step_declare,
    "build": step_build,
    "simplify": step_simplify,
    "keep_objects": step_keep_objects,
    "describe": step_describe,
    "shard": step_shard,
    "materialize": step_materialize,
    "poison": step_poison,
    "fill": step_fill,
    "observe": step_observe,
    "observe:calls": step_observe_calls,
    "observe:extra_state": step_observe_extra_state,
    "observe:modes": step_observe_modes,
    "observe:optimizer": step_observe_optimizer,
    "observe:settings": step_observe_settings,
    "observe:values": step_observe_values,
    "prepare:blank_source": step_blank_source,
    "prepare:copy_saved": step_copy_saved,
    "prepare:files": step_store_source,
    "prepare:folder": step_use_folder,
    "prepare:history": step_rehearse,
    "prepare:moments": step_moments,
    "prepare:optimizer": step_make_optimizer,
    "prepare:settle": step_settle,
    "prepare:unsettle": step_unsettle,
    "prepare:update": step_update,
    "prepare:watch": step_watch_extra_state,
    "load": step_load,
    "load:dcp": step_load_dcp,
    "load:file": step_load_file,
    "load:own_files": step_own_files,
    "load:rank_file": step_load_rank_file,
    "save": step_save,
    "save:dcp": step_save_dcp,
    "save:file": step_save_file,
    "save:own_files": step_own_files,
    "save:rank_file": step_save_rank_file,
    "name_optimizer": step_name_optimizer,
    "save_optimizer": step_save_optimizer,
    "load_optimizer": step_load_optimizer,
    "update": step_next_update,
    "outputs": step_outputs,
    "weights": step_weights,
    "into": step_into,
    "prepare:pass": step_pass,
    "prepare:mend": step_mend,
    "load:destination": step_load_destination,
    "observe:destination": step_observe_destination,
    "declares": step_declared_parts,
    "save:destination": step_save_destination,
    "outputs:destination": step_destination_outputs,
    "trainer": step_trainer,
    "update:trainer": step_update_trainer,
    "sync": step_sync,
    "build:trainer": step_build_trainer,
    "step": step_train,
    "save:trainer": step_save_trainer,
    "save:result": step_await_save,
    "load:trainer": step_load_trainer,
    "observe:restored": step_observe_restored,
    "observe:state": step_observe_state,
    "prepare:keep": step_keep_state,
    "prepare:put_back": step_put_back,
    "prepare:watch_files": step_watch_files,
    "prepare:signal": step_signal_watch,
}


def perform_step(run: Run, name: str, /, counted: bool = False, **arguments: Any) -> None:
    if counted:
        count_memory(run, name.partition(":")[0], lambda: STEPS[name](run, **arguments))
    else:
        STEPS[name](run, **arguments)
