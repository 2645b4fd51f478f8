"""A rank: joins its world, then performs the driver's requests until it is killed."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._steps import perform_step
from .._steps.run import Report, Run
from .._steps.settings import torch_settings
from ..api import Context, Subject
from ..calls import call_on_rank
from ..errors import describe_error
from .catalog import describe_subject, imported_modules
from .codec import decode_tensors, encode_report
from .gpus import hide_gpus, overwrite_free_memory, release_memory
from .joining import join_world
from .ledger import start_ledger
from .probes import describe_environment, probe
from .wire import Wire


def global_state() -> list[Any]:
    """Settings that one case could leave changed for the next."""
    return [
        hash(tuple(torch_settings().items())),
        dist.is_initialized() and id(dist.group.WORLD),
        hash(frozenset(getattr(os.environ, "_data", os.environ).items())),
    ]


class Rank:
    def __init__(self, wire: Wire, subjects: Callable[[], dict[str, Subject]]) -> None:
        self.wire = wire
        self.subjects = subjects
        self.ctx = Context(0, 1, torch.device("cpu"), None, None)

    def serve(self) -> None:
        while True:
            request, blob = self.wire.receive()
            try:
                getattr(self, request.pop("op"))(blob, **request)
                ending: dict[str, Any] = {"event": "finished"}
            except BaseException as error:  # Distributed Checkpoint's is no Exception.
                traceback.print_exc()
                ending = {"event": "raised", **describe_error(error)}
            with contextlib.suppress(Exception):
                ending["global_state"] = global_state()
            # After an exception, a stream may wait for ever for a rank that is not coming.
            if self.ctx.device.type == "cuda" and ending["event"] == "finished":
                ending["gpu_is_full"] = release_memory(self.ctx.device)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            # The rank stays connected, or its peers would report errors of their own.
            self.wire.send(ending)

    def report(self, report: Report) -> None:
        for message, chunks in encode_report(report, self.ctx.device):
            self.wire.send(message, chunks)

    def join(
        self,
        _: bytearray,
        rank: int,
        world: int,
        backend: str,
        gpu: int,
        folder: str,
        store: str,
        blind: bool,
    ) -> None:
        if blind:
            hide_gpus()
        self.subjects()
        self.ctx = join_world(rank, world, backend, gpu, folder, store)
        if backend not in ("", "fake"):
            start_ledger(self.wire.send, backend)

    def introduce(self, _: bytearray) -> None:
        subjects = [describe_subject(*item) for item in self.subjects().items()]
        facts = {"environment": describe_environment(), "subjects": subjects}
        self.report(Report("introduction", facts=facts))

    def probe(self, _: bytearray, capability: str) -> None:
        probe(capability, self.ctx)

    def perform(self, blob: bytearray, subject: str, steps: list[Any], source: list[Any]) -> None:
        if not subject:
            self.wire.send({"event": "step", "name": "call"})
            call_on_rank(imported_modules[-1], self.ctx)
            return
        if any("file" in entry for entry in source):
            # Wrappers make cycles, which would keep the last case's model beside this one's.
            gc.collect()
        tensors = decode_tensors(source, blob)
        run = Run(self.subjects()[subject], self.ctx, tensors, self.report)
        on_gpu = self.ctx.device.type == "cuda"
        for name, arguments in steps:
            self.wire.send({"event": "step", "name": name.partition(":")[0]})
            if on_gpu and name in ("build", "materialize"):
                overwrite_free_memory(self.ctx.device)
            perform_step(run, name, **arguments)
            if on_gpu:
                # A failure, or a wait that never ends, then shows in the step that caused it.
                torch.cuda.synchronize()
