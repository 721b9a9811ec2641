"""`{name}` in the config's strings. Braces around anything else stay as typed."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from reprokit.core.errors import UsageError

_PLACEHOLDER = r"(?<!\$)\{([A-Za-z_][\w-]*)\}"


def _scanner() -> re.Pattern[str]:
    """Match a placeholder, or else a path of ours whose own braces must stay as they are."""
    paths = sorted((path for path in (os.getcwd(), sys.executable) if "{" in path), reverse=True)
    return re.compile("|".join([*map(re.escape, paths), _PLACEHOLDER]))


def text(value: object) -> str:
    """A scalar as the config spelt it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def fill(value: Any, names: Mapping[str, str], within: tuple[str, ...] = ()) -> Any:
    """Every string in `value` with `names` put in. A name's own text may use the others."""

    def put(found: re.Match[str]) -> str:
        if (name := found[1]) not in names:
            return found[0]
        if name in within:
            raise UsageError(f"{found[0]} is defined in terms of itself; rename one of the two")
        filled: str = fill(names[name], names, (*within, name))
        return filled

    if isinstance(value, str):
        return _scanner().sub(put, value)
    if isinstance(value, Mapping):
        return {key: fill(item, names) for key, item in value.items()}
    return [fill(item, names) for item in value] if isinstance(value, list | tuple) else value


def used(value: Any, names: Mapping[str, str]) -> set[str]:
    """The placeholders in `value`, and those in the texts that they stand for."""
    found, pending = set(), list(_within(value))
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += _within(names.get(name))
    return found


def _within(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from filter(None, _scanner().findall(value))
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _within(item)
