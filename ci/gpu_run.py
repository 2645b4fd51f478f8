"""Runs every GPU suite, Python and C++, with this interpreter's torch.

`pack` builds the parts, on a machine with a network. `run` needs only them, this checkout and
torch, and takes the Python package from the checkout. With neither word, it does both.

Exits 0 if every suite passed, 1 if one failed, 2 for bad input, and 3 if there is no GPU or a
suite could not run.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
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


def run_suite(
    command: list[str], environment: dict[str, str], seconds: float, log: pathlib.Path
) -> str:
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        streams: dict[str, Any] = {"stdout": output, "stderr": subprocess.STDOUT}
        try:
            ended = subprocess.run(command, env=environment, cwd=folder, timeout=seconds, **streams)
        except subprocess.TimeoutExpired:
            return f"not finished: the time ran out after {seconds:.0f} s"
        except OSError as error:
            return f"not run: {error}"
    if ended.returncode == EXIT_SKIPPED:
        return "not run: it was skipped"
    return PASSED if ended.returncode == 0 else f"{FAILED}: exit code {ended.returncode}"


def choose_ranks(suite: dict[str, Any], rehearse: bool) -> dict[str, str]:
    """A C++ suite's variables."""
    variables: dict[str, str] = suite["variables"]
    if not rehearse:
        return variables
    # NCCL's stand-in has the one rank that a runner with one GPU would.
    ranks = variables["SHARDCHECK_RANKS"]
    world = "1" if ranks == "nccl" else "1,2,3,4"
    return {"SHARDCHECK_RANKS": ranks.replace("nccl", "gloo"), "SHARDCHECK_WORLD": world}


def list_python_suites(pytest: list[str], environment: dict[str, str]) -> dict[str, str]:
    """Each test's node, by the suite's name."""
    command = [*pytest, "--collect-only", "tests/e2e/test_gpu.py"]
    listing = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    nodes = [line for line in listing.splitlines() if "::test_" in line]
    return {"python." + node.partition("::test_")[2]: str(ROOT / node) for node in nodes}


def store_results(results: dict[str, Any], folder: pathlib.Path) -> None:
    (folder / "results.part").write_text(json.dumps({"format": 1, "suites": results}, indent=1))
    (folder / "results.part").rename(folder / "results.json")


def run(parts: pathlib.Path, options: argparse.Namespace) -> int:
    manifest, rehearse, start = read_manifest(parts), options.rehearse, time.monotonic()
    found = importlib.util.find_spec("torch")
    if found is None or found.origin is None:
        raise UnusableError(f"{sys.executable} has no torch; set SHARDCHECK_GPU_PYTHON")
    torch = pathlib.Path(found.origin).parent
    stored = {}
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
        logs = options.out / "logs"
        logs.mkdir(parents=True, exist_ok=True)
        fit = run_suite([*doctor, "--require", needs], environment, options.time, logs / "doctor")
        print((logs / "doctor").read_text(errors="replace"))
        if fit != PASSED:
            print(f"gpu: nothing was checked; the trial of {needs}: {fit}", file=sys.stderr)
            return 3

        def attempt(name: str) -> str:
            left, log = options.time - (time.monotonic() - start), logs / f"{name}.log"
            log.write_text("")
            if left <= 0:
                return "not run: no time was left"
            if name in python:
                command = [*pytest, python[name], f"--exit-if-skipped={EXIT_SKIPPED}"]
                return run_suite(command, environment, left, log)
            if release_of(torch) != manifest["torch"]:
                return f"not run: built for torch {manifest['torch']}, not {release_of(torch)}"
            program, *arguments = cpp[name]["command"]
            variables = {**environment, **choose_ranks(cpp[name], rehearse)}
            return run_suite([str(parts / "bin" / program), *arguments], variables, left, log)

        def timed(name: str) -> dict[str, Any]:
            began = time.monotonic()
            return {"result": attempt(name), "seconds": round(time.monotonic() - began, 1)}

        with ThreadPoolExecutor(options.jobs) as pool, contextlib.ExitStack() as ending:
            # After Ctrl-C, no further suite begins.
            ending.callback(pool.shutdown, cancel_futures=True)
            started = {pool.submit(timed, name): name for name in names}
            for suite in as_completed(started):
                name = started[suite]
                stored[name] = suite.result()
                store_results(stored, options.out)
                if stored[name]["result"] != PASSED:
                    print((logs / f"{name}.log").read_text(errors="replace"))
                print("==== {}: {result} ({seconds} s)".format(name, **stored[name]))
    results = {name: stored[name]["result"] for name in names}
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
        "--jobs", type=int, choices=range(1, 65), default=1, metavar="N", help="suites at once"
    )
    parser.add_argument(
        "--out",
        type=pathlib.Path,
        default=ROOT / ".shardcheck/gpu",
        metavar="DIR",
        help="for results.json and logs",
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
