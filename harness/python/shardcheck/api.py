"""What a user writes: subjects and the spaces that their parameters are drawn from."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Ints:
    low: int
    high: int


@dataclasses.dataclass(frozen=True)
class Choice:
    options: tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Changing:
    space: Any


@dataclasses.dataclass(frozen=True)
class Invariant:
    space: Any


@dataclasses.dataclass(frozen=True)
class Tolerance:
    keys: str
    dtype: Any
    rtol: float
    atol: float


@dataclasses.dataclass(frozen=True)
class Context:
    """What `shard`, `load` and `save` know about the rank that they run on."""

    rank: int
    world: int
    device: Any
    mesh: Any
    dir: Any
    # The case's, for a mapping.
    dtype: Any = None


def ints(low: int, high: int) -> Ints:
    """The integers from `low` to `high`, both included. Failures shrink towards `low`."""
    if not all(isinstance(end, int) and abs(end) < 2**62 for end in (low, high)):
        raise TypeError(f"ints({low!r}, {high!r}) needs two integers below 2**62")
    if low > high:
        raise ValueError(f"ints({low}, {high}) is empty: the low end comes first")
    return Ints(low, high)


def choice(*options: Any) -> Choice:
    """One of `options`. Failures shrink towards the first."""
    if not options:
        raise ValueError("choice() needs at least one option")
    if any(isinstance(option, (Ints, Choice, Changing, Invariant)) for option in options):
        raise TypeError("choice() takes values, not other spaces")
    return Choice(options)


def changing(space: Ints | Choice) -> Changing:
    """Draws `space` once for the checkpoint and once for the model, in `resize`."""
    if not isinstance(space, (Ints, Choice)):
        raise TypeError(f"changing() needs ints(...) or choice(...), not {space!r}")
    return Changing(space)


def invariant(space: Ints | Choice) -> Invariant:
    """In `output`, every value of `space` must give the outputs that its first value gives."""
    if not isinstance(space, (Ints, Choice)):
        raise TypeError(f"invariant() needs ints(...) or choice(...), not {space!r}")
    return Invariant(space)


def tolerance(keys: str = "*", *, dtype: Any = None, rtol: float = 0, atol: float = 0) -> Tolerance:
    """Allows |actual - expected| <= atol + rtol * |expected| for keys that match a glob."""
    return Tolerance(keys, dtype, float(rtol), float(atol))


OPTIONAL_HOOKS = (
    "reference",
    "where",
    "refuses",
    "save_optimizer",
    "load_optimizer",
    "save_adapters",
    "write",
    "read",
    "read_plain",
    "outputs",
    "idle_update",
)


def require_budget(budget: Any) -> None:
    is_split = isinstance(budget, Mapping) and set(budget) <= {"load", "save"}
    for part in budget.values() if is_split else (budget,):
        if not (part is None or callable(part) or (isinstance(part, (int, float)) and part >= 0)):
            raise TypeError(
                "memory_budget must be a number of bytes, a function of (model, ctx) that returns "
                f"one, or dict(load=..., save=...) of either, not {budget!r}"
            )


def require_globs(name: str, globs: Any) -> None:
    if not isinstance(globs, (list, tuple)) or not all(isinstance(glob, str) for glob in globs):
        raise TypeError(f'{name} takes a list of keys or globs, as in {name}=["*.inv_freq"]')


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """A model builder with the hooks that shard, load and save what it builds."""

    build: Callable[..., Any]
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    dtype: Any = Choice(("float32", "bfloat16"))
    init: Any = "eager"
    shard: Any = "fsdp2"
    wrappers: Sequence[str] | None = None
    load: Any = None
    save: Any = None
    save_optimizer: Callable[..., Any] | None = None
    reference: Callable[..., Any] | None = None
    where: Callable[..., bool] | None = None
    refuses: Callable[..., bool] | None = None
    tolerances: Sequence[Tolerance] = ()
    weights: Any = None
    memory_budget: Any = None
    strict: bool | None = None
    load_optimizer: Callable[..., Any] | None = None
    save_adapters: Callable[..., Any] | None = None
    write: Callable[..., Any] | None = None
    read: Callable[..., Any] | None = None
    read_plain: Callable[..., Any] | None = None
    reshards: bool = True
    outputs: Callable[..., Any] | None = None
    properties: Sequence[str] | None = None
    about: str = ""
    ignore: Sequence[str] = ()
    # The properties that a stack can run. Unlike `properties`, it asks for none of them.
    supports: Sequence[str] | None = None
    writes: Sequence[str] | None = None
    idle_update: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise TypeError("subject() decorates a function; its other arguments are keywords")
        if not isinstance(self.params, Mapping):
            raise TypeError("params must map names to constants or spaces")
        for hook in OPTIONAL_HOOKS:
            if getattr(self, hook) is not None and not callable(getattr(self, hook)):
                raise TypeError(f"{hook} must be a function")
        if not (callable(self.weights) or isinstance(self.weights, (str, os.PathLike, type(None)))):
            raise TypeError("weights must be a path, or a function that returns a dict or a path")
        require_globs("ignore", self.ignore)
        require_globs("writes", self.writes or ())
        require_budget(self.memory_budget)
        if self.strict not in (None, True, False) or self.reshards not in (True, False):
            raise TypeError("strict and reshards take True or False")
        if (self.write is None) != (self.read is None and self.read_plain is None):
            raise TypeError("write goes together with read, read_plain or both")
        if self.writes is not None and (self.write is None or not self.writes):
            raise TypeError("writes names the keys, at least one, that write puts in its files")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.build(*args, **kwargs)


def told_strictness(stack: Mapping[str, Any], strict: bool | None) -> dict[str, Any]:
    """A stack's defaults, with `strict` given to each of its loads that takes it."""
    told = dict(stack)
    for name in ("load", "read", "read_plain") if strict is not None else ():
        if callable(told.get(name)) and "strict" in inspect.signature(told[name]).parameters:
            told[name] = functools.partial(told[name], strict=strict)
    return told


def subject(build: Callable[..., Any] | None = None, stack: Any = None, **arguments: Any) -> Any:
    """Marks a function that builds a plain model. The arguments are `Subject`'s fields.

    A `stack`, from `shardcheck.stacks`, gives defaults for them, and may wrap the function.
    """
    if stack is not None and not isinstance(stack, Mapping):
        raise TypeError("stack takes what a recipe returns, as in stack=stacks.accelerate_fsdp()")
    strict = {**(stack or {}), **arguments}.get("strict")
    arguments = {**told_strictness(stack or {}, strict), **arguments}
    wrap = arguments.pop("builder", lambda function: function)
    known = [field.name for field in dataclasses.fields(Subject)][1:]
    for name in arguments:
        if name not in known:
            raise TypeError(f"subject() has no argument '{name}'; it takes {', '.join(known)}")
    if build is not None:
        return Subject(wrap(build), **arguments)
    return lambda function: Subject(wrap(function), **arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class MappingSubject(Subject):
    """A builder of a source, with the hooks that load its checkpoint into another model."""

    into: Callable[..., Any] | None = None
    into_outputs: Callable[..., Any] | None = None
    declares: Callable[..., Any] | None = None
    drops: Sequence[str] = ()
    keeps: Sequence[str] = ()
    trainer: Callable[..., Any] | None = None
    update: Callable[..., Any] | None = None
    sync: Callable[..., Any] | None = None
    trained: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.load):
            raise TypeError("mapping() needs load=, a function of (model, state, ctx)")
        for hook in ("into", "into_outputs", "declares", "save", "trainer", "update", "sync"):
            if getattr(self, hook) is not None and not callable(getattr(self, hook)):
                raise TypeError(f"{hook} must be a function")
        if self.into_outputs is not None and self.outputs is None:
            raise TypeError("into_outputs needs outputs=, which runs the source")
        of_sync = (self.trainer, self.sync, self.update, self.trained)
        if any(of_sync) and not (self.trainer and self.sync):
            raise TypeError(
                "a weight sync needs both trainer=, a function of (ctx, **params), and sync=, a "
                "function of (trainer, engine, ctx)"
            )
        for name in ("drops", "keeps", "trained"):
            globs = getattr(self, name)
            object.__setattr__(self, name, [globs] if isinstance(globs, str) else globs)
            require_globs(name, getattr(self, name))


MAPPING_ARGUMENTS = (
    *("into", "load", "save", "outputs", "into_outputs", "declares", "drops", "keeps"),
    *("trainer", "update", "sync", "trained"),
    *("params", "dtype", "where", "tolerances", "properties", "about"),
)


def declare(
    kind: type[Subject], word: str, known: Sequence[str], build: Any, arguments: dict[str, Any]
) -> Any:
    for name in arguments:
        if name not in known:
            raise TypeError(f"{word}() has no argument '{name}'; it takes {', '.join(known)}")
    if build is not None:
        return kind(build, **arguments)
    return lambda function: kind(function, **arguments)


def mapping(build: Callable[..., Any] | None = None, **arguments: Any) -> Any:
    """Marks a function that builds a source, whose checkpoint `load` puts into a destination."""
    return declare(MappingSubject, "mapping", MAPPING_ARGUMENTS, build, arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainerSubject(Subject):
    """A builder of a training loop that can step, save and load."""

    dtype: Any = None
    reshards: bool = False
    steps: int = 8


TRAINER_ARGUMENTS = ("params", "steps", "where", "reshards", "tolerances", "properties", "about")


def trainer(build: Callable[..., Any] | None = None, **arguments: Any) -> Any:
    """Marks a function of (ctx, **params) that returns an object with step, save and load."""
    return declare(TrainerSubject, "trainer", TRAINER_ARGUMENTS, build, arguments)
