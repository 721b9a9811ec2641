"""Turns a run's record into what users read of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from reprokit.audit.model import Case, Run
from reprokit.audit.records import RunRecord
from reprokit.audit.tracking import dependencies
from reprokit.launch import proof
from reprokit.report.results import (
    AskedLayout,
    CheckedFiles,
    Proof,
    ProofCheck,
    ProofStatus,
    RunResult,
)

_ANEW = "--forceall runs it again"


def of_run(
    run: Run,
    case: Case,
    record: RunRecord,
    thread_checks: Sequence[proof.Check],
    software: Mapping[str, str],
    invocation: str,
) -> RunResult:
    """Describe a run. It was reused unless it was made for this `invocation` of the workflow."""
    recipe = run.recipe
    stamps = {path: x for snapshot in record.snapshots for path, x in snapshot.file_stamps.items()}
    programs = [path for snapshot in record.snapshots for path in snapshot.programs]
    reused = record.invocation not in (None, invocation)
    proven = _proof(record.checks, thread_checks)
    return RunResult(
        case=case.name,
        id=run.folder.name,
        folder=str(run.folder),
        settings=run.settings,
        is_control=run.is_control or None,
        asked=AskedLayout(recipe.ranks, recipe.threads, recipe.device),
        software=software,
        before=recipe.before,
        command=record.command or recipe.command,
        state=record.state,
        problem=record.problem,
        log=record.log,
        after=record.after,
        again=record.again,
        environment=record.environment,
        started=record.started,
        seconds=record.seconds,
        seen=record.seen,
        proof=proven,
        programs={path: stamps[path].sha256 for path in programs},
        reused=reused,
        checked=CheckedFiles(
            by_content=[path for path, stamp in stamps.items() if stamp.sha256],
            by_times=[path for path, stamp in stamps.items() if not stamp.sha256],
            installed=sum(len(snapshot.installed) for snapshot in record.snapshots),
            unseen=_unseen(record),
            written_outside=[path for snapshot in record.snapshots for path in snapshot.written],
        ),
        warnings=[*record.warnings, *_doubts(record, proven, reused)],
    )


def _proof(checks: list[proof.Check] | None, thread_checks: Sequence[proof.Check]) -> Proof:
    """Return a run's checks. That of its threads is the worst that a pair of runs gives, if any."""
    if checks is None:
        return Proof(ProofStatus.UNCONFIRMED, [])
    if thread_checks:
        worst = max(thread_checks, key=lambda check: proof.STATUSES.index(check.status))
        checks = [worst if check.what == "threads" else check for check in checks]
    shown = [ProofCheck(x.what, x.asked, ProofStatus(x.status), x.seen) for x in checks]
    return Proof(ProofStatus(proof.overall(checks)), shown)


def _unseen(record: RunRecord) -> str | None:
    return next((snapshot.unseen for snapshot in record.snapshots if snapshot.unseen), None)


def _doubts(record: RunRecord, proven: Proof, reused: bool) -> Iterator[str]:
    """Yield warnings of what could not be confirmed or tracked."""
    for check in proven.checks:
        if check.status is ProofStatus.UNCONFIRMED and not record.problem:
            yield f"{check.what}={check.asked} is unconfirmed: {check.seen}"
    for folder in (folder for snapshot in record.snapshots for folder in snapshot.untracked):
        yield (
            f"{folder} holds too many files to be watched for changes; name the files that matter "
            "in the command, or in `inputs`"
        )
    if reused and _unseen(record):
        yield f"reused, though not all that it read is known, since {_unseen(record)}; {_ANEW}"
    elif reused and any(map(dependencies.is_from_another_node, record.snapshots)):
        yield f"reused, though the system files of its node cannot be checked; {_ANEW}"
