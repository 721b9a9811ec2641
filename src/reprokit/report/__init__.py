"""From a result's JSON to the terminal, HTML and JUnit. Reports cap what they show."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from reprokit.report import ownership

KINDS = {"json": ".json", "html": ".html", "junit": ".xml", "markdown": ".md"}


def write(path: Path, content: str | bytes) -> None:
    """Whole or not at all, so that an interrupted writer leaves no half a result."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if descriptor := standard_stream(path):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(data)
        return
    if path.exists() and not path.is_file():  # such as a pipe
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = ownership.draft_of(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_replaceable(path: Path) -> None:
    """Refuse a report's path if the user has a file there, and delete what killed writers left."""
    if not standard_stream(path) and ownership.is_foreign(path):
        raise ownership.refusal(path, "delete it, or name another file")
    ownership.sweep_drafts(path.parent)


def standard_stream(path: Path) -> int | None:
    """1 or 2 for such as /dev/stdout. That may well be a job's log, which must not be replaced."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def render(kind: str, result: Any) -> str:
    """`kind` is one of `KINDS`."""
    if kind == "json":
        return as_json(result)
    text: str = import_module(f"{__name__}.{kind}").render(result)
    return text


def as_json(result: Any) -> str:
    return _laid_out(result, "\n") + "\n"


_compact = json.JSONEncoder(allow_nan=False).encode


def _laid_out(value: Any, indent: str) -> str:
    """Indented, but with each finding on one line: Python indents ten times as slowly."""
    inner = f"{indent} "
    if isinstance(value, dict) and value and not {"path", "reason"} <= value.keys():
        parts = (f"{_compact(str(key))}: {_laid_out(item, inner)}" for key, item in value.items())
        return "{" + inner + f",{inner}".join(parts) + indent + "}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return "[" + inner + f",{inner}".join(_laid_out(x, inner) for x in value) + indent + "]"
    return _compact(value)
