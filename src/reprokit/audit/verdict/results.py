"""Puts the records of runs and comparisons together as the result that users read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

from reprokit import __version__
from reprokit.audit.execute import verify
from reprokit.audit.model import Agreement, Audit, Case, Comparison, Diff, DiffSuite, Pipeline, Run
from reprokit.audit.outputs import golden
from reprokit.audit.records import AgreementRecord, BuildRecord, InspectionRecord, RunRecords
from reprokit.audit.verdict import gate, run_results
from reprokit.audit.verdict.diagnosis import explain
from reprokit.core.diff_result import DiffCase, DiffResult, Gate, Printed
from reprokit.core.errors import ReadError
from reprokit.core.result import Result, Verdict, worst
from reprokit.report import wording
from reprokit.report.results import (
    MEMBER,
    AgreementResult,
    AuditResult,
    AxisValues,
    CaseSummary,
    ComparisonOutcome,
    ComparisonResult,
    ComparisonSides,
    Decision,
    DecisionKind,
    GroupedValue,
    RunResult,
    RunState,
)

ONLY_STDOUT = "the runs wrote no file into their folders, so only standard output was compared"


@dataclass(frozen=True)
class AuditRecords:
    """All that an audit's jobs have stored, by their outputs."""

    builds: Mapping[Path, BuildRecord]
    runs: RunRecords
    comparisons: Mapping[Path, ComparisonOutcome]
    agreements: Mapping[Path, AgreementRecord]
    inspections: Mapping[Path, InspectionRecord]
    invocation: str

    def installed_for(self, run: Run) -> Mapping[str, str]:
        software = run.recipe.software
        return self.builds[software.record].installed if software else {}


def of_case(audit: Audit, case: Case, records: AuditRecords) -> AuditResult:
    """Return the result of one case, which is the audit's own if it has no `cases`."""
    runs = [_run(run, case, records) for run in case.runs]
    found = [_comparison(planned, case, records) for planned in case.comparisons]
    comparisons, expected = [], defaultdict(list)
    for planned, comparison in zip(case.comparisons, found, strict=True):
        ranks = max(side.run.recipe.ranks for side in (planned.reference, planned.candidate))
        diagnosis = explain(comparison, ranks, found, has_auto=bool(case.auto))
        comparisons.append(replace(comparison, diagnosis=diagnosis))
        if planned.expected_by:
            expected[planned.expected_by].append(comparison)
    warnings = [
        *audit.warnings,
        *(f"{wording.run_title(run)}: {warning}" for run in runs for warning in run.warnings),
        *(warning for comparison in comparisons for warning in comparison.warnings),
    ]
    if _wrote_no_file(case, records.runs):
        warnings.append(ONLY_STDOUT)
    agreements = [_agreement(x, case, records.agreements[x.record]) for x in case.agreements]
    judged = gate.judge([comparison for comparison in found if not comparison.expect], expected)
    result = _result(audit.name, comparisons, runs, agreements, warnings, judged)
    if case.auto:
        decisions = _needed(records.inspections[case.auto.record].decisions, comparisons)
        result = replace(result, decisions=decisions, suggested=str(case.auto.suggested))
    return replace(result, case=case.name, folder=case.folder.name, baseline=case.baseline)


def of_cases(name: str, cases: Sequence[AuditResult]) -> AuditResult:
    """Return the result of an audit with `cases`."""
    whole = _result(
        name,
        [comparison for case in cases for comparison in case.comparisons],
        [run for case in cases for run in case.runs],
        [agreement for case in cases for agreement in case.agreements],
        [warning for case in cases for warning in case.warnings],
        gate.combined(
            Gate(case.gate.exit, case.gate.note and f"{case.case}: {case.gate.note}")
            for case in cases
        ),
    )
    if cases[0].suggested:
        every = {repr(one): one for case in cases for one in case.decisions or ()}
        whole = replace(whole, decisions=list(every.values()), suggested=cases[0].suggested)
    return replace(whole, cases=list(map(_summary, cases)))


def of_diff(diff: Diff | Pipeline, found: DiffResult) -> DiffResult:
    """Return the result of one of the config's `diffs`, `checks` or `pipelines`, with its gate."""
    is_expected = diff.expect == "different"
    return replace(
        found,
        name=diff.name,
        folder=diff.name,
        expect="different" if is_expected else None,
        headline=wording.first_fault(found),
        gate=gate.judge([], {"it": [found]}) if is_expected else gate.judge([found], {}),
    )


def of_suite(suite: DiffSuite, cases: Sequence[DiffResult]) -> DiffResult:
    """Return the result of a diff with `cases`, in which each place starts with its case."""
    named = [(str(diff.case), found) for diff, found in zip(suite.cases, cases, strict=True)]
    findings = [
        replace(finding, path=case if finding.path == "." else f"{case}/{finding.path}")
        for case, found in named
        for finding in found.findings
    ]
    warnings = [f"{case}: {warning}" for case, found in named for warning in found.warnings]
    printed = reduce(Printed.join, (found.printed for found in cases))
    whole = Result(findings, warnings, sum(x.compared for x in cases), printed=printed).diagnosed()
    gates = [(case, found.gate or Gate(found.exit_status)) for case, found in named]
    return replace(
        whole,
        name=suite.name,
        folder=suite.name,
        expect="different" if any(found.expect for found in cases) else None,
        headline=wording.first_fault(whole),
        gate=gate.combined(Gate(x.exit, x.note and f"{case}: {x.note}") for case, x in gates),
        cases=[
            DiffCase(case, found.verdict, own, found.headline or "")
            for (case, own), found in zip(gates, cases, strict=True)
        ],
    )


def withdrawn(result: AuditResult, problem: str) -> AuditResult:
    """Turn a pass into an error, once it is known that the comparisons missed the runs' results."""
    error = Result.error("not_compared", problem).findings
    failed = [
        replace(part, verdict=Verdict.ERROR, errors=1, findings=error + part.findings)
        for part in result.comparisons
    ]
    comparisons = [replace(part, diagnosis=explain(part, 1, failed)) for part in failed]
    new = _result(
        result.name, comparisons, result.runs, result.agreements, result.warnings, Gate(2)
    )
    return replace(new, baseline=result.baseline)


def _result(
    name: str,
    comparisons: list[ComparisonResult],
    runs: list[RunResult],
    agreements: list[AgreementResult],
    warnings: list[str],
    judged: Gate,
) -> AuditResult:
    return AuditResult(
        reprokit=__version__,
        name=name,
        folder=name,
        verdict=worst(comparison.verdict for comparison in comparisons),
        errors=sum(comparison.errors for comparison in comparisons),
        gate=judged,
        headline=_first_fault(comparisons) or wording.unconfirmed(runs),
        warnings=list(dict.fromkeys(warnings)),
        comparisons=comparisons,
        agreements=agreements,
        runs=runs,
    )


def _needed(decisions: list[Decision], comparisons: list[ComparisonResult]) -> list[Decision]:
    """Drop what is for the user to decide where leaving it out would help no comparison."""
    places = {
        DecisionKind.DOUBT: {place for one in comparisons for place in one.in_doubt or ()},
        DecisionKind.LEFTOVER: {place for one in comparisons for place in one.leftovers or ()},
    }
    return [x for x in decisions if x.kind not in places or x.match[0] in places[x.kind]]


def _summary(case: AuditResult) -> CaseSummary:
    return CaseSummary(
        case=case.case or "",
        folder=case.folder,
        verdict=case.verdict,
        gate=case.gate,
        headline=case.headline,
        baseline=case.baseline or {},
    )


def _run(run: Run, case: Case, records: AuditRecords) -> RunResult:
    thread_checks = []
    for planned in case.comparisons:
        outcome = records.comparisons[planned.record]
        differ = outcome.first_bit_difference is not None and not planned.ensemble
        judged = verify.thread_axis(planned, records.runs, bits_differ=differ)
        # That holds for its repeats too, and for the other runs of its ensemble.
        if judged and (
            judged.run.recipe == run.recipe
            or (planned.ensemble and _setting(judged.run, planned) == _setting(run, planned))
        ):
            thread_checks.append(judged.check)
    record, software = records.runs[run.record], records.installed_for(run)
    return run_results.of_run(run, case, record, thread_checks, software, records.invocation)


def _comparison(planned: Comparison, case: Case, records: AuditRecords) -> ComparisonResult:
    reference, candidate = planned.reference.run, planned.candidate.run
    outcome, before = records.comparisons[planned.record], records.installed_for(reference)
    if planned.golden:
        with suppress(ReadError):  # the comparison has said so
            manifest = golden.read_manifest(Path(planned.golden))
            before = manifest.software if manifest else before
    after = records.installed_for(candidate)
    changed = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    sides = ComparisonSides(
        case=case.name,
        varies={"golden": True} if planned.golden else _setting(candidate, planned),
        against=_setting(reference, planned),
        expect="different" if planned.expected_by else None,
        reference=planned.golden or reference.folder.name,
        candidate=candidate.folder.name,
        again=_failing_round(planned.candidate.replay, outcome, records.runs),
        software={name: (before.get(name), after.get(name)) for name in changed},
    )
    return ComparisonResult.of(sides, outcome)


def _setting(run: Run, planned: Comparison) -> AxisValues:
    """Return a side's settings. That of an ensemble stands for all its runs."""
    return {x: y for x, y in run.settings.items() if not (planned.ensemble and x == MEMBER)}


def _failing_round(replay: Run | None, outcome: ComparisonOutcome, runs: RunRecords) -> str | None:
    """Return the command that makes the first replayed round that failed again."""
    replays = runs[replay.record].replays if replay else {}
    for part in outcome.rounds:
        if part.verdict is Verdict.DIFFERENT and part.spelling in replays:
            return replays[part.spelling].again
    return None


def _agreement(planned: Agreement, case: Case, record: AgreementRecord) -> AgreementResult:
    axis = planned.axis
    values = [
        GroupedValue(
            value=run.settings.get(axis, case.baseline[axis]), group=group, folder=str(run.folder)
        )
        for run, group in zip(planned.members, record.groups, strict=True)
    ]
    return AgreementResult(case=case.name, axis=axis, values=values)


def _wrote_no_file(case: Case, records: RunRecords) -> bool:
    """Say whether only standard output was compared, though the config did not ask for that."""
    made = [records[run.record] for run in case.runs if not (run.replays or run.is_control)]
    names_nothing = any(not (part.checkpoints or part.outputs) for part in case.comparisons)
    return names_nothing and all(x.state is RunState.FINISHED and not x.written for x in made)


def _first_fault(comparisons: Sequence[ComparisonResult]) -> str:
    """Say where the most urgent comparison first failed, or else give the first error."""
    first = wording.by_urgency(comparisons)[0]
    if first.fault:
        return f"{wording.title(first)}, {wording.moment(first.fault)}{wording.since(first)}"
    findings = (finding for comparison in comparisons for finding in comparison.every_finding)
    return next((wording.located(f) for f in findings if f.verdict is Verdict.ERROR), "")
