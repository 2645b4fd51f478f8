"""Makes inputs for a transformers model from its forward's signature, and runs it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

INPUT_BATCH = 2
INPUT_TOKENS = 7
# Above the ids that are usually special, and below those that shrinking moves.
INPUT_IDS = (5, 24)
IMAGE_SIDE_DEFAULT = 64
IMAGE_SIDE_MAX = 512


def config_setting(config: Any, part: str, names: tuple[str, ...], default: Any) -> Any:
    """The first of `names` that the part of a composite model has, or else the whole."""
    owners = [getattr(config, name, None) for name in (part, "encoder", "backbone_config")]
    found = (getattr(owner, name, None) for owner in (*owners, config) for name in names)
    return next((value for value in found if value), default)


def input_shapes(model: Any) -> Iterator[dict[str, tuple[int, ...]]]:
    """Guesses at the shapes of the inputs, by name. The fullest guess comes first."""
    config, batch = model.config, INPUT_BATCH
    side = config_setting(config, "vision_config", ("image_size",), IMAGE_SIDE_DEFAULT)
    sides = tuple(side) if isinstance(side, (list, tuple)) else (side, side)
    image = (config_setting(config, "vision_config", ("num_channels",), 3), *sides)
    bins = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel")
    mels = config_setting(config, "audio_config", bins, 80)
    frames = 2 * config_setting(config, "audio_config", ("max_source_positions",), 32)
    video = (config_setting(config, "vision_config", ("num_frames",), 2), *image)
    options: dict[str, list[tuple[int, ...]]] = {
        "input_ids": [(batch, INPUT_TOKENS)],
        "decoder_input_ids": [(batch, INPUT_TOKENS)],
        "pixel_values": [(batch, *image), (batch, *video)] if max(sides) <= IMAGE_SIDE_MAX else [],
        "input_features": [(batch, mels, frames), (batch, frames, mels)],
        "input_values": [(batch, 4000), (batch, 1, 4000)],
    }
    accepted = inspect.signature(model.forward).parameters
    options = {name: shapes for name, shapes in options.items() if name in accepted and shapes}
    guesses = [{name: shapes[end] for name, shapes in options.items()} for end in (0, -1)]
    # A model of text and another medium also runs on text alone.
    guesses.append({name: shape for name, shape in guesses[0].items() if name.endswith("ids")})
    named = (p for p in accepted.values() if p.kind == p.POSITIONAL_OR_KEYWORD)
    required = {p.name for p in named if p.default is p.empty}
    for index, guess in enumerate(guesses):
        if guess and required <= guess.keys() and guess not in guesses[:index]:
            yield guess


def forward_outputs(model: Any, shapes: Mapping[str, tuple[int, ...]], device: Any) -> Any:
    """The floating-point tensors that the model returns for inputs that are the same anywhere."""
    generator = torch.Generator().manual_seed(0)
    dtype = next(p.dtype for p in model.parameters() if p.is_floating_point())
    inputs = {
        name: torch.randint(*INPUT_IDS, shape, generator=generator).to(device)
        if name.endswith("ids")
        else torch.randn(shape, generator=generator).to(device, dtype)
        for name, shape in shapes.items()
    }
    end: Any = getattr(model.config, "eos_token_id", None)
    if "input_ids" in inputs and end in range(getattr(model.config, "vocab_size", None) or 0):
        # Classifiers read the state at this token.
        inputs["input_ids"][:, -1] = end
    # Some models draw noise or a mask, even in eval mode.
    torch.manual_seed(0)
    result = model(**inputs)
    named = result.items() if isinstance(result, Mapping) else enumerate(result)
    return {
        str(name): value
        for name, value in named
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }
