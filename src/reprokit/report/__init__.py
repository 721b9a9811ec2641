"""Renders a result for the terminal, or as JSON, HTML, JUnit or Markdown.

All but the JSON cap what they show.
"""

from __future__ import annotations

import json
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reprokit.report.results import SavedResult

KINDS = {"json": ".json", "html": ".html", "junit": ".xml", "markdown": ".md"}


def render(kind: str, result: SavedResult) -> str:
    """Return a result as the report of one of the `KINDS`."""
    if kind == "json":
        return as_json(result.to_json())
    text: str = import_module(f"{__name__}.{kind}").render(result)
    return text


def as_json(value: object) -> str:
    """Return the text of a file that holds this JSON value."""
    return _laid_out(value, "\n") + "\n"


_compact = json.JSONEncoder(allow_nan=False).encode


def _laid_out(value: object, indent: str) -> str:
    """Indent a value, but keep each finding on one line: Python's indenting is ten times slower."""
    inner = f"{indent} "
    if isinstance(value, dict) and value and not {"path", "reason"} <= value.keys():
        parts = (f"{_compact(str(key))}: {_laid_out(item, inner)}" for key, item in value.items())
        return "{" + inner + f",{inner}".join(parts) + indent + "}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return "[" + inner + f",{inner}".join(_laid_out(x, inner) for x in value) + indent + "]"
    return _compact(value)
