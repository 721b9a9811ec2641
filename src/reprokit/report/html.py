"""Results as one self-contained HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from reprokit import __version__
from reprokit.core.result import Json
from reprokit.report import charts, wording


def render(result: Json) -> str:
    return (
        _templates()
        .get_template("audit.html" if result["kind"] == "audit" else "diff.html")
        .render(result=result)
    )


def render_overview(results: Sequence[Json]) -> str:
    """Links to each result's page, which lies in the folder of its name."""
    return _templates().get_template("overview.html").render(results=results)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reprokit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    environment.globals.update(charts=charts, wording=wording, version=__version__)
    return environment


def _as_text(value: Any) -> Any:
    return value if isinstance(value, Markup) else wording.visible(value, keep="\n\t")
