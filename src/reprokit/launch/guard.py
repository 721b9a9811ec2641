"""Keeps a program from changing the user's files, through the library of `src/trace/guard.c`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from reprokit.launch import preload

LIBRARY = "_guard"
PREFIX = "REPROKIT_GUARD_"
"""The start of its variables' names. The folders in them are not inputs of the command."""
START = "export REPROKIT_GUARD_SINCE=$(date +%s)"
"""Shell code for the start of the command. Files that are older by then are the user's."""


def problem() -> str | None:
    """Say why no program can be guarded here, if that is so."""
    if preload.can_load(LIBRARY):
        return None
    return "the library that guards your files was not built; install reprokit with a C compiler"


def variables(given: Mapping[str, str], own: Path, folder: str, results: Path) -> dict[str, str]:
    """Return these variables, with those that let a program write in `own` alone."""
    inherited = {key: os.environ[key] for key in preload.VARIABLES if key in os.environ}
    present = inherited | dict(given)
    loaded = preload.variables(present, [LIBRARY])
    return {key: x for key, x in loaded.items() if key in given or x != present.get(key)} | {
        "REPROKIT_GUARD_OWN": os.path.realpath(own),
        "REPROKIT_GUARD_LOG": os.path.realpath(_log(own)),
        "REPROKIT_GUARD_FOLDER": os.path.realpath(folder),
        "REPROKIT_GUARD_RESULTS": os.path.realpath(results),
    }


def refused(own: Path) -> list[str]:
    """Return the paths that the program was kept from changing, other than Python's caches."""
    paths = os.fsdecode(_log(own).read_bytes()).splitlines() if _log(own).exists() else []
    return [path for path in dict.fromkeys(paths) if "__pycache__" not in path]


def _log(own: Path) -> Path:
    return own / "ranks" / "refused"
