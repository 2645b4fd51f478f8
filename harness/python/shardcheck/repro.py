"""The end of every repro script: runs one case's steps and checks them with torch alone.

The driver pastes this file, and those it imports, into the script.
"""

from __future__ import annotations

import base64
import faulthandler
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from typing import Any

import torch
import torch.distributed as dist

from .api import Choice, Context, Subject
from .calls import on_ranks  # noqa: F401 (a test file with subjects may use it)
from .catalog import import_subjects
from .codec import decode_tensors
from .joining import join_world
from .repro_checks import check_memory, check_values, freeze_report, make_check
from .run import Report, Run
from .stacks import peft_adapter  # noqa: F401 (pastes the recipes, which subjects may use)
from .steps import perform_step

# How a rank can end. The first three are also the script's exit codes.
PASSED, FAILED, BROKEN, REFUSED = range(4)


def unpack_tensors(packed: dict[str, Any]) -> dict[str, torch.Tensor]:
    """A large checkpoint is not embedded; other values of the same shapes stand in for it."""
    if packed["base64"] is not None:
        return decode_tensors(packed["entries"], bytearray(base64.b64decode(packed["base64"])))
    generator = torch.Generator().manual_seed(0)
    tensors: dict[str, torch.Tensor] = {}
    for entry in packed["entries"]:
        if "same_as" in entry:
            tensors[entry["key"]] = tensors[entry["same_as"]].detach()
        else:
            values = 1 + 8 * torch.rand(entry["shape"], generator=generator)
            tensors[entry["key"]] = values.to(getattr(torch, entry["dtype"]))
    return tensors


def follow_edits(subject: Subject, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A fix may give the subject a hook of its own, or take one away."""
    route = arguments.get("route")
    if name == "shard":
        if callable(subject.shard):
            return {"stacks": None}
        first = subject.shard.options[0] if isinstance(subject.shard, Choice) else subject.shard
        return {**arguments, "stacks": arguments["stacks"] or [["", first.split("+")]]}
    if name == "load" and route in ("plain", "reference"):
        return {**arguments, "route": "reference" if subject.reference else "plain"}
    if name in ("load", "save", "name_optimizer") and route not in ("plain", "adapters"):
        hook = subject.save_optimizer if name == "name_optimizer" else getattr(subject, name)
        if callable(hook):
            return {
                **arguments,
                "route": "own",
                **({"every_rank": False} if name == "save" else {}),
            }
        if route == "own":
            return {**arguments, "route": "full" if name == "save" else "state_dict"}
    return arguments


def perform(
    case: dict[str, Any], subject: Subject, ctx: Context, steps: Any, refusable: str
) -> Any:
    """Returns the reports by name, or None if a step called `refusable` raised."""
    reports: dict[str, Any] = {}

    def keep(report: Report) -> None:
        reports[report.name] = freeze_report(report)
        case["narrowed"].update(report.facts.get("narrowed", {}))
        case["excused"][report.name] = report.facts.get("excused", ())
        check_memory(case, report)
        case["declared"] |= report.facts.get("refuses", False)

    run = Run(subject, ctx, unpack_tensors(case["checkpoint"]), keep)
    for name, arguments in steps:
        try:
            perform_step(run, name, **follow_edits(subject, name, arguments))
        except BaseException:  # Distributed Checkpoint's is no Exception.
            if name.partition(":")[0] != refusable:
                raise
            if case["declared"] or case["expects_refusal"] or case["may_refuse"]:
                return None
            raise
    return reports


def run_single_device(case: dict[str, Any], subject: Subject, ctx: Context) -> Any:
    """Returns the reports that ranks are held to, or None if one device refuses."""
    golden = case["golden"] and unpack_tensors(case["golden"])
    reports = perform(
        case, subject, ctx, case["single_device"], "" if golden else case["refusable"]
    )
    if golden:
        result = {key: held for key, held in reports[case["result"]].items() if "dtype" in held}
        check = next(check for check in case["checks"] if check["expected"] == case["result"])
        assert set(golden) == set(result), f"keys differ: {sorted(set(golden) ^ set(result))}"
        for key, want in golden.items():
            check_values(case, check, key, result[key], want)
            result[key]["local"] = want
    return reports


def run_rank(case: dict[str, Any], subject: Subject, ctx: Context, steps: Any, single: Any) -> int:
    assert single is None or not case["declared"], "one device accepts what it should refuse"
    reports = perform(
        case, subject, ctx, steps, case["refusable" if single is None else "may_refuse"]
    )
    if reports is None:
        return REFUSED
    assert single is not None, "this rank accepted what one device refuses"
    for check in case["checks"]:
        make_check(case, check, reports, single, ctx.dir)
    return PASSED


def run_process(case: dict[str, Any], path: str, folder: str, stage: int, rank: int) -> None:
    """Each rank first plays the single device, before it has a process group."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    gpu = rank % torch.cuda.device_count() if case["device"] == "cuda" else -1
    case.update(narrowed={}, excused={}, declared=False)
    size, steps = case["worlds"][stage]["size"], case["worlds"][stage]["steps"]
    status = BROKEN
    try:
        subject = import_subjects(path)[case["subject"]]
        status = BROKEN if case["golden"] is None else FAILED
        with tempfile.TemporaryDirectory() as own:
            os.mkdir(os.path.join(own, "shared"))
            single = run_single_device(case, subject, join_world(0, 1, "", gpu, own))
        ctx = join_world(rank, max(size, 1), case["ranks"] if size else "", gpu, folder)
        attempts = case["attempts"] if len(case["worlds"]) == 1 and size else 1
        faulthandler.dump_traceback_later(case["timeout"] * attempts, exit=True)
        for _ in range(attempts):
            status = FAILED
            ending = run_rank(case, subject, ctx, steps, single)
            if attempts > 1:
                dist.barrier()
                for entry in ctx.dir.iterdir() if rank == 0 else ():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                dist.barrier()
            status = ending
    except BaseException:
        print(f"rank {rank}: {traceback.format_exc()}", flush=True)
    verdict = os.path.join(folder, f"verdict-{stage}-{rank}")
    with open(verdict + ".part", "w") as file:
        file.write(str(status))
    os.rename(verdict + ".part", verdict)
    # Leaving now would break the peers' connections. The parent's pipe closes when it is done.
    faulthandler.cancel_dump_traceback_later()
    sys.stdin.read()
    os._exit(0)


def await_verdict(ranks: dict[int, subprocess.Popen[bytes]], stem: str) -> int:
    while True:
        statuses = []
        for rank, process in ranks.items():
            if process.poll() is not None:
                print(f"rank {rank} hung or crashed, and ended with status {process.returncode}")
                return FAILED
            if os.path.exists(verdict := f"{stem}-{rank}"):
                with open(verdict) as file:
                    statuses.append(int(file.read()))
        if BROKEN in statuses or FAILED in statuses:
            return BROKEN if BROKEN in statuses else FAILED
        if len(set(statuses)) > 1:
            print("some ranks refused, and others went on")
            return FAILED
        if len(statuses) == len(ranks):
            return statuses[0]
        time.sleep(0.05)


def run_world(case: dict[str, Any], path: str, folder: str, stage: int) -> int:
    shared = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MALLOC_PERTURB_": "180"}
    seeds = case["hash_seeds"]
    ranks = {
        rank: subprocess.Popen(
            [sys.executable, sys.argv[0], path, folder, str(stage), str(rank)],
            stdin=subprocess.PIPE,
            env={**os.environ, **shared, "PYTHONHASHSEED": str(seeds[rank % len(seeds)])},
        )
        for rank in case["fake_ranks"] or range(max(case["worlds"][stage]["size"], 1))
    }
    try:
        return await_verdict(ranks, os.path.join(folder, f"verdict-{stage}"))
    finally:
        for process in ranks.values():
            process.kill()
            process.wait()
        if os.path.exists(store := os.path.join(folder, "store")):
            os.remove(store)


def reproduce(case: dict[str, Any]) -> int:
    """Exits 1 while the fault shows, 0 once it is fixed, and 2 if the subject does not run."""
    # The subject's file imports shardcheck, and this script has all that it can ask for.
    script = sys.modules["__main__"]
    for name in ("shardcheck", "shardcheck.recipes", "shardcheck.routes", "shardcheck.stacks"):
        sys.modules[name] = script
    vars(script).update(recipes=script, routes=script, stacks=script)
    if len(sys.argv) == 5:
        run_process(case, sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))

    here = os.path.dirname(os.path.realpath(sys.argv[0]))
    places = sys.argv[1:] or [os.path.join(here, place) for place in case["file"]]
    path = os.path.abspath(next(filter(os.path.exists, places), places[-1]))
    status = PASSED
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(os.path.join(folder, "shared"))
        if case["source"] is not None and not sys.argv[1:]:
            with open(path := os.path.join(folder, "subject.py"), "w", encoding="utf-8") as file:
                file.write(case["source"])
        for stage in range(len(case["worlds"])):
            status = status or run_world(case, path, folder, stage)
    status = PASSED if status == REFUSED else status
    print(["the case passes", "the fault shows", "the subject does not run on one device"][status])
    return status
