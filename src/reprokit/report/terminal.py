"""Results as lines of text, coloured on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from reprokit.core.result import Json, Verdict
from reprokit.core.scope import UNSELECTED
from reprokit.report import omissions, wording

FINDINGS_SHOWN = 9
"""The first `_IN_FULL` of them, or of an audit's comparisons, get more than a line."""
_IN_FULL = 2
_SCREEN = 24
_WARNINGS_SHOWN = 2
_LONGEST_LINE = 700

_STYLES = {
    "identical": "green",
    "close": "green",
    "different": "bold red",
    "culprit": "bold red",
    "error": "bold magenta",
    "warning": "yellow",
    "ignored": "dim",
}

Row = tuple[str, str]
"""A label, such as a verdict, and the text beside it."""


def as_text(result: Json) -> str:
    return "\n".join("".join(row) for row in _laid_out(rows(result)))


def show(lines: Iterable[Row], file: TextIO | None = None) -> None:
    file = file or sys.stdout
    if file.isatty():
        from rich.console import Console
        from rich.text import Text

        console = Console(file=file, soft_wrap=True)
        for label, text in _laid_out(lines):
            console.print(Text.assemble((label, _STYLES.get(label.strip(), "")), text))
    else:
        file.write("".join(f"{label}{text}\n" for label, text in _laid_out(lines)))


def rows(result: Json) -> Iterator[Row]:
    return _audit(result) if result["kind"] == "audit" else _diff(result)


def of_several(results: Sequence[Json]) -> Iterator[Row]:
    """In full as far as a screen has room, for those that failed first; the others in a line."""
    told = [list(rows(result)) for result in results]
    room = _SCREEN - len(results)
    urgency = [(result["gate"]["passed"], Verdict(result["verdict"]).passed) for result in results]
    for turn, i in enumerate(sorted(range(len(results)), key=urgency.__getitem__)):
        if turn and len(told[i]) - 1 > room:
            label, text = told[i][0 if results[i]["kind"] == "audit" else -1]
            headline = results[i]["headline"]
            told[i] = [(label, text if headline in text else f"{text}; {headline}")]
        room -= len(told[i]) - 1
    return (row for part in told for row in part)


def _laid_out(lines: Iterable[Row]) -> Iterator[Row]:
    return ((f"{label:<11}", wording.clipped(text, _LONGEST_LINE)) for label, text in lines)


def _diff(result: Json) -> Iterator[Row]:
    ranked = everything = wording.ranked(result)
    # What `only` asked for is shown in full.
    if any(f["verdict"] == "identical" or f["message"] == UNSELECTED for f in ranked):
        ranked = [finding for finding in ranked if finding["verdict"] != "ignored"]
        yield from findings(ranked, len(ranked), in_full=len(ranked))
    else:
        most = FINDINGS_SHOWN - min(len(result.get("culprits", ())), 5)
        yield from findings(ranked, most, unlisted=result.get("unlisted", 0))
    if len(ranked) > FINDINGS_SHOWN or ranked is not everything:  # or they were all shown
        yield from _left_out(result)
    yield from _warnings(result["warnings"])
    if result["printed"]:
        yield "", wording.printed(result["printed"])
    yield from _diagnosis(result["diagnosis"], "", advise=result["verdict"] == "different")
    for culprit in result.get("culprits", [])[:5]:
        yield "culprit", wording.culprit(culprit)
    if summary := result.get("summary"):
        yield "", summary
    name = f"{result['name']}: " if "name" in result else ""
    yield (
        result["verdict"],
        name + ", ".join(filter(None, [wording.tally(result), wording.gate(result)])),
    )


def findings(
    found: Sequence[Json], most: int, indent: str = "", unlisted: int = 0, in_full: int = _IN_FULL
) -> Iterator[Row]:
    for number, finding in enumerate(found[:most]):
        yield finding["verdict"], indent + wording.told(finding)
        if number < in_full and finding.get("worst"):
            yield "", f"{indent}  worst {wording.values(finding['worst'][0])}"
        if number < in_full and (figures := wording.figures(finding)):
            yield "", f"{indent}  {figures}"
    if (more := len(found) + unlisted - most) > 0:
        yield "", f"{indent}... and {more:,} more; the JSON result lists them all"


def _diagnosis(found: Json | None, indent: str, *, advise: bool) -> Iterator[Row]:
    if not found or found["kind"] == "identical":
        return
    yield "", f"{indent}{found['kind']}: {found['evidence']}"
    if advise and found["advice"]:
        yield "", f"{indent}{found['advice']}"
        lines = wording.rules(found.get("rules", []))
        yield from (("", f"{indent}  {line}") for line in lines)


def _left_out(result: Json) -> Iterator[Row]:
    if line := omissions.in_a_line(result):
        yield "ignored", line


def _warnings(warnings: Sequence[str]) -> Iterator[Row]:
    yield from (("warning", warning) for warning in warnings[:_WARNINGS_SHOWN])
    if len(warnings) > _WARNINGS_SHOWN:
        yield "", f"... and {wording.counted(len(warnings) - _WARNINGS_SHOWN, 'more warning')}"


def _audit(result: Json) -> Iterator[Row]:
    reused = sum(run["reused"] for run in result["runs"])
    parts = [
        wording.counted(len(result["comparisons"]), "comparison"),
        wording.counted(len(result["runs"]), "run") + f" ({reused} reused)" * bool(reused),
        wording.counted(result["errors"], "error") * bool(result["errors"]),
        wording.unconfirmed(result["runs"]),
        wording.gate(result),
    ]
    yield result["verdict"], f"{result['name']}: {', '.join(filter(None, parts))}"
    told: set[str] = set()
    shown = [x for x in wording.by_urgency(result["comparisons"]) if x["verdict"] != "identical"]
    for number, comparison in enumerate(shown[: FINDINGS_SHOWN - 2]):
        yield from _comparison(comparison, number, told)
    if (more := len(shown) - FINDINGS_SHOWN + 2) > 0:
        yield "", f"  ... and {more:,} more; the report has them all"
    crashed = (run["log"] for run in result["runs"] if run["state"] == "crashed" and run["log"])
    yield from (("", f"  | {line}") for line in next(crashed, "").splitlines()[-3:])
    yield from _left_out(result)
    yield from _warnings(result["warnings"])
    for agreement in result["agreements"]:
        yield "", f"  {wording.agreement(agreement)}"


def _comparison(comparison: Json, number: int, told: set[str]) -> Iterator[Row]:
    """`told` are the errors that were shown already."""
    failure, title = comparison["first_failure"], f"  {wording.title(comparison)}"
    first = failure or comparison["first_bit_difference"]
    in_full = number < _IN_FULL
    if first and not in_full:
        title += f": {wording.when(first)}, {first['path']} ({comparison['diagnosis']['kind']})"
    yield comparison["verdict"], title
    if first and in_full:
        yield "", f"    first {'failure' if failure else 'bit difference'} {wording.moment(first)}"
        yield from _diagnosis(comparison["diagnosis"], "    ", advise=bool(failure) and not number)
    errors = (f for f in wording.every_finding(comparison) if f["verdict"] == "error")
    for error in errors:
        if error["message"] not in told and len(told) < 5:
            told.add(error["message"])
            yield "", f"    {wording.told(error)}"


def _verdict(result: Json, when: str) -> Iterator[Row]:
    failing = wording.failing(result["findings"])[:1]
    yield result["verdict"], when + "".join(f", {f['path']}: {f['message']}" for f in failing)


def _errors(result: Json, when: str) -> Iterator[Row]:
    for finding in wording.worst_first(result["findings"])[:FINDINGS_SHOWN]:
        told = wording.figures(finding) or finding["message"]
        yield finding["verdict"], f"{when}, {finding['path']}: {told}"


def _histograms(result: Json, when: str) -> Iterator[Row]:
    for finding in wording.worst_first(result["findings"])[:FINDINGS_SHOWN]:
        yield finding["verdict"], f"{when}, {finding['path']}: {finding['message']}"
        if counts := finding.get("histogram"):
            bins = [(wording.bin_centre(k), count) for k, count in counts["bins"]]
            bars = [("0", counts["zero"]), *bins, ("no size", counts["infinite"])]
            tallest = max(count for _, count in bars)
            for label, count in (bar for bar in bars if bar[1]):
                yield "", f"{label:>9} {'#' * -(-40 * count // tallest):<40} {count:,}"


OF_A_CHECK = {"verdict": _verdict, "errors": _errors, "histogram": _histograms}
"""The ways to show one check of a shadow."""
