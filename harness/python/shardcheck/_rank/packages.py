"""What this interpreter can import. The driver also runs this file alone, to ask one question."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import os
import sys
from typing import Any


def admit_neighbours(path: str) -> str:
    """Lets a file import its neighbours and its own package. Returns the file's dotted name."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    sys.path.insert(0, folder)
    while os.path.exists(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path.append(folder)
    return name


def resolve(dotted: str) -> Any:
    first, *rest = dotted.split(".")
    found = importlib.import_module(first)
    for name in rest:
        if inspect.ismodule(found) and not hasattr(found, name):
            found = importlib.import_module(f"{found.__name__}.{name}")
        else:
            found = getattr(found, name)
    return found


def has(question: str) -> bool:
    """Whether `module.name` exists, or for `module.name(parameter)` takes that parameter."""
    dotted, _, parameter = question.rstrip(")").partition("(")
    try:
        found = resolve(dotted)
    except AttributeError:
        return False
    except ModuleNotFoundError as error:
        # A package that is there but does not import is broken, which is no answer.
        if error.name is None or not f"{dotted}.".startswith(f"{error.name}."):
            raise
        return False
    return not parameter or parameter in inspect.signature(found).parameters


def package(name: str) -> dict[str, Any] | None:
    """A package's version and origin, or None if it is not installed."""
    module = name.replace("-", "_")
    for distribution in (name, f"{name}-nightly"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            data: Any = importlib.metadata.metadata(distribution)
            links = [link.rpartition(" ")[2] for link in data.get_all("Project-URL", [])]
            return {"version": data["Version"], "links": [*links, data.get("Home-page", "")]}
    if importlib.util.find_spec(module) is None:
        return None
    return {"version": str(getattr(resolve(module), "__version__", "")), "links": []}


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry]
    for file in sys.argv[4:]:
        admit_neighbours(os.path.abspath(file))
    answer = has(sys.argv[2]) if sys.argv[1] == "has" else package(sys.argv[2])
    with open(sys.argv[3], "w") as output:
        json.dump(answer, output)
