"""Finds a small configuration whose model is still the same architecture, by building models."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from .inputs import forward_outputs, input_shapes
from .sizes import (
    FEED_FORWARD_SIZES,
    VOCAB_SIZES,
    ConfigEdit,
    ConfigPath,
    Proportions,
    blind_edits,
    drawn_paths,
    edited_config,
    propose_edits,
)

SHRUNK_ELEMENTS_MAX = 32_000_000
# A larger model that runs is not worth more than a small one that only holds state.
RUNNING_ELEMENTS_MAX = 4_000_000
# Above this, a model is worth trying to shrink further.
SMALL_ELEMENTS = 500_000
# Counted and not timed, since every process must come to the same configuration.
EDITS_LEFT_OUT_MAX = 12
EDIT_PARTS_MAX = 32
BLIND_EDITS_MAX = 24
DRAWN_SIZES = {
    "vocab_size": ("vocab", VOCAB_SIZES),
    "intermediate_size": ("feed_forward", FEED_FORWARD_SIZES),
}


class Fitness(enum.IntEnum):
    BROKEN = 0
    INCOMPLETE = 1
    LARGE = 2
    COMPLETE = 3
    RUNS = 4


@dataclasses.dataclass
class Shrunk:
    config: dict[str, Any]
    fitness: Fitness
    # What keeps it from the next fitness.
    obstacle: str = ""
    elements: int = 0
    # The shapes of inputs that it runs on.
    inputs: Mapping[str, tuple[int, ...]] | None = None
    takes_inputs: bool = True
    # Where each parameter of a case goes in the configuration.
    drawn: dict[str, list[ConfigPath]] = dataclasses.field(default_factory=dict)

    def at(self, params: Mapping[str, int]) -> dict[str, Any]:
        edits = [dict.fromkeys(self.drawn.get(name, ()), size) for name, size in params.items()]
        return edited_config(self.config, edits)

    def is_final(self) -> bool:
        return self.fitness >= (Fitness.RUNS if self.takes_inputs else Fitness.COMPLETE)


def error_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def state_outline(model: nn.Module) -> set[str]:
    """Each kind of parameter, buffer and tie that a model has, whatever its layer's number."""
    outline = set()
    first_names: dict[int, str] = {}
    for named in (model.named_parameters, model.named_buffers):
        for key, tensor in named(remove_duplicate=False):
            name = re.sub(r"\d+(?=\.|$)", "*", key)
            first = first_names.setdefault(id(tensor), name)
            if tensor.numel():
                outline.add(name if first == name else f"{name} tied to {first}")
    return outline


def count_elements(model: nn.Module) -> int:
    return sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))


class Shrinker:
    """`build` makes a model of a configuration's dict. `whole` is the model at its full size."""

    def __init__(self, build: Callable[[Any], Any], config: dict[str, Any], whole: Any) -> None:
        self.build = build
        self.config = config
        self.outline = state_outline(whole)

    def examine(self, config: dict[str, Any], run_max: int = RUNNING_ELEMENTS_MAX) -> Shrunk:
        try:
            with torch.device("meta"):
                model = self.build(config)
        except Exception as error:
            return Shrunk(config, Fitness.BROKEN, error_line(error))
        elements = count_elements(model)
        lost = sorted(self.outline - state_outline(model))
        if lost:
            return Shrunk(config, Fitness.INCOMPLETE, f"it loses {lost[0]}", elements)
        if elements > SHRUNK_ELEMENTS_MAX:
            key, _ = max(model.state_dict().items(), key=lambda item: item[1].numel())
            obstacle = f"it keeps {elements:,} values, the most of them in {key}"
            return Shrunk(config, Fitness.LARGE, obstacle, elements)
        shrunk = Shrunk(config, Fitness.COMPLETE, "its forward takes no input that can be made")
        shrunk.elements = elements
        guesses = list(input_shapes(model))
        shrunk.takes_inputs = bool(guesses)
        if elements > min(run_max, RUNNING_ELEMENTS_MAX):
            shrunk.obstacle = "it stays too large to run"
        elif guesses:
            self.try_inputs(shrunk, guesses)
        return shrunk

    @torch.no_grad()
    def try_inputs(self, shrunk: Shrunk, guesses: Iterable[Mapping[str, Any]]) -> None:
        try:
            model = self.build(shrunk.config).eval()
        except Exception as error:
            shrunk.fitness, shrunk.obstacle = Fitness.BROKEN, error_line(error)
            return
        shrunk.obstacle = ""
        for shapes in guesses:
            try:
                if forward_outputs(model, shapes, "cpu"):
                    shrunk.fitness, shrunk.obstacle, shrunk.inputs = Fitness.RUNS, "", shapes
                    return
            except Exception as error:
                cause = f"made-up {' and '.join(shapes)} give {error_line(error)}"
                shrunk.obstacle = shrunk.obstacle or cause
        shrunk.obstacle = shrunk.obstacle or "it returns no floating-point tensor"

    def with_edits(self, edits: Iterable[ConfigEdit]) -> Shrunk:
        return self.examine(edited_config(self.config, edits))

    def shrink(self, small: Proportions) -> Shrunk:
        """The fittest that was found, which may still be unfit."""
        best = Shrunk(self.config, Fitness.BROKEN)
        kept: dict[str, ConfigEdit] = {}
        shapes = ((small.layers, small.head_size), (4, 8), (small.layers, 16), (6, 32))
        proposals = [
            propose_edits(self.config, dataclasses.replace(small, layers=layers, head_size=size))
            for layers, size in shapes
        ]
        for edits in proposals:
            tried = self.with_edits(edits.values())
            if not kept or tried.fitness > best.fitness:
                best, kept = tried, edits
            if best.is_final():
                break
        if best.fitness <= Fitness.INCOMPLETE:
            kept = self.add_edits(proposals)
            best = self.with_edits(kept.values())
        for name in list(kept)[:EDITS_LEFT_OUT_MAX]:
            if best.fitness != Fitness.COMPLETE or best.is_final():
                break
            tried = self.with_edits(edit for other, edit in kept.items() if other != name)
            best = tried if tried.fitness > best.fitness else best
        best = self.squeeze(best)
        return self.with_drawn_sizes(best) if best.fitness >= Fitness.COMPLETE else best

    def squeeze(self, best: Shrunk) -> Shrunk:
        """Keeps each blind edit that saves a tenth of the values and does no harm."""
        for edit in blind_edits(best.config)[:BLIND_EDITS_MAX]:
            if best.elements <= SMALL_ELEMENTS:
                break
            tried = self.examine(edited_config(best.config, [edit]), int(0.9 * best.elements))
            if tried.fitness >= best.fitness and tried.elements < 0.9 * best.elements:
                best = tried
        return best

    def is_whole(self, edits: Iterable[ConfigEdit]) -> bool:
        try:
            with torch.device("meta"):
                model = self.build(edited_config(self.config, edits))
        except Exception:
            return False
        return self.outline <= state_outline(model)

    def add_edits(self, proposals: list[dict[str, ConfigEdit]]) -> dict[str, ConfigEdit]:
        """From the full size down, keeps each edit, or each part of one, that leaves it whole."""
        kept: dict[str, ConfigEdit] = {}
        refused = []
        # Each later build is quicker without the layers.
        for name in sorted(proposals[0], key=lambda name: not name.startswith("layers")):
            versions = [edits[name] for edits in proposals if name in edits]
            versions = [edit for i, edit in enumerate(versions) if edit not in versions[:i]]
            fitting = (edit for edit in versions if self.is_whole([*kept.values(), edit]))
            kept[name] = next(fitting, {})
            refused += [] if kept[name] else versions[:1]
        for edit in refused:
            scopes = dict.fromkeys(path[:-1] for path in edit)
            parts = [{k: v for k, v in edit.items() if k[:-1] == scope} for scope in scopes]
            for part in [*parts, *({k: v} for k, v in edit.items())][:EDIT_PARTS_MAX]:
                is_new = not any(part.keys() <= other.keys() for other in kept.values())
                if is_new and self.is_whole([*kept.values(), part]):
                    kept[f"part {len(kept)}"] = part
        return kept

    def with_drawn_sizes(self, shrunk: Shrunk) -> Shrunk:
        """Lets cases draw the sizes that the model takes an odd value for."""
        every = {name: drawn_paths(shrunk.config, role) for name, (role, _) in DRAWN_SIZES.items()}
        every = {name: paths for name, paths in every.items() if paths}
        alone = [{name: paths} for name, paths in every.items() if len(every) > 1]
        for drawn in filter(None, [every, *alone]):
            free = dataclasses.replace(shrunk, drawn=drawn)
            tried = self.examine(free.at({name: DRAWN_SIZES[name][1][0] + 2 for name in drawn}))
            if tried.fitness >= shrunk.fitness and tried.inputs == shrunk.inputs:
                return dataclasses.replace(free, elements=tried.elements)
        return shrunk
