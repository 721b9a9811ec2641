"""Fills in `{name}` in the config's strings. Braces around anything else stay as typed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar, cast

from reprokit.core.errors import UsageError

T = TypeVar("T")

_PLACEHOLDER = r"(?<!\$)\{([A-Za-z_][\w-]*)\}"


def everywhere() -> dict[str, str]:
    """Return the placeholders that do not depend on a run."""
    return {"root": os.getcwd(), "python": sys.executable}


def as_text(value: object) -> str:
    """Return a scalar as the config wrote it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_list(value: Any) -> list[Any]:
    """Return the entries of a key that takes one or several."""
    return value if isinstance(value, list) else [value]


def as_texts(value: object) -> tuple[str, ...]:
    """Return the entries of a key that takes one or several, as the config wrote them."""
    return tuple(map(as_text, as_list(value)))


def fill(value: T, names: Mapping[str, str], within: tuple[str, ...] = ()) -> T:
    """Return a copy with `names` put into every string. A name's own text may use the others."""

    def put(found: re.Match[str]) -> str:
        name = found[1]
        if name not in names:
            return found[0]
        if name in within:
            raise UsageError(f"{found[0]} is defined in terms of itself; rename one of the two")
        return fill(names[name], names, (*within, name))

    filled: object = value
    if isinstance(value, str):
        filled = _scanner().sub(put, value)
    elif isinstance(value, Mapping):
        filled = {key: fill(item, names) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        filled = type(value)(fill(item, names) for item in value)
    elif is_dataclass(value) and not isinstance(value, type):
        filled = replace(value, **fill(vars(value), names))
    return cast(T, filled)


def used(value: object, names: Mapping[str, str]) -> set[str]:
    """Return the placeholders in a value, and those in the texts that they stand for."""
    found, pending = set(), list(_within(value))
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += _within(names.get(name))
    return found


def _within(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from filter(None, _scanner().findall(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _within(item)
    elif is_dataclass(value):
        yield from _within(vars(value))


def _scanner() -> re.Pattern[str]:
    """Match a placeholder, or else a path of ours whose own braces must stay as they are."""
    paths = sorted((path for path in everywhere().values() if "{" in path), reverse=True)
    return re.compile("|".join([*map(re.escape, paths), _PLACEHOLDER]))
