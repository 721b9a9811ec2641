"""Writes an audit's reports, and the overview that leads to them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.verdict import gate
from reprokit.audit.verdict.results import withdrawn
from reprokit.report import results
from reprokit.report.results import AuditResult, SavedResult

_PAGES = {"junit": "junit.xml", "markdown": "summary.md"}


def read(path: Path) -> SavedResult:
    """Read a result that the workflow wrote."""
    return results.from_json(json.loads(path.read_bytes()))


def write_pages(folder: Path, result: SavedResult) -> None:
    """Write a result as HTML, JUnit and Markdown."""
    from reprokit.report import html

    suite = str(result.name).rpartition("/")[0]
    if isinstance(result, AuditResult) and result.case is not None:
        suite = result.name
    own_files.write(
        folder / "report.html", html.render(result, ["All results", *filter(None, [suite])])
    )
    for kind, name in _PAGES.items():
        own_files.write(folder / name, report.render(kind, result))


def write_all(folder: Path, result: SavedResult) -> None:
    """Write a result's pages and its JSON."""
    write_pages(folder, result)
    own_files.write(folder / "result.json", report.render("json", result))


def write_overview(page: Path, every: Sequence[SavedResult]) -> None:
    """Write the page and the summary that lead to all these results."""
    from reprokit.report import html

    summaries = (report.render("markdown", result) for result in every)
    own_files.write(page.with_name("summary.md"), "\n".join(summaries))
    own_files.write(page, html.render_overview(every, list(_others(page.parent, every))))


def _others(folder: Path, own: Sequence[SavedResult]) -> Iterator[SavedResult]:
    """Yield the results that other configs have left in a folder."""
    names = {result.folder for result in own}
    for path in sorted(folder.glob("*/result.json")):
        if path.parent.name not in names and path.with_name("report.html").exists():
            with suppress(OSError, ValueError, LookupError, TypeError):  # it may be the user's
                result = read(path)
                if result.gate and result.folder == path.parent.name:
                    yield result


def withdraw(folder: Path, result: AuditResult, problem: str) -> None:
    """Turn the only result of a workflow from a pass into an error, in every report."""
    result = withdrawn(result, problem)
    for place in (folder, folder.parent):
        gate.mark(place, result.gate)
    write_all(folder, result)
    write_overview(folder.with_name("report.html"), [result])
