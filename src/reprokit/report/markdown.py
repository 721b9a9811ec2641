"""A short summary for a pull request or a CI job's page."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Verdict
from reprokit.report import omissions, wording
from reprokit.report.answer import answer
from reprokit.report.results import AuditResult, FirstDifference, SavedResult

_ROWS_SHOWN = 10
_SIGNS = {Verdict.IDENTICAL: "=", Verdict.CLOSE: "≈", Verdict.DIFFERENT: "≠", Verdict.ERROR: "!"}


def render(result: SavedResult) -> str:
    """Return a heading, the answer, and a table of the comparisons or of the failing places."""
    name = _text(result.kind if result.name is None else result.name)
    lines = [f"### {name}: {_verdict(result.verdict)}", "", _text(answer(result))]
    if result.gate and result.gate.note:
        outcome = "a pass" if result.gate.passed else "a failure"
        lines += ["", f"In CI this counts as {outcome}: {_text(result.gate.note)}."]
    lines += _audit(result) if isinstance(result, AuditResult) else _diff(result)
    if left_out := omissions.in_a_line(result):
        lines += ["", _text(left_out[0].upper() + left_out[1:])]
    if result.warnings:
        count = wording.counted(len(result.warnings), "warning")
        lines += ["", f"{count}, first: {_text(result.warnings[0])}"]
    return "\n".join(lines) + "\n"


def _audit(result: AuditResult) -> list[str]:
    rows = [
        (_text(wording.title(x)), _verdict(x.verdict), _first(x.fault), x.diagnosis.kind)
        for x in wording.by_urgency(result.comparisons)
    ]
    lines = _table(("Comparison", "Verdict", "First failure", "Diagnosis"), rows)
    findings = (finding for part in result.comparisons for finding in part.every_finding)
    errors = [finding for finding in findings if finding.verdict is Verdict.ERROR]
    if errors:
        first = _text(wording.located(errors[0]))
        lines += ["", f"{wording.counted(len(errors), 'error')}, first: {first}"]
    return lines


def _diff(result: DiffResult) -> list[str]:
    rows = [
        (_code(f.path), _verdict(f.verdict), _text(f.message), wording.figure(f.max_abs))
        for f in wording.failing(result.findings)
    ]
    table = _table(("Place", "Verdict", "What", "Largest error"), rows)
    return [*table, "", f"{wording.tally(result)}."]


def _first(first: FirstDifference | None) -> str:
    if first is None:
        return ""
    when = "final" if first.round is None else f"round {_text(first.round)}"
    return f"{when}, {_code(first.path)}"


def _verdict(verdict: Verdict) -> str:
    return f"{_SIGNS[verdict]} {verdict}"


def _table(titles: Sequence[str], rows: Sequence[Iterable[str]]) -> list[str]:
    if not rows:
        return []
    shown = [titles, ["---"] * len(titles), *rows[:_ROWS_SHOWN]]
    lines = ["", *(f"| {' | '.join(row)} |" for row in shown)]
    if len(rows) > _ROWS_SHOWN:
        lines += ["", f"And {len(rows) - _ROWS_SHOWN:,} more."]
    return lines


def _text(text: object) -> str:
    """Escape users' text: any word that could be markup, a link or a mention is set as code."""
    words = wording.visible(text)[:1500].split(" ")
    plain = re.compile(r"(?!www\.|[-+=]+$)\(?[A-Za-z0-9=,.'/+-]*[):;,.]*")
    return " ".join(word if plain.fullmatch(word) else _code(word) for word in words)


def _code(text: object) -> str:
    text = wording.visible(text)[:300].replace("|", "\N{DIVIDES}")  # which would end a table's cell
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}"
