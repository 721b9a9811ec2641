"""The errors whose messages are written for users."""

from __future__ import annotations

from collections.abc import Iterable


class UsageError(ValueError):
    """A rule, option or config that cannot be followed. The message names the fix."""


class ReadError(Exception):
    """A value that cannot be read, and so cannot be compared."""


def explain(error: BaseException) -> str:
    """Turn an exception into a sentence. Its type is named unless it was written for users."""
    if isinstance(error, UsageError | ReadError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def suggest(word: object, known: Iterable[str]) -> str:
    """Return the fix for a word that is not among the known ones."""
    from difflib import get_close_matches

    choices = sorted(known)
    if near := get_close_matches(str(word).lower().replace("-", "_"), choices, n=1):
        return f"did you mean {near[0]!r}?"
    return f"use one of: {', '.join(choices)}"
