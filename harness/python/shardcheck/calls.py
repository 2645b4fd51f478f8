"""Runs any test function on several ranks."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import pickle
import unittest
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .api import Context
from .command import CALL_VARIABLE, run_command


def without_runner(value: Any) -> Any:
    """A TestCase refers to its runner, which cannot be pickled. What `setUp` gave it stays."""
    if not isinstance(value, unittest.TestCase):
        return value
    plain = copy.copy(value)
    vars(plain).update(vars(unittest.TestCase()), _testMethodName=value._testMethodName)
    # pytest binds the method to the instance.
    vars(plain).pop(value._testMethodName, None)
    return plain


def on_ranks(
    world: int, *, ranks: str = "gloo", device: str | None = None, timeout: float = 60
) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Makes a test run on `world` ranks. A parameter called `ctx` gets the rank's context.

    A rank that raises, dies or deadlocks fails the test at once. Other arguments are pickled.
    """
    if not isinstance(world, int):
        raise TypeError("on_ranks needs a world size: @on_ranks(2)")
    options = ["--world", str(world), "--ranks", ranks, "--timeout", str(timeout)]
    options += ["--device", device] if device else []

    def decorate(function: Callable[..., Any]) -> Callable[..., None]:
        if "<locals>" in function.__qualname__:
            raise TypeError("on_ranks needs a function that ranks can find in its file")
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(is_lazy(function) for is_lazy in lazy):
            raise TypeError("on_ranks needs a plain function: calling this one would run nothing")

        @functools.wraps(function)
        def test(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            file = inspect.getfile(inspect.unwrap(function))
            words = ["call", file, "--name", function.__name__, *options]
            call = function.__qualname__, list(map(without_runner, args)), kwargs
            outcome = run_command(words, pickle.dumps(call))
            if outcome.code != 0:
                raise AssertionError(f"\n{outcome.text}")
            if outcome.report["skipped"]:
                raise unittest.SkipTest(outcome.report["skipped"][0])

        signature = inspect.signature(function)
        fixtures = [entry for entry in signature.parameters.values() if entry.name != "ctx"]
        vars(test).update(__signature__=signature.replace(parameters=fixtures), body=function)
        return test

    return decorate


def call_on_rank(module: ModuleType, ctx: Context) -> None:
    with open(os.environ[CALL_VARIABLE], "rb") as call:
        name, args, kwargs = pickle.load(call)
    test: Any = functools.reduce(getattr, name.split("."), module)
    if "ctx" in inspect.signature(test.body).parameters:
        kwargs["ctx"] = ctx
    test.body(*args, **kwargs)
