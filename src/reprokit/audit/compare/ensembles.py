"""Reduces each run of an ensemble to its statistics, and compares a setting's with the members'."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from reprokit.audit.compare.summary import summarise
from reprokit.audit.execute import verify
from reprokit.audit.model import Comparison, Reduction
from reprokit.audit.outputs.rounds import FINAL, of_run
from reprokit.audit.records import ReductionRecord, RunRecord, RunRecords
from reprokit.core.ensemble import judging
from reprokit.core.ensemble.reducing import Reducer
from reprokit.core.result import Finding, Result
from reprokit.launch import proof
from reprokit.report import wording
from reprokit.report.results import ComparisonOutcome


def reduce(planned: Reduction, record: RunRecord) -> ReductionRecord:
    """Return the statistics of one run, or why it has none."""
    if record.problem:
        return ReductionRecord(problem=record.problem, errors=1)
    run, names = planned.side.run, planned.side.names
    found = of_run(run, record, names, planned.checkpoints, planned.outputs)
    if found.problems:
        return ReductionRecord(problem=found.problems[0], errors=1)
    reducer = Reducer(planned.rules)
    for round in sorted(found.rounds):
        reducer.add(found.tree(round), str(round.name), found.labels.get(round))
    notes = reducer.notes()
    return ReductionRecord(
        variables=reducer.summaries(),
        findings=[finding.to_json() for finding in notes.findings],
        warnings=notes.warnings,
        left_out=[*found.left_out(), *record.stray_links],
        unread_streams=found.unread_streams([run.folder]),
        errors=notes.errors,
    )


def compare(
    planned: Comparison, records: RunRecords, reduced: Mapping[Path, ReductionRecord]
) -> ComparisonOutcome:
    """Test the candidates against the members. One run that failed makes it an error."""
    assert planned.ensemble
    ensemble, overall = planned.ensemble, Result([], [])
    for one in ensemble.reductions:
        if problem := reduced[one.record].problem:
            title = wording.settings(one.side.run.settings)
            overall += Result.error("run_failed", f"the run {title}: {problem}")
    if overall.errors:
        return summarise(overall, {}, {})
    judged = verify.thread_axis(planned, records, bits_differ=False)
    if judged and judged.check.status == proof.CONTRADICTED:
        overall += Result.error("run_failed", f"not run as asked: {judged.check.seen}")
    every = [reduced[one.record] for one in ensemble.reductions]
    notes = {repr(finding): finding for one in every for finding in one.findings}
    overall += Result(
        list(map(Finding.from_json, notes.values())), [x for one in every for x in one.warnings]
    )
    runs, count = [one.variables for one in every], len(ensemble.members)
    result, figures = judging.judge(runs[:count], runs[count:], ensemble.alpha)
    return replace(
        summarise(overall, {FINAL: result}, {}),
        not_compared=sorted({name for one in every for name in one.left_out}),
        streams_not_compared=sorted({name for one in every for name in one.unread_streams}),
        ensemble=figures,
    )
