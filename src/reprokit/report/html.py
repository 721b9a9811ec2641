"""Results as one self-contained HTML page."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from reprokit import __version__
from reprokit.report import (
    answer,
    charts,
    listing,
    maps,
    omissions,
    pictures,
    rule_graph,
    suites,
    wording,
)
from reprokit.report.results import AuditResult, SavedResult

MOST_BYTES = 4_500_000


def render(result: SavedResult, above: Sequence[str] = ()) -> str:
    """Return a result's page. If it would be too large, every list in it is cut shorter.

    `above` names the pages in the folders above it, from the outermost, to which it then links.
    """
    name = "audit.html" if isinstance(result, AuditResult) else "diff.html"
    template = _templates().get_template(name)
    for cut in (1, 3, 10, 100):
        page = template.render(result=result, cut=cut, above=above)
        if len(page.encode(errors="backslashreplace")) <= MOST_BYTES:
            break
    return page


def render_overview(results: Sequence[SavedResult], others: Sequence[SavedResult] = ()) -> str:
    """Return a page that links to each result's own, which lies in the folder of its name.

    `others` are those that other configs have left beside them.
    """
    template = _templates().get_template("overview.html")
    return template.render(results=results, others=others, cut=1, above=())


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    modules = (answer, charts, listing, maps, omissions, pictures, rule_graph, suites, wording)
    script = (files(__package__) / "templates/search.js").read_text(encoding="utf-8")
    environment.globals.update(
        {module.__name__.rpartition(".")[2]: module for module in modules},
        version=__version__,
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    environment.filters["most"] = _most
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


@jinja2.pass_context
def _most(context: Any, items: Any, count: int) -> list[Any]:
    """Keep the first `count` items, or fewer if the page is being cut shorter."""
    return list(items)[: max(count // context["cut"], 1)]


def _as_text(value: Any) -> Any:
    """Make whatever a template prints visible text, unless it is markup of our own."""
    return value if isinstance(value, Markup) else wording.clipped(value, 20_000, keep="\n\t")
