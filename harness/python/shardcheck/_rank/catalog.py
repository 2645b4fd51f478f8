"""Finds the subjects in a user's file, and translates their spaces to and from JSON."""

from __future__ import annotations

import importlib.util
import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from ..api import (
    OPTIONAL_HOOKS,
    Changing,
    Choice,
    Ints,
    Invariant,
    MappingSubject,
    Subject,
    TrainerSubject,
)
from .packages import admit_neighbours

# The users' files that this process has run.
imported_modules: list[ModuleType] = []


def import_subjects(path: str) -> dict[str, Subject]:
    """Runs the file as a module that can import its neighbours."""
    name = admit_neighbours(path)
    if name in sys.modules:
        name = f"{name}_subjects"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    imported_modules.append(module)
    # Cached bytecode can hide an edit made within the same second.
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec", dont_inherit=True), vars(module))
    return dict(subjects_in(module, name))


def subjects_in(holder: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Subject]]:
    """Those of a module, and of the classes that it defines, as "Class.name"."""
    tables = inspect.getmro(holder)[::-1] if inspect.isclass(holder) else [holder]
    for key, value in {k: v for table in tables for k, v in vars(table).items()}.items():
        if isinstance(value, Subject):
            yield prefix + key, value
        # Only a class under its own name, so that one which refers to itself ends the walk.
        elif (
            inspect.isclass(value)
            and f"{value.__module__}.{value.__qualname__}" == f"{module}.{prefix}{key}"
        ):
            yield from subjects_in(value, module, f"{prefix}{key}.")


def spelling(value: Any) -> Any:
    """`value` as JSON that is the same in every process."""
    if value is None or type(value) in (bool, str):
        return value
    if type(value) in (int, float):
        return value if abs(value) < 2**63 and math.isfinite(value) else repr(value)
    if isinstance(value, (list, tuple)):
        return [spelling(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(str(spelling(item)) for item in value)
    if isinstance(value, Mapping):
        return {str(key): spelling(item) for key, item in value.items()}
    if inspect.isclass(value) or inspect.isroutine(value):
        return value.__name__
    text = repr(value)
    return type(value).__name__ if " at 0x" in text or len(text) > 60 else text


def options_by_spelling(space: Any) -> list[tuple[Any, Any]]:
    """A choice's or a constant's values, each with a spelling that no other has."""
    pairs: list[tuple[Any, Any]] = []
    for index, option in enumerate(space.options if isinstance(space, Choice) else (space,)):
        spelled = spelling(option)
        if any(spelled == taken for taken, _ in pairs):
            spelled = f"{spelled}#{index}"
        pairs.append((spelled, option))
    return pairs


def resolve_params(subject: Subject, params: Mapping[str, Any]) -> dict[str, Any]:
    """The Python values behind a case's parameters.

    A value that has left its space since the case was saved is taken as it is written.
    """
    resolved = dict(params)
    for name, space in subject.params.items():
        space = space.space if isinstance(space, (Changing, Invariant)) else space
        if not isinstance(space, Ints):
            for spelled, option in options_by_spelling(space):
                if name in params and spelled == params[name]:
                    resolved[name] = option
    return resolved


def unspelled_options(subject: Subject) -> dict[str, list[Any]]:
    """The spellings of each choice that has a value which JSON cannot hold, such as a class."""
    found = {}
    for name, space in subject.params.items():
        space = space.space if isinstance(space, (Changing, Invariant)) else space
        pairs = [] if isinstance(space, Ints) else options_by_spelling(space)
        if any(repr(spelled) != repr(option) for spelled, option in pairs):
            found[name] = [spelled for spelled, _ in pairs]
    return found


def describe_space(space: Any) -> dict[str, Any]:
    if isinstance(space, Changing):
        return {**describe_space(space.space), "changing": True}
    if isinstance(space, Invariant):
        return {**describe_space(space.space), "invariant": True}
    if isinstance(space, Ints):
        return {"low": space.low, "high": space.high}
    return {"options": [spelled for spelled, _ in options_by_spelling(space)]}


def where_names_world(subject: Subject) -> bool:
    """A parameter of the subject's own with that name comes first."""
    try:
        names = inspect.signature(subject.where).parameters if subject.where else ()
    except ValueError:
        return False
    return "world" in names and "world" not in subject.params


def describe_subject(name: str, subject: Subject) -> dict[str, Any]:
    def hook(value: Any) -> Any:
        if isinstance(value, Choice) and any(callable(option) for option in value.options):
            raise TypeError(f"subject '{name}' chooses between functions; make each a subject")
        return "own" if callable(value) else value and describe_space(value)

    hooks = [name for name in OPTIONAL_HOOKS if getattr(subject, name) is not None]
    description = {
        "name": name,
        "params": [{"name": key, **describe_space(space)} for key, space in subject.params.items()],
        "dtype": describe_space(subject.dtype),
        "init": describe_space(subject.init),
        "shard": hook(subject.shard),
        "load": hook(subject.load),
        "save": hook(subject.save),
        "wrappers": spelling(subject.wrappers),
        "own_save_optimizer": subject.save_optimizer is not None,
        "own_reference": subject.reference is not None,
        "has_weights": subject.weights is not None,
        "has_memory_budget": subject.memory_budget is not None,
        "has_where": subject.where is not None,
        "hooks": hooks,
        "strict": subject.strict,
        "reshards": subject.reshards,
        "about": str(subject.about),
        "properties": spelling(subject.properties),
        "supports": spelling(subject.supports),
        "ignore": list(subject.ignore),
        "tolerances": [spelling(vars(rule)) for rule in subject.tolerances],
        "where_names_world": where_names_world(subject),
        "writes": list(subject.writes or ()),
    }
    if isinstance(subject, MappingSubject):
        description.update(is_mapping=True, drops=list(subject.drops), keeps=list(subject.keeps))
        hooks += [n for n in ("declares", "update", "sync") if getattr(subject, n) is not None]
        description.update(trained=list(subject.trained))
    if isinstance(subject, TrainerSubject):
        description.update(steps=spelling(subject.steps))
    return description
