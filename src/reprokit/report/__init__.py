"""From a result's JSON to the terminal, HTML and JUnit. Reports cap what they show."""

from __future__ import annotations

import json
from importlib import import_module
from typing import Any

KINDS = {"json": ".json", "html": ".html", "junit": ".xml", "markdown": ".md"}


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
