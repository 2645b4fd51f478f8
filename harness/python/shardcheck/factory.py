"""The subject of the target package.module:factory."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from typing import Any

from torch import nn

from .api import Subject
from .blocks import (
    block_classes,
    can_leave_parameters_whole,
    shard_by_blocks,
    unshardable_parameters,
)
from .errors import BadTarget


def find_factory(target: str) -> Any:
    module_path, _, attribute = target.partition(":")
    try:
        module = importlib.import_module(module_path)
    except ModuleNotFoundError as error:
        raise BadTarget(
            f"{target} does not import: {error}; run from the folder that holds it, install it "
            f"for {sys.executable}, or give --python another interpreter"
        ) from None
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise BadTarget(
            f"{module_path} has no '{attribute}'; name a function that returns a torch.nn.Module"
        ) from None


def factory_subjects(target: str, title: str, folder: str) -> dict[str, Subject]:
    """Imports as `python -m` would in `folder`, and builds the model once to see its blocks."""
    sys.path.insert(0, folder)
    factory = find_factory(target)
    if isinstance(factory, Subject):
        return {title: factory}
    advice = "name a function that takes no arguments and returns a torch.nn.Module"
    if not callable(factory) or isinstance(factory, nn.Module):
        raise BadTarget(f"{target} is a {type(factory).__name__}; {advice}")
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError) as error:
        raise BadTarget(f"{target} cannot be called ({error}); {advice}") from None
    model = factory()
    if not isinstance(model, nn.Module):
        raise BadTarget(f"{target} returned a {type(model).__name__}; {advice}")
    blocks = sorted(block_classes(model))
    if blocks or (unshardable_parameters(model) and can_leave_parameters_whole()):
        about = f"FSDP2 by {', '.join(blocks) or 'the whole model'}"
        return {title: Subject(factory, shard=shard_by_blocks, about=about)}
    return {title: Subject(factory)}
