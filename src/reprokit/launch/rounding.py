"""Makes an unmodified program round up or down, through the library of `src/trace/rounding.c`."""

from __future__ import annotations

from collections.abc import Mapping

from reprokit.launch import preload

VARIABLE = "REPROKIT_ROUNDING"
"""`up` or `down`. It is empty for reprokit's own processes."""
LIBRARY = "_rounding"


def problem() -> str | None:
    """Say why no program can be made to round otherwise here, if that is so."""
    if preload.can_load(LIBRARY):
        return None
    return "the library that sets the rounding was not built; install reprokit with a C compiler"


def variables(given: Mapping[str, str], direction: str | None) -> dict[str, str]:
    """Return the variables with which a program, and all that it starts, rounds that way."""
    if not direction:
        return dict(given)
    return preload.variables(given, [LIBRARY]) | {
        VARIABLE: direction,
        "PYTHONDONTWRITEBYTECODE": "1",
    }
