"""Writes the reports, and keeps the gate."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.verdict.results import exit_status, withdrawn
from reprokit.audit.workflow.job_spec import OUTCOME, PASSED
from reprokit.core.result import Json
from reprokit.report import html, junit, markdown, terminal


def write_pages(folder: Path, result: Json) -> None:
    own_files.write(folder / "report.html", html.render(result))
    own_files.write(folder / "junit.xml", junit.render(result))
    own_files.write(folder / "summary.md", markdown.render(result))


def write_overview(page: Path, results: Sequence[Path]) -> None:
    loaded = [json.loads(path.read_bytes()) for path in results]
    own_files.write(page.with_name("summary.md"), "\n".join(map(markdown.render, loaded)))
    own_files.write(page, html.render_overview(loaded))


def withdraw(path: Path, problem: str) -> None:
    """Turns the only result of a workflow from a pass into an error, in every report."""
    for mark in (path.with_name(PASSED), path.parent.with_name(PASSED)):
        mark.unlink(missing_ok=True)
    result = withdrawn(json.loads(path.read_bytes()), problem)
    own_files.write(path, report.as_json(result))
    write_pages(path.parent, result)
    write_overview(path.parent.with_name("report.html"), [path])


def gate(passed: Path, results: dict[Path, Json]) -> int:
    """`passed` stands for all these results; each also has its own beside it."""
    status = exit_status({result["gate"]["exit"] for result in results.values()})
    rows = list(terminal.of_several(list(results.values())))
    page = (next(iter(results)) if len(results) == 1 else passed).with_name("report.html")
    rows.append(("report", str(page)))
    marks = {path.with_name(PASSED): result["gate"]["passed"] for path, result in results.items()}
    for mark, earned in (marks | {passed: not status}).items():
        if not earned:
            mark.unlink(missing_ok=True)
        elif mark == passed or not mark.exists():
            mark.touch()
    if outcome := os.environ.get(OUTCOME):
        with open(outcome, "a") as file:
            print(json.dumps({"status": status, "rows": rows}), file=file)
    else:
        terminal.show(rows)
    return status
