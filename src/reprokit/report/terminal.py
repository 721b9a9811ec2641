"""Results as lines of text, coloured on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from reprokit.core.result import Json
from reprokit.report import wording

FINDINGS_SHOWN = 10
WARNINGS_SHOWN = 5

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


def _laid_out(lines: Iterable[Row]) -> Iterator[Row]:
    return ((f"{label:<11}", wording.visible(text)) for label, text in lines)


def _diff(result: Json) -> Iterator[Row]:
    ranked = wording.worst_first(result["findings"])
    # What `only` asked for is shown in full.
    asked = sum(finding["verdict"] == "identical" for finding in ranked)
    yield from findings(ranked, FINDINGS_SHOWN + asked, unlisted=result.get("unlisted", 0))
    yield from _warnings(result["warnings"])
    if result["printed"]:
        yield "", wording.printed(result["printed"])
    yield from _diagnosis(result["diagnosis"], "", advise=result["verdict"] == "different")
    for culprit in result.get("culprits", [])[:FINDINGS_SHOWN]:
        yield "culprit", wording.culprit(culprit)
    if summary := result.get("summary"):
        yield "", summary
    name = f"{result['name']}: " if "name" in result else ""
    yield result["verdict"], name + wording.tally(result)


def findings(
    found: Sequence[Json], most: int, indent: str = "", unlisted: int = 0
) -> Iterator[Row]:
    for finding in found[:most]:
        yield finding["verdict"], f"{indent}{finding['path']}: {finding['message']}"
        if finding.get("worst"):
            yield "", f"{indent}  worst {wording.values(finding['worst'][0])}"
        if figures := wording.figures(finding):
            yield "", f"{indent}  {figures}"
    if (more := len(found) + unlisted - most) > 0:
        yield "", f"{indent}... and {more:,} more; the JSON result lists them all"


def _diagnosis(found: Json | None, indent: str, *, advise: bool) -> Iterator[Row]:
    if not found or found["kind"] == "identical":
        return
    yield "", f"{indent}{found['kind']}: {found['evidence']}"
    if advise and found["advice"]:
        yield "", f"{indent}{found['advice']}"
        yield from (("", f"{indent}  {line}") for line in wording.rules(found.get("rules", [])))


def _warnings(warnings: Sequence[str]) -> Iterator[Row]:
    yield from (("warning", warning) for warning in warnings[:WARNINGS_SHOWN])
    if len(warnings) > WARNINGS_SHOWN:
        yield "", f"... and {wording.counted(len(warnings) - WARNINGS_SHOWN, 'more warning')}"


def _audit(result: Json) -> Iterator[Row]:
    reused = sum(run["reused"] for run in result["runs"])
    parts = [
        wording.counted(len(result["comparisons"]), "comparison"),
        wording.counted(len(result["runs"]), "run") + f" ({reused} reused)" * bool(reused),
        wording.gate(result),
    ]
    yield result["verdict"], f"{result['name']}: {', '.join(filter(None, parts))}"
    told: set[str] = set()
    for comparison in result["comparisons"]:
        if comparison["verdict"] == "identical":
            continue
        yield comparison["verdict"], f"  {wording.title(comparison)}"
        if first := comparison["first_failure"]:
            yield "", f"    first failure {wording.moment(first)}"
        elif first := comparison["first_bit_difference"]:
            yield "", f"    first bit difference {wording.moment(first)}"
        if comparison["first_bit_difference"]:
            failed = bool(comparison["first_failure"])
            yield from _diagnosis(comparison["diagnosis"], "    ", advise=failed)
        errors = [f for f in wording.every_finding(comparison) if f["verdict"] == "error"]
        fresh = [error for error in errors if error["message"] not in told]
        told.update(error["message"] for error in errors)
        for error in fresh[:3]:
            place = "" if error["path"] == "." else f"{error['path']}: "
            yield "", f"    {place}{error['message']}"
    yield from _warnings(result["warnings"])
    for agreement in result["agreements"]:
        yield "", f"  {wording.agreement(agreement)}"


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
