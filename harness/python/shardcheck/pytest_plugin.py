"""Makes each subject in a test file a test."""

from __future__ import annotations

import shlex
from typing import Any

import pytest

from .api import Subject
from .command import dismiss_driver, run_command, start_ahead


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "options for `shardcheck run`, such as '--cases 20 --require cuda'"
    parser.addoption("--shardcheck", metavar="OPTIONS", help=text)
    parser.addini("shardcheck", text)


class SubjectTest(pytest.Item):
    def runtest(self) -> None:
        options = self.config.getoption("shardcheck") or self.config.getini("shardcheck")
        classes = [node.name for node in self.listchain() if isinstance(node, pytest.Class)]
        target = f"{self.path}::{'.'.join([*classes, self.name])}"
        outcome = run_command(["run", target, *shlex.split(options)])
        # A check that could not run fails too: a skip would go unseen.
        if outcome.code != 0:
            pytest.fail(outcome.text, pytrace=False)
        self.add_report_section("call", "shardcheck", outcome.text)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.name


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: Any, name: str, obj: object) -> SubjectTest | None:
    if isinstance(obj, Subject) and isinstance(collector, (pytest.Module, pytest.Class)):
        return SubjectTest.from_parent(collector, name=name)
    return None


def pytest_collectstart(collector: pytest.Collector) -> None:
    """The ranks' interpreters import torch while pytest does."""
    config = collector.config
    # Every xdist worker collects the file, and one of them runs it.
    may_run = not config.getoption("collectonly") and not hasattr(config, "workerinput")
    if may_run and isinstance(collector, pytest.Module):
        start_ahead(collector.path)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish() -> None:
    dismiss_driver()
