"""Finds the libraries of `src/trace/`, and has the loader put them into a program."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec

VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS")
"""Those that `variables` adds to."""
_ASAN_ORDER = "verify_asan_link_order=0"


@cache
def library(name: str) -> str | None:
    """Return the path of a library, or None if it was not built."""
    found = find_spec(f"{__package__}.{name}")
    return found.origin if found else None


def can_load(name: str) -> bool:
    """Say whether a library was built, and lies at a path that the loader's variables can hold."""
    path = library(name)
    return path is not None and ":" not in path


def is_ours(path: str) -> bool:
    """Say whether a file is one of these libraries."""
    return path in map(library, ("_trace", "_trace_mpi", "_rounding", "_guard"))


def variables(given: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return the variables with which a program, and all that it starts, loads these libraries."""
    paths = [str(library(name)) for name in names if can_load(name)]
    changed = dict(given)
    if not paths:
        return changed

    def add(key: str, entries: list[str]) -> None:
        present = given.get(key, "")
        new = [entry for entry in entries if entry not in present.split(":")]
        changed[key] = ":".join(filter(None, [present, *new]))

    if " " in paths[0]:  # which parts the entries of LD_PRELOAD
        add("LD_LIBRARY_PATH", [os.path.dirname(paths[0])])
        paths = [os.path.basename(path) for path in paths]
    add("LD_PRELOAD", paths)
    add("ASAN_OPTIONS", [_ASAN_ORDER])  # for a program that has default options of its own
    return changed
