"""Where a user's file stands among Python's packages."""

from __future__ import annotations

import os
import sys


def admit_neighbours(path: str) -> str:
    """Lets a file import its neighbours and its own package. Returns the file's dotted name."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    sys.path.insert(0, folder)
    while os.path.exists(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path.append(folder)
    return name
