"""A repro script's comparisons.

This is the one place where Python compares anything, since a repro must work where shardcheck is
not installed. The driver says which checks to make, and with what tolerances.
"""

from __future__ import annotations

import dataclasses
import pathlib
from typing import Any

import torch

from .compat import DTensor, dcp
from .holdings import Holding, dict_holdings, spell_value
from .meshes import part_on_mesh
from .run import Report


def freeze(holding: Holding, report: Report) -> dict[str, Any]:
    local = holding.local
    if local is None:
        return {"role": holding.role, "text": spell_value(holding.value)}
    frozen = {
        **{field.name: getattr(holding, field.name) for field in dataclasses.fields(holding)},
        "dtype": local.dtype,
        "meta": local.is_meta,
        "local_shape": local.shape,
        "contiguous": holding.is_contiguous(),
        "trainable": holding.value.requires_grad,
        "storage": holding.address(),
        "local": local.detach().clone() if report.with_values else None,
    }
    if not isinstance(holding.value, DTensor):
        frozen["value"] = None
    return frozen


def freeze_report(report: Report) -> dict[str, Any]:
    """Its holdings by key, with the values that they have now."""
    return {holding.key: freeze(holding, report) for holding in report.holdings}


def held_and_owed(held: dict[str, Any], whole: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    layout, local, value = held["layout"], held["local"], held["value"]
    if layout["kind"] == "flat":
        return local.cpu(), whole.flatten()[layout["start"] :][: local.numel()]
    if layout["kind"] == "box":
        box = zip(layout["offsets"], local.shape)
        return local.cpu(), whole[tuple(slice(start, start + size) for start, size in box)]
    if layout["kind"] != "mesh":
        return local.cpu(), whole
    if layout["coordinate"] is None:
        return local.cpu(), whole.flatten()[:0]
    mesh, placements = value.device_mesh, value.placements
    # PyTorch's gather has faults of its own, so it is asked only where a part does not settle it:
    # for sums, and for strided shards, whose uneven rows are cut in two ways.
    if any(one.is_partial() or getattr(one, "split_factor", 1) > 1 for one in placements):
        spread = DTensor.from_local(
            local, mesh, placements, shape=value.shape, stride=value.stride()
        )
        return spread.full_tensor().cpu(), whole
    return local.cpu(), part_on_mesh(whole, mesh, placements)


def check_values(
    case: dict[str, Any], check: dict[str, Any], key: str, held: dict[str, Any], want: torch.Tensor
) -> None:
    owed = want != case["poison"]
    assert not (held["meta"] and owed.any()), f"{key} is still on the meta device"
    if held["meta"]:
        return
    actual, expected = held_and_owed(held, want.cpu())
    if actual.numel() == expected.numel() == 0:
        return
    assert actual.shape == expected.shape, f"{key} has a local tensor of the wrong shape"
    kept = (expected == case["poison"]) & (case["meta"] | (actual.double().abs() >= case["poison"]))
    partial = any(
        placement["kind"] == "partial" for placement in held["layout"].get("placements", ())
    )
    rtol, atol = (None, None) if partial else check["tolerances"].get(key, (0, 0))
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


def check_tensor(case: dict[str, Any], check: dict[str, Any], key: str, *sides: Any) -> None:
    held, want, was = sides
    assert "dtype" in held, f"{key} is not a dense tensor"
    whole = {"kind": "whole"}
    assert held["layout"] == whole or not check["whole"], f"{key} is a shard, not the full tensor"
    assert was["layout"] in (held["layout"], whole), (
        f"{key} was {was['layout']} and is now {held['layout']}"
    )
    assert held["shape"] == want["shape"], f"{key} has shape {held['shape']}, not {want['shape']}"
    if case["narrowed"].get(key) == str(held["dtype"]):
        held = {**held, "dtype": want["dtype"], "local": held["local"].to(want["dtype"])}
    assert held["dtype"] == want["dtype"], f"{key} is {held['dtype']}, not {want['dtype']}"
    assert not check["live"] or held["subclass"] == want["subclass"], f"{key} is of another class"
    if case["ranks"] == "fake" and held["value"] is not None:
        blank = torch.empty(want["shape"], device="meta")
        owed = part_on_mesh(blank, held["value"].device_mesh, held["value"].placements).shape
        assert held["local_shape"] == owed or not owed.numel() + held["local_shape"].numel(), (
            f"{key} has a local shape of {held['local_shape']}, not {owed}"
        )
    elif case["ranks"] != "fake" and want["local"] is not None:
        check_values(case, check, key, held, want["local"])
    if held["role"] == "parameter":
        dense = was["contiguous"] and (want["contiguous"] or held["layout"]["kind"] == "mesh")
        assert held["contiguous"] or not dense, f"{key} is no longer contiguous"
        assert held["trainable"] <= (was["trainable"] or want["trainable"]), f"{key} was frozen"


def check_report(case: dict[str, Any], check: dict[str, Any], *reports: Any) -> None:
    actual, expected, before = reports
    excused = tuple(case["excused"].get(check["report"], ()))
    wrong = {
        key
        for key in set(actual) ^ set(expected)
        if (not before or (key in before) != (key in actual)) and not key.startswith(excused)
    }
    assert not wrong, f"{check['report']}: keys differ from one device's: {sorted(wrong)}"
    shared = [key for key in expected if key in actual]
    for key in shared:
        text = expected[key].get("text") if check["objects"] else None
        assert text in (None, actual[key].get("text")), (
            f"{key} is {actual[key].get('text')}, not {text}"
        )
    keys = [key for key in shared if "dtype" in expected[key]]
    if case["meta"] or check["premise"]:
        keys = [key for key in keys if expected[key]["role"] != "transient"]
    for key in keys:
        check_tensor(case, check, key, actual[key], expected[key], before.get(key, actual[key]))
    if check["live"]:
        stored = [
            key for key in keys if actual[key]["storage"] and expected[key]["role"] != "transient"
        ]
        changed = tied_pairs(actual, stored) ^ tied_pairs(expected, stored)
        assert not changed, f"ties differ from one device's: {sorted(changed)}"


def check_unchanged(case: dict[str, Any], name: str, now: Any, before: Any) -> None:
    assert set(now) == set(before), f"{name}: came or went: {sorted(set(now) ^ set(before))}"
    for key in now.keys() - case["narrowed"].keys():
        for field in ("text", "layout", "dtype", "shape", "meta"):
            was, has = before[key].get(field), now[key].get(field)
            assert was == has, f"{name}: {key} was {was}, and is now {has}"
        if now[key].get("local") is not None and not now[key]["meta"]:
            torch.testing.assert_close(
                now[key]["local"],
                before[key]["local"],
                rtol=0,
                atol=0,
                equal_nan=True,
                msg=f"{name}: {key} changed",
            )


def check_memory(case: dict[str, Any], report: Report) -> None:
    if case["kind"] == "memory" and "budget" in report.facts:
        extra, budget = report.facts["peak"] - report.facts["shards"], report.facts["budget"]
        assert extra <= budget, f"{report.name}: {extra} bytes beyond the shards, not {budget}"


def read_files(path: pathlib.Path, expected: dict[str, Any]) -> dict[str, Any]:
    """The model's tensors in the files that this script had written, as torch reads them."""
    if path.is_dir():
        reader = (
            dcp.FileSystemReader if (path / ".metadata").exists() else dcp.HuggingFaceStorageReader
        )
        entries = reader(str(path)).read_metadata().state_dict_metadata.items()
        sized = [(key, entry) for key, entry in entries if hasattr(entry, "size")]
        state = {key: torch.zeros(entry.size, dtype=entry.properties.dtype) for key, entry in sized}
        dcp.load(state, storage_reader=reader(str(path)))
    else:
        state = torch.load(path, weights_only=False)
        nested = [(name, inner) for name, inner in state.items() if isinstance(inner, dict)]
        state.update({f"{name}.{key}": inner[key] for name, inner in nested for key in inner})
    prefixes = [
        key[: -len(own)] for key in state for own in expected if f".{key}".endswith(f".{own}")
    ]
    prefix = max(prefixes, key=prefixes.count, default="")
    found = {key: state[prefix + key] for key in expected if prefix + key in state}
    return freeze_report(Report("", dict_holdings(found), True))


def make_check(
    case: dict[str, Any], check: dict[str, Any], mine: Any, single: Any, path: Any
) -> None:
    """Holds this rank's reports, `mine`, to the `single` device's."""
    name, expected = check["report"], single.get(check["expected"])
    if check["form"] == "two runs":
        check_report(case, check, single[name], expected, {})
    elif name in mine and check["form"] == "unchanged":
        check_unchanged(case, name, mine[name], mine[check["expected"]])
    elif name in mine and check["form"] == "files":
        tensors = {key: held for key, held in expected.items() if "dtype" in held}
        check_report(case, check, read_files(path / "shardcheck-files", tensors), tensors, {})
    elif name in mine and expected is not None:
        check_report(case, check, mine[name], expected, mine.get(check["before"], {}))
