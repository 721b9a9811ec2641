"""Renders a result for the terminal, or as JSON, HTML, JUnit or Markdown.

All but the JSON cap what they show.
"""

from __future__ import annotations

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
    from reprokit.report.json_text import laid_out  # a plain diff starts sooner without json

    return laid_out(value, "\n") + "\n"
