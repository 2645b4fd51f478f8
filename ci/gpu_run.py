"""Runs every GPU suite, Python and C++, with this interpreter's torch.

`pack` builds the parts, on a machine with a network. `run` needs only them, this checkout and
torch, and takes the Python package from the checkout. With neither word, it does both.

Exits 0 if every suite passed, 1 if one failed, 2 for bad input, and 3 if there is no GPU or a
suite could not run.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatchcase as fnmatch
from typing import Any

from gpu_parts import (
    ROOT,
    UnusableError,
    configure_for,
    libraries_of,
    pack,
    read_manifest,
    release_of,
)

PASSED, FAILED = "passed", "FAILED"
EXIT_SKIPPED = 77


def make_environment(parts: pathlib.Path, torch: pathlib.Path, spare: str) -> dict[str, str]:
    """A packed library or pytest is used only where the runner has none: torch may need its own."""
    own = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(torch / "lib"), *own, spare])),
        "SHARDCHECK": str(parts / "bin/shardcheck"),
        "SHARDCHECK_PYTHON_SOURCE": str(ROOT / "harness/python"),
        "SHARDCHECK_GOLDEN_DIR": str(ROOT / "golden"),
    }
    # A library's own needs show only once it is found.
    for _ in (parts / "lib").iterdir():
        missing = {
            name
            for program in (parts / "bin").iterdir()
            for name, path in libraries_of(program, environment).items()
            if path == "not found" and (parts / "lib" / name).exists()
        }
        if not missing:
            break
        for name in missing:
            pathlib.Path(spare, name).symlink_to(parts / "lib" / name)
    if importlib.util.find_spec("pytest") is None:
        paths = [os.environ.get("PYTHONPATH"), str(parts / "python")]
        environment["PYTHONPATH"] = ":".join(filter(None, paths))
    return environment


def run_suite(name: str, command: list[str], environment: dict[str, str], seconds: float) -> str:
    print(f"\n==== {name}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            code = subprocess.run(command, env=environment, cwd=folder, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            return f"not finished: the time ran out after {seconds:.0f} s"
        except OSError as error:
            return f"not run: {error}"
    if code == EXIT_SKIPPED:
        return "not run: it was skipped"
    return PASSED if code == 0 else f"{FAILED}: exit code {code}"


def run_cpp_suite(
    suite: dict[str, Any], parts: pathlib.Path, environment: dict[str, str], rehearse: bool
) -> str:
    variables = suite["variables"]
    if rehearse:
        ranks = variables["SHARDCHECK_RANKS"].replace("nccl", "gloo")
        # NCCL's stand-in has the one rank that a runner with one GPU would.
        world = "1" if variables["SHARDCHECK_RANKS"] == "nccl" else "1,2,3,4"
        variables = {"SHARDCHECK_RANKS": ranks, "SHARDCHECK_WORLD": world}
    command = [str(parts / "bin" / suite["command"][0]), *suite["command"][1:], "--gtest_brief=1"]
    return run_suite(suite["name"], command, {**environment, **variables}, suite["seconds"])


def list_python_suites(pytest: list[str], environment: dict[str, str]) -> dict[str, str]:
    """Each test's node, by the suite's name."""
    command = [*pytest, "--collect-only", "tests/e2e/test_gpu.py"]
    listing = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    nodes = [line for line in listing.splitlines() if "::test_" in line]
    return {"python." + node.partition("::test_")[2]: str(ROOT / node) for node in nodes}


def store_results(results: dict[str, Any], folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.part").write_text(json.dumps({"format": 1, "suites": results}, indent=1))
    (folder / "results.part").rename(folder / "results.json")


def run(parts: pathlib.Path, options: argparse.Namespace) -> int:
    manifest, rehearse, start = read_manifest(parts), options.rehearse, time.monotonic()
    found = importlib.util.find_spec("torch")
    if found is None or found.origin is None:
        raise UnusableError(f"{sys.executable} has no torch; set SHARDCHECK_GPU_PYTHON")
    torch = pathlib.Path(found.origin).parent
    results, stored = {}, {}
    with tempfile.TemporaryDirectory() as spare:
        environment = make_environment(parts, torch, spare)
        environment["SHARDCHECK_REQUIRE_GPU"] = "0" if rehearse else "1"
        environment["SHARDCHECK_REHEARSE"] = "1" if rehearse else "0"
        # The suites share the interpreters that have imported torch.
        environment["SHARDCHECK_RESIDENTS"] = spare
        pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        python = list_python_suites(pytest, environment)
        cpp = {suite["name"]: suite for suite in manifest["suites"]}
        names = [name for name in (*python, *cpp) if any(fnmatch(name, o) for o in options.only)]
        if not names:
            raise UnusableError(f"--only matches none of: {' '.join([*python, *cpp])}")
        needs = "gloo" if rehearse else "nccl,cuda"
        doctor = [environment["SHARDCHECK"], "doctor", "--python", sys.executable]
        if run_suite("doctor", [*doctor, "--require", needs], environment, options.time) != PASSED:
            print(f"gpu: nothing was checked, as this machine cannot give {needs}", file=sys.stderr)
            return 3
        for name in names:
            began = time.monotonic()
            left = options.time - (began - start)
            if left <= 0:
                result = "not run: no time was left"
            elif name in python:
                result = run_suite(
                    name,
                    [*pytest, python[name], f"--exit-if-skipped={EXIT_SKIPPED}"],
                    environment,
                    left,
                )
            elif release_of(torch) == manifest["torch"]:
                result = run_cpp_suite({**cpp[name], "seconds": left}, parts, environment, rehearse)
            else:
                result = f"not run: built for torch {manifest['torch']}, not {release_of(torch)}"
            results[name] = result
            stored[name] = {"result": result, "seconds": round(time.monotonic() - began, 1)}
            store_results(stored, options.out)
            print(f"==== {name}: {result} ({stored[name]['seconds']} s)")
    print("\n==== a rehearsal: nothing ran on a GPU" if rehearse else "\n==== results")
    for name, result in results.items():
        print(f"{name:72}{result}")
    if any(result.startswith(FAILED) for result in results.values()):
        return 1
    return 0 if set(results.values()) == {PASSED} else 3


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/gpu", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["pack", "run"])
    parser.add_argument("--parts", type=pathlib.Path, default=ROOT / "build-gpu", metavar="DIR")
    parser.add_argument(
        "--build", type=pathlib.Path, metavar="DIR", help="a CMake tree to pack, not ci/setup's"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="run the parts on the CPU, to see that they work"
    )
    parser.add_argument("--torch", metavar="RELEASE", help="pack for this release, such as 2.11.0")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="some suites")
    parser.add_argument(
        "--time", type=float, default=7200, metavar="SECONDS", help="for all suites"
    )
    parser.add_argument(
        "--out",
        type=pathlib.Path,
        default=ROOT / ".shardcheck/gpu",
        metavar="DIR",
        help="for results.json",
    )
    arguments = parser.parse_args()
    parts = arguments.parts.resolve()
    # A runner that was given parts and has no tree of its own has nothing to build with.
    given = parts.exists() and not (arguments.build or ROOT / "build").exists()
    try:
        if arguments.command == "pack" or (arguments.command is None and not given):
            if arguments.build is None:
                subprocess.run([ROOT / "ci/setup"], check=True)
                # Only now may the interpreter with torch and pytest exist.
                build = configure_for(arguments.torch) if arguments.torch else ROOT / "build"
                again = [str(ROOT / "ci/gpu"), *sys.argv[1:], "--build", str(build)]
                return subprocess.run(again).returncode
            pack(arguments.build.resolve(), parts)
            size = sum(file.stat().st_size for file in parts.rglob("*") if file.is_file())
            print(f"gpu: the parts are in {parts}, and take {size / 2**20:.1f} MiB")
        return 0 if arguments.command == "pack" else run(parts, arguments)
    except (UnusableError, ImportError, subprocess.CalledProcessError) as error:
        print(f"gpu: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
