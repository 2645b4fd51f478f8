"""The parts that a GPU runner cannot build or download: programs, their libraries, and pytest."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import pathlib
import re
import shutil
import subprocess
import tempfile
from typing import Any

ROOT = pathlib.Path(__file__).resolve().parents[1]
FORMAT = 1
MANIFEST = "parts.json"
# What the programs are compiled from.
SOURCES = ["CMakeLists.txt", "cmake", "examples", "harness", "properties", "suites/known.toml"]
NOT_COMPILED = r"__pycache__|\.egg-info|/build[^/]*/|^harness/python/|^examples/.*\.py$"
PYTEST = ["pytest", "iniconfig", "packaging", "pluggy", "pygments"]
# These belong to the runner's system or to its torch.
NOT_PACKED = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so|site-packages/")


class UnusableError(Exception):
    """The message names the file and the cause."""


def hash_sources() -> str:
    digest = hashlib.sha256()
    for source in SOURCES:
        for path in sorted([ROOT / source, *(ROOT / source).rglob("*")]):
            name = str(path.relative_to(ROOT))
            if path.is_file() and not re.search(NOT_COMPILED, name):
                digest.update(name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def libraries_of(
    program: pathlib.Path, environment: dict[str, str] | None = None
) -> dict[str, str]:
    """Each library's path, or "not found"."""
    listing = subprocess.run(["ldd", str(program)], env=environment, capture_output=True, text=True)
    return dict(re.findall(r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", listing.stdout, re.MULTILINE))


def cpp_suites(build: pathlib.Path) -> list[dict[str, Any]]:
    """ctest's tests with the label `gpu` that shardcheck_add_suite made."""
    command = ["ctest", "--test-dir", str(build), "-L", "gpu", "--show-only=json-v1"]
    suites = []
    for test in json.loads(subprocess.check_output(command))["tests"]:
        if test["name"].endswith("_is_built"):
            raise UnusableError(test["command"][-1])
        properties = {entry["name"]: entry["value"] for entry in test["properties"]}
        variables = dict(item.split("=", 1) for item in properties.get("ENVIRONMENT", []))
        if "SHARDCHECK_RANKS" in variables:
            suite = {"name": test["name"], "command": test["command"], "variables": variables}
            suites.append({**suite, "seconds": properties["TIMEOUT"]})
    if not suites:
        raise UnusableError(f"{build} has no C++ suite; configure it with SHARDCHECK_LIBTORCH=ON")
    return suites


def torch_of(build: pathlib.Path) -> pathlib.Path:
    cache = (build / "CMakeCache.txt").read_text()
    return pathlib.Path(re.findall(r"^SHARDCHECK_TORCH_DIR:\w+=(.*)$", cache, re.MULTILINE)[0])


def release_of(torch: pathlib.Path) -> str:
    """LibTorch keeps no ABI from one release to the next."""
    for name in ("torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"):
        header = torch / "include" / name
        numbers = header.is_file() and re.findall(
            r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text()
        )
        if numbers:
            return ".".join(numbers)
    raise UnusableError(f"{torch} has no version.h")


def copy_pytest(target: pathlib.Path) -> None:
    for name in PYTEST:
        for file in importlib.metadata.files(name) or []:
            if ".." not in file.parts and "__pycache__" not in file.parts:
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file.locate(), target / file)


def configure_for(release: str) -> pathlib.Path:
    """Installs that torch into .venv-torch-RELEASE, and returns a CMake tree built on it."""
    environment, build = f".venv-torch-{release}", ROOT / f"build-torch-{release}"
    used = "torch.distributed.checkpoint.state_dict,torch._dynamo"
    subprocess.run(
        [ROOT / "ci/venv", environment, "--used", used, f"torch=={release}", "numpy"], check=True
    )
    (torch,) = (ROOT / environment).glob("lib/python*/site-packages/torch")
    configure = ["cmake", "--preset", "default", "-B", str(build), "--log-level=WARNING"]
    subprocess.run([*configure, f"-DSHARDCHECK_TORCH_DIR={torch}"], cwd=ROOT, check=True)
    return build


def pack(build: pathlib.Path, parts: pathlib.Path) -> None:
    if parts.exists() and not (parts / MANIFEST).is_file():
        raise UnusableError(f"{parts} exists and holds no parts, so it is not replaced")
    subprocess.run(["cmake", "--build", str(build)], check=True)
    suites, torch = cpp_suites(build), torch_of(build)
    modules = list(build.glob("harness/**/libshardcheck_nccl.so"))
    if not modules:
        raise UnusableError(f"{build} has no NCCL module; build it with a LibTorch that has CUDA")
    programs = {build / "shardcheck", *(pathlib.Path(suite["command"][0]) for suite in suites)}
    parts.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parts.parent, prefix=parts.name) as scratch:
        made = pathlib.Path(scratch, "parts")
        for folder in ("bin", "lib"):
            (made / folder).mkdir(parents=True)
        for program in [*programs, *modules]:
            subprocess.run(["strip", "-o", made / "bin" / program.name, program], check=True)
        for program in programs:
            for name, path in libraries_of(program).items():
                if not NOT_PACKED.search(path) and torch not in pathlib.Path(path).parents:
                    shutil.copyfile(path, made / "lib" / name)
        copy_pytest(made / "python")
        for suite in suites:
            suite["command"][0] = pathlib.Path(suite["command"][0]).name
        manifest = {"format": FORMAT, "sources": hash_sources(), "torch": release_of(torch)}
        (made / MANIFEST).write_text(json.dumps({**manifest, "suites": suites}, indent=1) + "\n")
        if parts.exists():
            parts.rename(pathlib.Path(scratch, "old"))
        made.rename(parts)


def read_manifest(parts: pathlib.Path) -> dict[str, Any]:
    path, advice = parts / MANIFEST, "run ci/gpu pack on a machine that can build"
    try:
        manifest: dict[str, Any] = json.loads(path.read_text())
        if manifest["format"] != FORMAT:
            raise ValueError(f"it has format {manifest['format']}, not {FORMAT}")
        if manifest["sources"] != hash_sources():
            raise ValueError("the parts were built from other sources than this checkout's")
        return {field: manifest[field] for field in ("torch", "suites")}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UnusableError(f"{path} is not usable: {error}; {advice}") from error
