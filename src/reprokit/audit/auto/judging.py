"""Makes a comparison under the decisions. What they leave in doubt never lets it pass."""

from __future__ import annotations

import fnmatch
import shlex
from collections import defaultdict
from dataclasses import replace

from reprokit.audit.auto.rules import with_decisions
from reprokit.audit.compare import comparing
from reprokit.audit.model import Checkpoint, Comparison
from reprokit.audit.outputs.rounds import EVERYTHING
from reprokit.audit.records import InspectionRecord, RunRecords
from reprokit.core.finding import Finding, Verdict
from reprokit.formats.io import raw
from reprokit.report import wording
from reprokit.report.results import ComparisonOutcome, Decision, DecisionKind

_NO_VALUE = (
    "nothing is left to compare but words, once dates, timings and their like are set aside; have "
    "the program write its results"
)


def compare(
    comparison: Comparison, records: RunRecords, found: InspectionRecord
) -> ComparisonOutcome:
    """Compare two runs. If that fails only where there is doubt, the verdict is `error`."""
    assert comparison.auto
    decisions = [one for one in found.decisions if not one.kind.is_for_the_user]
    outcome, problems = _under(comparison, records, decisions), []
    if found.leaves_no_value:
        problems.append(Finding(".", Verdict.ERROR, "nothing_compared", _NO_VALUE))
    if doubts := _at_failures(outcome, found, DecisionKind.DOUBT):
        decisions += doubts
        outcome = replace(_under(comparison, records, decisions), in_doubt=_places(doubts))
        problems += _not_judged(doubts, shlex.quote(str(comparison.auto.suggested)))
    if leftovers := _at_failures(outcome, found, DecisionKind.LEFTOVER):
        without = _under(comparison, records, [*decisions, *leftovers])
        in_vain = _at_failures(without, found, DecisionKind.LEFTOVER)
        outcome = replace(outcome, leftovers=_places([x for x in leftovers if x not in in_vain]))
    if outcome.verdict is Verdict.DIFFERENT or not problems:
        return outcome
    return replace(
        outcome,
        verdict=Verdict.ERROR,
        errors=outcome.errors + len(problems),
        findings=[*outcome.findings, *problems],
    )


def _under(
    comparison: Comparison, records: RunRecords, decisions: list[Decision]
) -> ComparisonOutcome:
    """Compare two runs under the rules and rounds that follow from these decisions."""
    comparison = replace(comparison, rules=with_decisions(comparison.rules, decisions))
    patterns = [str(one.value) for one in decisions if one.kind is DecisionKind.ROUNDS]
    if patterns:
        checkpoints = tuple(map(Checkpoint, patterns))
        comparison = replace(comparison, checkpoints=checkpoints, outputs=EVERYTHING)
    outcome = comparing.compare(comparison, records)
    # A decision is made for all the runs, so it may well meet nothing in these two.
    own = tuple(f"{glob!r} in a rule met" for one in decisions for glob in one.match)
    warnings = (x for x in outcome.warnings if not x.startswith(own))
    # A file of unknown format needs no tolerance if it is equal, and gets its own error if not.
    return replace(outcome, warnings=[x for x in warnings if raw.UNKNOWN_FORMAT not in x])


def _at_failures(
    outcome: ComparisonOutcome, found: InspectionRecord, kind: DecisionKind
) -> list[Decision]:
    """Return the decisions of one kind about the places at which a comparison fails."""
    failed = {finding.path for finding in outcome.every_finding if finding.verdict.failed}
    return [
        x for x in found.decisions if x.kind is kind and any(_lies_at(path, x) for path in failed)
    ]


def _places(decisions: list[Decision]) -> list[str]:
    return sorted({decision.match[0] for decision in decisions})


def _lies_at(path: str, decision: Decision) -> bool:
    globs = (glob + ending for glob in decision.match for ending in ("", "[/@]*"))
    return any(fnmatch.fnmatchcase(f"/{path}", glob) for glob in globs)


def _not_judged(doubts: list[Decision], suggested: str) -> list[Finding]:
    """Return an error for each place that is in doubt."""
    by_place: dict[str, list[Decision]] = defaultdict(list)
    for doubt in doubts:
        by_place[doubt.match[0].removeprefix("/")].append(doubt)
    findings = []
    for place, (first, *others) in by_place.items():
        what = first.reason + (f', as in "{first.example}"' if first.example else "")
        if others:
            what += f", and {wording.counted(len(others), 'other kind')} of line"
        step = (
            f"if that does not matter, go on with `reprokit audit {suggested}`, which leaves it out"
        )
        findings.append(Finding(place, Verdict.ERROR, "not_judged", f"{what}; {step}"))
    return findings
