"""Results as lines of text, coloured on a terminal."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Finding, Verdict
from reprokit.core.result import Result
from reprokit.core.scope import UNSELECTED
from reprokit.report import omissions, wording

if TYPE_CHECKING:  # a plain diff starts sooner without an audit's records
    from reprokit.report.results import AuditResult, ComparisonResult, SavedResult

FINDINGS_SHOWN = 9
_COMPARISONS_SHOWN = 7
_IN_FULL = 2
"""How many findings, or comparisons of an audit, get more than a line."""
_CULPRITS_SHOWN = 5
_ERRORS_SHOWN = 5
_LOG_SHOWN = 12
_WARNINGS_SHOWN = 2
_VARYING_SHOWN = 8
_DECISIONS_SHOWN = 6
_DECISIONS = {
    "rounds": "rounds",
    "alignment": "aligned",
    "bookkeeping": "set aside",
    "doubt": "cannot be judged",
    "leftover": "fail only in lines that may not be results",
}
_SCREEN = 24
_LONGEST_LINE = 700
_LONGEST_BAR = 40

_STYLES = {
    "identical": "green",
    "close": "green",
    "different": "bold red",
    "culprit": "bold red",
    "varies": "bold red",
    "error": "bold magenta",
    "warning": "yellow",
    "ignored": "dim",
}

Row = tuple[str, str]
"""A label, such as a verdict, and the text beside it."""


def as_text(result: SavedResult) -> str:
    """Return a result as the terminal shows it, without colours."""
    return "\n".join("".join(row) for row in _laid_out(rows(result)))


def show(lines: Iterable[Row], file: TextIO | None = None) -> None:
    """Print rows, by default on standard output. They are coloured if that is a terminal."""
    file = file or sys.stdout
    if file.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=file, soft_wrap=True)
        for label, text in _laid_out(lines):
            console.print(Text.assemble((label, _STYLES.get(label.strip(), "")), text))
    else:
        file.write("".join(f"{label}{text}\n" for label, text in _laid_out(lines)))


def rows(result: SavedResult) -> Iterator[Row]:
    """Return the rows that show a result."""
    if not isinstance(result, DiffResult):
        return _audit(result)
    return _pipeline(result) if result.of_pipeline and result.of_pipeline.jobs else _diff(result)


def of_several(results: Sequence[SavedResult]) -> Iterator[Row]:
    """Return the rows of several results: in full while a screen has room, and then in a line.

    Those that failed get the room first.
    """

    def urgency(i: int) -> tuple[bool, bool]:
        return results[i].passed, results[i].verdict.passed

    shown = [list(rows(result)) for result in results]
    room = _SCREEN - len(results)
    for turn, i in enumerate(sorted(range(len(results)), key=urgency)):
        if turn and len(shown[i]) - 1 > room:
            label, text = shown[i][-1 if isinstance(results[i], DiffResult) else 0]
            headline = results[i].headline or ""
            shown[i] = [(label, text if headline in text else f"{text}; {headline}")]
        room -= len(shown[i]) - 1
    return (row for part in shown for row in part)


def findings(
    found: Sequence[Finding],
    most: int,
    indent: str = "",
    unlisted: int = 0,
    in_full: int = _IN_FULL,
) -> Iterator[Row]:
    """Yield the rows of the first `most` findings. `unlisted` counts others that are not given."""
    for number, finding in enumerate(found[:most]):
        yield finding.verdict, indent + wording.located(finding)
        if number >= in_full:
            continue
        if finding.worst:
            yield "", f"{indent}  worst {wording.values(finding.worst[0])}"
        if figures := wording.figures(finding):
            yield "", f"{indent}  {figures}"
    more = len(found) + unlisted - most
    if more > 0:
        yield "", f"{indent}... and {more:,} more; the JSON result lists them all"


def _laid_out(lines: Iterable[Row]) -> Iterator[Row]:
    return ((f"{label:<11}", wording.clipped(text, _LONGEST_LINE)) for label, text in lines)


def _diff(result: DiffResult) -> Iterator[Row]:
    ranked = wording.ranked(result)
    culprits = result.of_layers.culprits[:_CULPRITS_SHOWN] if result.of_layers else []
    # What `only` asked for is shown in full.
    is_selection = any(f.verdict is Verdict.IDENTICAL or f.message == UNSELECTED for f in ranked)
    if is_selection:
        selected = [finding for finding in ranked if finding.verdict is not Verdict.IGNORED]
        yield from findings(selected, len(selected), in_full=len(selected))
    else:
        yield from findings(ranked, FINDINGS_SHOWN - len(culprits), unlisted=result.unlisted or 0)
    if is_selection or len(ranked) > FINDINGS_SHOWN:  # or else they were all shown
        yield from _left_out(result)
    yield from _warnings(result.warnings)
    if result.printed:
        yield "", wording.printed(result.printed)
    is_measured = bool(result.diagnosis and result.diagnosis.times is not None)
    yield from _diagnosis(
        result.diagnosis, "", advise=is_measured or result.verdict is Verdict.DIFFERENT
    )
    for culprit in culprits:
        yield "culprit", wording.culprit(culprit)
    for line in ((result.of_pipeline and result.of_pipeline.log) or "").splitlines()[-_LOG_SHOWN:]:
        yield "", f"  | {line}"
    if result.of_layers:
        yield "", result.of_layers.summary
    yield _last_row(result, wording.tally(result))


def _last_row(result: DiffResult, counts: str) -> Row:
    summary = ", ".join(filter(None, [counts, wording.gate(result)]))
    return result.verdict, summary if result.name is None else f"{result.name}: {summary}"


def _pipeline(result: DiffResult) -> Iterator[Row]:
    assert result.of_pipeline
    jobs = wording.jobs_to_look_at(result.of_pipeline)
    for number, job in enumerate(jobs[:_CULPRITS_SHOWN]):
        label = "varies" if job.status == "nondeterministic" else job.status.value
        title = f"{wording.job(job.rule, job.wildcards)} with {wording.settings(job.varies)}"
        yield label, f"{title} is nondeterministic" if label == "varies" else title
        own = wording.failing(wording.findings_of(job, result.findings))
        for _, text in findings(own, 1, "  ", in_full=number < _IN_FULL):
            yield "", text
        if job.again:
            yield "", f"  run it again: {job.again}"
    if len(jobs) > _CULPRITS_SHOWN:
        yield "", f"... and {len(jobs) - _CULPRITS_SHOWN:,} more; the report has them all"
    if not jobs:
        yield from findings(wording.failing(result.findings), _ERRORS_SHOWN)
    else:
        yield from findings([f for f in result.findings if f.path == "."], _ERRORS_SHOWN)
    yield from _left_out(result)
    yield from _warnings(result.warnings)
    yield _last_row(result, wording.job_counts(result.of_pipeline))


def _diagnosis(found: Diagnosis | None, indent: str, *, advise: bool) -> Iterator[Row]:
    if not found or found.kind is DiagnosisKind.IDENTICAL:
        return
    yield "", f"{indent}{found.kind}: {found.evidence}"
    if advise and len(found.varying or ()) > 1:
        yield from _varying(found.varying or (), indent)
    if rest := wording.the_rest(found):
        yield "", indent + rest
    if advise and found.advice:
        yield "", f"{indent}{found.advice}"
        for line in wording.rules(found.rules or []):
            yield "", f"{indent}  {line}"


def _varying(places: Sequence[str], indent: str) -> Iterator[Row]:
    yield "", f"{indent}All that varies:"
    for place in places[:_VARYING_SHOWN]:
        yield "", f"{indent}  {place}"
    more = len(places) - _VARYING_SHOWN
    if more > 0:
        yield "", f"{indent}  ... and {more:,} more; the report has them all"


def _left_out(result: SavedResult) -> Iterator[Row]:
    if line := omissions.in_a_line(result):
        yield "ignored", line


def _warnings(warnings: Sequence[str]) -> Iterator[Row]:
    for warning in warnings[:_WARNINGS_SHOWN]:
        yield "warning", warning
    if len(warnings) > _WARNINGS_SHOWN:
        yield "", f"... and {wording.counted(len(warnings) - _WARNINGS_SHOWN, 'more warning')}"


def _audit(result: AuditResult) -> Iterator[Row]:
    yield result.verdict, f"{result.name}: {_audit_summary(result)}"
    shown_errors: set[str] = set()
    ranked = wording.by_urgency(result.comparisons)
    differing = [one for one in ranked if one.verdict is not Verdict.IDENTICAL]
    for number, comparison in enumerate(differing[:_COMPARISONS_SHOWN]):
        yield from _comparison(comparison, number, shown_errors)
    if len(differing) > _COMPARISONS_SHOWN:
        yield "", f"  ... and {len(differing) - _COMPARISONS_SHOWN:,} more; the report has them all"
    crashed = (run for run in result.runs if run.state == "crashed" and not run.is_control)
    logs = (run.log for run in crashed if run.log)
    for line in next(logs, "").splitlines()[-3:]:
        yield "", f"  | {line}"
    yield from _decisions(result)
    yield from _left_out(result)
    yield from _warnings(result.warnings)
    for agreement in result.agreements:
        yield "", f"  {wording.agreement(agreement)}"


def _decisions(result: AuditResult) -> Iterator[Row]:
    """Yield a row for each kind of decision that `auto` made, with its places and their reasons."""
    for kind, title in _DECISIONS.items():
        reasons: dict[str, dict[str, None]] = {}
        for decision in result.decisions or ():
            if decision.kind == kind:
                own = decision.reason.split(", ") if kind == "bookkeeping" else []
                reasons.setdefault(wording.subject(decision), {}).update(dict.fromkeys(own))
        places = [f"{place} ({', '.join(own)})" if own else place for place, own in reasons.items()]
        if len(places) > _DECISIONS_SHOWN:
            places[_DECISIONS_SHOWN:] = [f"and {len(places) - _DECISIONS_SHOWN:,} more"]
        if places:
            yield "auto", f"{title}: {'; '.join(places)}"
    if result.suggested:
        yield "auto", f"each decision is a rule in {result.suggested}"


def _audit_summary(result: AuditResult) -> str:
    runs = wording.counted(len(result.runs), "run")
    reused = sum(run.reused for run in result.runs)
    parts = [
        wording.counted(len(result.comparisons), "comparison"),
        f"{runs} ({reused} reused)" if reused else runs,
        wording.counted(result.errors, "error") if result.errors else "",
        wording.unconfirmed(result.runs),
        wording.gate(result),
    ]
    return ", ".join(filter(None, parts))


def _comparison(comparison: ComparisonResult, number: int, shown_errors: set[str]) -> Iterator[Row]:
    """Yield the rows of a comparison. Its errors are added to `shown_errors`, and shown once."""
    failure, title = comparison.fault, f"  {wording.title(comparison)}"
    first = failure or comparison.first_bit_difference
    in_full = number < _IN_FULL
    if first and not in_full:
        title += f": {wording.when(first)}, {first.path} ({comparison.diagnosis.kind})"
    yield comparison.verdict, title
    if comparison.ensemble and in_full:
        if failure:
            yield "", f"    {failure.path}: {failure.message}"
        yield "", f"    {comparison.diagnosis.evidence}"
    elif first and in_full:
        since = wording.since(comparison)
        what = "fault" if since else "first failure" if failure else "first bit difference"
        yield "", f"    {what} {wording.moment(first)}{since}"
        has_advice = failure or comparison.diagnosis.times is not None
        yield from _diagnosis(comparison.diagnosis, "    ", advise=bool(has_advice) and number == 0)
    errors = (finding for finding in comparison.every_finding if finding.verdict is Verdict.ERROR)
    for error in errors:
        if error.message not in shown_errors and len(shown_errors) < _ERRORS_SHOWN:
            shown_errors.add(error.message)
            yield "", f"    {wording.located(error)}"


def _verdict(result: Result, when: str) -> Iterator[Row]:
    if failing := wording.failing(result.findings):
        yield result.verdict, f"{when}, {failing[0].path}: {failing[0].message}"
    else:
        yield result.verdict, when


def _errors(result: Result, when: str) -> Iterator[Row]:
    for finding in wording.worst_first(result.findings)[:FINDINGS_SHOWN]:
        text = wording.figures(finding) or finding.message
        yield finding.verdict, f"{when}, {finding.path}: {text}"


def _histograms(result: Result, when: str) -> Iterator[Row]:
    for finding in wording.worst_first(result.findings)[:FINDINGS_SHOWN]:
        yield finding.verdict, f"{when}, {finding.path}: {finding.message}"
        if finding.histogram is None:
            continue
        bins = [(wording.bin_centre(k), count) for k, count in finding.histogram.bins]
        bars = [("0", finding.histogram.zero), *bins, ("no size", finding.histogram.infinite)]
        largest = max(count for _, count in bars)
        for label, count in bars:
            if count:
                bar = "#" * math.ceil(_LONGEST_BAR * count / largest)
                yield "", f"{label:>9} {bar:<{_LONGEST_BAR}} {count:,}"


OF_A_CHECK = {"verdict": _verdict, "errors": _errors, "histogram": _histograms}
"""The ways to show one check of a shadow."""
