"""What each step of ci/demo should report. Usage: demo_expectations.py STEP EXIT_CODE REPORT"""

from __future__ import annotations

import json
import pathlib
import sys
from typing import Any


def resized_at_every_world(report: dict[str, Any]) -> bool:
    resizes = [check["cases"] for check in report["checks"] if check["property"] == "resize"]
    return (
        len(resizes) == 2
        and all(set(cases["by_world"]) == set("1234") and cases["split"] for cases in resizes)
        # The optimizer takes PyTorch's routes, which have bugs of their own.
        and all(bug["step"].endswith("_optimizer") for bug in report["known"])
    )


def blames_an_early_cast(report: dict[str, Any]) -> bool:
    return any(
        finding["kind"] == "values" and finding["minimal"] and "cast" in finding.get("cause", "")
        for finding in report["findings"]
    )


def finds_fsdp1_over_checkpoint(report: dict[str, Any]) -> bool:
    return any(
        finding["fault"] == "pytorch"
        and [stack["recipes"] for stack in finding["case"]["stacks"]] == [["checkpoint"], ["fsdp1"]]
        for finding in report["findings"]
    )


def lists_it_as_known(report: dict[str, Any]) -> bool:
    return any(bug["id"] == "fsdp1-over-checkpoint" for bug in report["known"])


def conserves_a_split_map(report: dict[str, Any]) -> bool:
    return bool(report["cases"]["split"])


def loses_a_stage(report: dict[str, Any]) -> bool:
    return [(one["step"], one["code"]) for one in report["findings"]] == [("save", "key_missing")]


EXPECTED = {
    "clip": (0, resized_at_every_world),
    "goldens": (0, resized_at_every_world),
    "dtypes": (1, blames_an_early_cast),
    "stacks": (1, finds_fsdp1_over_checkpoint),
    "known": (0, lists_it_as_known),
    "map": (0, conserves_a_split_map),
    "stages": (1, loses_a_stage),
}


def main(step: str, code: str, report: str) -> None:
    expected_code, holds = EXPECTED[step]
    if int(code) != expected_code:
        sys.exit(f"UNEXPECTED: exit {code}, not {expected_code}")
    if not holds(json.loads(pathlib.Path(report).read_text())):
        sys.exit(f"UNEXPECTED: {report} fails the test {holds.__name__}")
    print(f"as expected: exit {code}")


if __name__ == "__main__":
    main(*sys.argv[1:])
