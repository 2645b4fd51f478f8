"""Runs clang-tidy over everything that build/ compiles.

Most of a unit's cost is in the libraries' headers, which clang-tidy walks again for each unit and
cannot take precompiled. So units are joined into a few batches. Two units that give one name to
their own helpers are kept apart, and a batch that still does not compile is checked unit by unit.
"""

from __future__ import annotations

import concurrent.futures
import dataclasses
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
# clang-format starts each definition at namespace scope in the first column.
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum class|enum|using) (\w+)(?= [{=:])"
    r"|(?!namespace|template|TEST|INSTANTIATE|RC_)[\w\[][^(={\n]*?[ *&](\w+)(?:\(| =|\{|;))",
    re.MULTILINE,
)
OWN_PART = re.compile(r"^namespace \{$.*?^\}  // namespace$|^int main\(", re.MULTILINE | re.DOTALL)


@dataclasses.dataclass
class Unit:
    files: list[pathlib.Path]
    # Definitions and include paths, each as its words.
    flags: list[tuple[str, ...]]
    # What its sources define at namespace scope, and what of that is the unit's own.
    names: set[str]
    own_names: set[str]

    def clashes_with(self, other: Unit) -> bool:
        return bool(self.own_names & other.names or other.own_names & self.names)

    def uses_libtorch(self) -> bool:
        return ("-DUSE_DISTRIBUTED",) in self.flags


def names_in(text: str) -> set[str]:
    return {of_type or other for of_type, other in DEFINITION.findall(text)}


def read_unit(entry: dict[str, str]) -> Unit:
    file = pathlib.Path(entry["file"])
    words = shlex.split(entry["command"])
    flags: list[tuple[str, ...]] = [
        (word, following) if word == "-isystem" else (word,)
        for word, following in zip(words, words[1:])
        if word.startswith(("-D", "-I", "-isystem", "-std="))
    ]
    files = [file]
    if file.parent.name == "Unity":
        files = list(map(pathlib.Path, re.findall(r'#include "(.*)"', file.read_text())))
    text = "\n".join(path.read_text() for path in files)
    # Highway can include only one file of a batch again for each instruction set.
    marks = set(re.findall(r"#define (HWY_TARGET_INCLUDE)", text))
    own = "\n".join(OWN_PART.findall(text))
    return Unit(files, flags, names_in(text) | marks, names_in(own) | marks)


def read_units() -> list[Unit]:
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    generated = re.compile(r"/(cmake_pch\.hxx\.cxx|empty\.cc|embedded\.cc)$")
    return [read_unit(entry) for entry in entries if not generated.search(entry["file"])]


def into_batches(units: list[Unit]) -> list[list[Unit]]:
    """LibTorch's headers hide the driver's release of fmt, so its units join only each other."""
    batches: list[list[Unit]] = []
    for unit in sorted(units, key=lambda unit: (not unit.uses_libtorch(), -len(unit.names))):
        for batch in batches:
            alike = batch[0].uses_libtorch() == unit.uses_libtorch()
            if alike and not any(map(unit.clashes_with, batch)):
                batch.append(unit)
                break
        else:
            batches.append([unit])
    return batches


def check(batch: list[Unit], name: str) -> str:
    """Returns clang-tidy's complaints."""
    source = BUILD / f"tidy/{name}.cc"
    source.parent.mkdir(exist_ok=True)
    source.write_text("".join(f'#include "{file}"\n' for unit in batch for file in unit.files))
    flags = dict.fromkeys(flag for unit in batch for flag in unit.flags)
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(source), "--"]
    command += [word for flag in flags for word in flag]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    error = re.search(r".*\[clang-diagnostic-error\]", done.stdout)
    if error and len(batch) > 1:
        print(f"tidy: checking {source.name} unit by unit, which is slow: {error[0]}", flush=True)
        return "".join(check([unit], f"{name}-{number}") for number, unit in enumerate(batch))
    if done.returncode == 0:
        return ""
    return f"{done.stdout}{done.stderr}tidy: exit {done.returncode} for {source}\n"


def main() -> int:
    batches = into_batches(read_units())
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(check, batches, map(str, range(len(batches)))))
    print(complaints, end="")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
