"""The end of every repro script: runs one case's steps and checks them with torch alone.

The driver pastes this file, and those it imports, into the script. It is the one place where
Python compares anything, since a repro must work where shardcheck is not installed.
"""

from __future__ import annotations

import base64
import dataclasses
import faulthandler
import os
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
from .compat import DTensor
from .holdings import Holding
from .joining import join_world
from .steps import STEPS, Report, Run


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
        return {"stacks": arguments["stacks"] or [["", first.split("+")]]}
    if name == "load" and route in ("plain", "reference"):
        return {"route": "reference" if subject.reference else "plain"}
    if name in ("load", "save", "name_optimizer") and route != "plain":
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


def perform(case: dict[str, Any], subject: Subject, ctx: Context, side: str) -> dict[str, Any]:
    """Returns each report's holdings by key, with the values that they had at the time."""
    reports: dict[str, Any] = {}

    def keep(report: Report) -> None:
        reports[report.name] = {holding.key: freeze(holding, report) for holding in report.holdings}

    run = Run(subject, ctx, unpack_tensors(case["checkpoint"]), keep)
    for name, arguments in case[side]:
        STEPS[name](run, **follow_edits(subject, name, arguments))
    return reports


def freeze(holding: Holding, report: Report) -> dict[str, Any]:
    local = holding.local
    if local is None:
        return {"role": holding.role}
    frozen = {
        **{field.name: getattr(holding, field.name) for field in dataclasses.fields(holding)},
        "dtype": local.dtype,
        "meta": local.is_meta,
        "contiguous": holding.is_contiguous(),
        "trainable": holding.value.requires_grad,
        "narrowed": report.facts.get("narrowed", {}).get(holding.key),
        "storage": local.data_ptr() if local.numel() and not local.is_meta else None,
        "local": local.detach().clone() if report.with_values else None,
    }
    if not isinstance(holding.value, DTensor):
        frozen["value"] = None
    return frozen


def held_and_owed(held: dict[str, Any], whole: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    layout, local, value = held["layout"], held["local"], held["value"]
    if layout["kind"] == "flat":
        return local.cpu(), whole.flatten()[layout["start"] :][: local.numel()]
    if layout["kind"] == "box":
        box = zip(layout["offsets"], local.shape)
        return local.cpu(), whole[tuple(slice(start, start + size) for start, size in box)]
    if layout["kind"] == "mesh":
        gathered = DTensor.from_local(
            local, value.device_mesh, value.placements, shape=value.shape, stride=value.stride()
        )
        return gathered.full_tensor().cpu(), whole
    return local.cpu(), whole


def check_values(case: dict[str, Any], key: str, held: dict[str, Any], want: torch.Tensor) -> None:
    owed = want != case["poison"]
    assert not (held["meta"] and owed.any()), f"{key} is still on the meta device"
    if held["meta"]:
        return
    actual, expected = held_and_owed(held, want.cpu())
    assert actual.shape == expected.shape, f"{key} has a local tensor of the wrong shape"
    kept = (expected == case["poison"]) & (case["meta"] | (actual.abs() >= case["poison"]))
    partial = any(
        placement["kind"] == "partial" for placement in held["layout"].get("placements", ())
    )
    rtol, atol = (None, None) if partial else case["tolerances"].get(key, (None, None))
    torch.testing.assert_close(
        torch.where(kept, expected, actual),
        expected,
        rtol=rtol,
        atol=atol,
        equal_nan=True,
        msg=lambda text: f"{key}: {text}",
    )


def tied_pairs(report: dict[str, Any], keys: list[str]) -> set[tuple[str, str]]:
    storage = {key: (report[key]["storage"], report[key]["shape"]) for key in keys}
    return {(a, b) for a in keys for b in keys if a < b and storage[a] == storage[b]}


def check_report(case: dict[str, Any], name: str, reports: Any, expected: dict[str, Any]) -> None:
    actual, before = reports[name], reports.get("sharded", {}) if name != "saved" else {}
    wrong = {
        key
        for key in set(actual) ^ set(expected)
        if not before or (key in before) != (key in actual)
    }
    assert not wrong, f"{name}: keys differ from one device's: {sorted(wrong)}"
    keys = [key for key in expected if key in actual and expected[key].get("local") is not None]
    keys = [key for key in keys if not (expected[key]["role"] == "transient" and case["meta"])]
    for key in keys:
        held, want, was = actual[key], expected[key], before.get(key, actual[key])
        assert "dtype" in held, f"{key} is not a dense tensor"
        assert held["layout"]["kind"] == "whole" or name != "saved" or not case["whole"], (
            f"{key} was saved as a shard, not as the full tensor"
        )
        assert was["layout"] in (held["layout"], {"kind": "whole"}), (
            f"{key} was {was['layout']} and is now {held['layout']}"
        )
        assert held["shape"] == want["shape"], (
            f"{key} has shape {held['shape']}, not {want['shape']}"
        )
        if reports["sharded"].get(key, {}).get("narrowed") == str(held["dtype"]):
            held = {**held, "dtype": want["dtype"], "local": held["local"].to(want["dtype"])}
        assert held["dtype"] == want["dtype"], f"{key} is {held['dtype']}, not {want['dtype']}"
        check_values(case, key, held, want["local"])
        if held["role"] == "parameter":
            owed = was["contiguous"] and (want["contiguous"] or held["layout"]["kind"] == "mesh")
            assert held["contiguous"] or not owed, f"{key} is no longer contiguous"
            assert held["trainable"] <= (was["trainable"] or want["trainable"]), f"{key} was frozen"
    if name != "saved":
        stored = [
            key for key in keys if actual[key]["storage"] and expected[key]["role"] != "transient"
        ]
        changed = tied_pairs(actual, stored) ^ tied_pairs(expected, stored)
        assert not changed, f"ties differ from one device's: {sorted(changed)}"


def run_single_device(case: dict[str, Any], subject: Subject, ctx: Context) -> Any:
    """Returns the reports that ranks are held to, or None if one device refuses the load."""
    try:
        reports = perform(case, subject, ctx, "single_device")
    except Exception:
        if case["golden"] is not None or case["kind"] != "accepted":
            raise
        return None
    if case["golden"] is not None:
        result = {key: held for key, held in reports[case["result"]].items() if "dtype" in held}
        golden = unpack_tensors(case["golden"])
        assert set(golden) == set(result), f"keys differ: {sorted(set(golden) ^ set(result))}"
        for key, want in golden.items():
            check_values(case, key, result[key], want)
            result[key]["local"] = want
    return reports


def run_rank(case: dict[str, Any], subject: Subject, ctx: Context, expected: Any) -> None:
    try:
        reports = perform(case, subject, ctx, "sharded")
    except Exception:
        if expected is None:
            return
        raise
    assert expected is not None, "the ranks accepted a checkpoint that one device refuses"
    for name in sorted(expected.keys() & reports.keys()):
        check_report(case, name, reports, expected[name])
    dist.barrier()


def run_process(case: dict[str, Any], path: str, folder: str, rank: int) -> None:
    """Each rank first plays the single device, before it has a process group."""
    faulthandler.enable()
    warnings.simplefilter("ignore")
    gpu = rank % torch.cuda.device_count() if case["device"] == "cuda" else -1
    status = 2
    try:
        subject = import_subjects(path)[case["subject"]]
        status = 2 if case["golden"] is None else 1
        expected = run_single_device(case, subject, join_world(0, 1, "", gpu, folder))
        ctx = join_world(rank, case["world"], case["ranks"], gpu, folder)
        status = 1
        faulthandler.dump_traceback_later(case["timeout"] * case["attempts"], exit=True)
        for _ in range(case["attempts"]):
            run_rank(case, subject, ctx, expected)
        status = 0
    except BaseException:
        print(f"rank {rank}: {traceback.format_exc()}", flush=True)
    verdict = os.path.join(folder, f"verdict-{rank}")
    with open(verdict + ".part", "w") as file:
        file.write(str(status))
    os.rename(verdict + ".part", verdict)
    # Leaving now would break the peers' connections. The parent's pipe closes when it is done.
    faulthandler.cancel_dump_traceback_later()
    sys.stdin.read()
    os._exit(0)


def await_verdict(ranks: list[subprocess.Popen[bytes]], folder: str) -> int:
    while True:
        statuses = []
        for rank, process in enumerate(ranks):
            if process.poll() is not None:
                print(f"rank {rank} hung or crashed, and ended with status {process.returncode}")
                return 1
            if os.path.exists(verdict := os.path.join(folder, f"verdict-{rank}")):
                with open(verdict) as file:
                    statuses.append(int(file.read()))
        if any(statuses) or len(statuses) == len(ranks):
            return max(statuses)
        time.sleep(0.05)


def reproduce(case: dict[str, Any]) -> int:
    """Exits 1 while the fault shows, 0 once it is fixed, and 2 if the subject does not run."""
    # The subject's file imports shardcheck, and this script has all that it can ask for.
    script = sys.modules["__main__"]
    for name in ("shardcheck", "shardcheck.recipes", "shardcheck.routes"):
        sys.modules[name] = script
    vars(script).update(recipes=script, routes=script)
    if len(sys.argv) == 4:
        run_process(case, sys.argv[1], sys.argv[2], int(sys.argv[3]))

    here = os.path.dirname(os.path.realpath(sys.argv[0]))
    places = sys.argv[1:] or [os.path.join(here, place) for place in case["file"]]
    path = os.path.abspath(next(filter(os.path.exists, places), places[-1]))
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(os.path.join(folder, "shared"))
        shared = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MALLOC_PERTURB_": "180"}
        ranks = [
            subprocess.Popen(
                [sys.executable, sys.argv[0], path, folder, str(rank)],
                stdin=subprocess.PIPE,
                env={**os.environ, **shared, "PYTHONHASHSEED": str(hash_seed)},
            )
            for rank, hash_seed in enumerate(case["hash_seeds"])
        ]
        try:
            status = await_verdict(ranks, folder)
        finally:
            for process in ranks:
                process.kill()
                process.wait()
    print(["the case passes", "the fault shows", "the subject does not run on one device"][status])
    return status
