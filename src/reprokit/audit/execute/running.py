"""Makes one run, and its `after`. Whatever goes wrong is recorded, never raised."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from reprokit import own_files
from reprokit.audit.execute import rerun_script, steps, work_files
from reprokit.audit.execute.setup import Setup
from reprokit.audit.execute.steps import StepOutcome, tail
from reprokit.audit.execute.verify import Verifier
from reprokit.audit.model import Run
from reprokit.audit.outputs import run_folder
from reprokit.audit.placeholders import fill
from reprokit.audit.records import DependencySnapshot, RunRecord
from reprokit.audit.tracking import command_files, reads
from reprokit.audit.tracking.dependencies import Dependencies
from reprokit.launch import environment, handshake, machine, proof, trace
from reprokit.report.results import RunState

_MOST_PROCESS_IDS = 10_000


@dataclass(frozen=True)
class Start:
    """Where a resumed run starts and ends. The rounds are as the earlier run's files name them."""

    round: str
    until: str
    files: Mapping[str, Path] = field(repr=False)
    """What `{from}` is to hold."""


def make(setup: Setup, start: Start | None = None) -> RunRecord:
    """Run `before` and the command in a fresh folder, which the caller has claimed."""
    run, recipe = setup.run, setup.run.recipe
    dependencies = setup.dependencies()
    snapshot, started = dependencies.before(), time.time()
    run_folder.renew(run)
    command, resuming = _resuming(run, start) if start else (recipe.command, {})
    variables = setup.variables | resuming
    record = RunRecord(
        state=RunState.NOT_COMPARABLE,
        problem=None,
        launcher=setup.launcher,
        activation=setup.activation,
        command=setup.filled(command),
        environment=environment.recorded(variables, recipe.env),
        started=started,
        again=rerun_script.write(setup, setup.filled(command), resuming),
    )
    lack = machine.missing_gpu(variables) if recipe.device == "gpu" else None
    if lack:
        fix = "run it where there is one, or take gpu out of `device`"
        return replace(record, problem=f"a GPU was asked for, but {lack}; {fix}")
    done = [steps.run_before_or_after(setup, "before", recipe.before)] if recipe.before else []
    if done and done[0].problem:
        return replace(record, problem=done[0].problem, log=tail(run.folder / "before.log"))

    given = run_folder.survey(run.work)
    main = steps.run_command(setup, command, variables)
    done.append(main)
    processes, verifier = main.observations.processes, Verifier.of(run, main.observations)
    failure = main.problem or verifier.failed_rank()
    checks = verifier.checks(start.round if start else None, finished=not failure)
    checks += verifier.software(snapshot.programs)
    if not (failure or run.confirm):
        checks += work_files.unread_input(processes)
    refuted = [check.seen for check in checks if check.status == proof.CONTRADICTED]
    refusal: str | None
    if refuted:
        refusal = f"not run as asked: {refuted[0]}"
    else:
        refusal = _changed_link(dependencies, snapshot)
    files = run_folder.survey(run.work)
    written, stray_links = run_folder.written(run.work, given, files)
    elsewhere = command_files.overwritten(command)
    return replace(
        record,
        state=_state(refusal, failure),
        problem=refusal or failure,
        log=tail(run.folder / "stdout", run.folder / "stderr"),
        ended=time.time(),
        seconds=round(main.seconds, 3),
        process_ids=sorted({one.pid for one in processes if one.pid})[:_MOST_PROCESS_IDS],
        seen=verifier.summary(),
        census=verifier.census(),
        checks=checks,
        warnings=[
            *(warning for step in done for warning in step.warnings),
            *(f"{path} is written outside its folder, and not compared" for path in elsewhere),
            *work_files.left_behind(run, processes),
        ],
        depends=_with_reads(setup, dependencies, snapshot, done, started),
        files=files,
        written=written,
        stray_links=stray_links,
        opened=work_files.first_opened(run, processes),
        copied=work_files.copied(run, processes),
    )


def run_after(run: Run, made: RunRecord, excluded_paths: Sequence[str]) -> RunRecord:
    """Run `after` on the files as the command left them. The caller has claimed the folder."""
    if made.state is RunState.NOT_COMPARABLE or not run.after:
        return made
    if not run_folder.is_untouched(run, made.files):
        problem = "its files were changed before `after` ran; run the audit again"
        lost = replace(made, state=RunState.NOT_COMPARABLE, problem=problem, files={}, written=[])
        return _earlier_after(run) or lost
    for name in sorted(run_folder.survey(run.work).keys() - made.files.keys(), reverse=True):
        run_folder.remove(run.work / name)
    run_folder.remove(run.folder / "after.log")
    setup = Setup.as_recorded(run, made, excluded_paths)
    dependencies = setup.dependencies_of_after()
    snapshot, started = dependencies.before(), time.time()
    step = steps.run_before_or_after(setup, "after", run.after)
    files = run_folder.survey(run.work)
    earlier = made.written + made.stray_links
    written, stray_links = run_folder.written(run.work, made.files, files, earlier)
    record = replace(
        made,
        after=setup.filled(run.after),
        ended=time.time(),
        after_depends=_with_reads(setup, dependencies, snapshot, [step], started),
        warnings=made.warnings + step.warnings,
        files=files,
        written=written,
        stray_links=stray_links,
    )
    if refusal := _changed_link(dependencies, snapshot):
        record = replace(record, state=RunState.NOT_COMPARABLE, problem=refusal)
    elif step.problem and made.state is RunState.FINISHED:
        log = tail(run.folder / "after.log")
        record = replace(record, state=RunState.CRASHED, problem=step.problem, log=log)
    own_files.write(run.folder / run_folder.SPARE, json.dumps([run.after, record.to_json()]))
    return record


def _earlier_after(run: Run) -> RunRecord | None:
    """Return the spare record of this very `after`, if the files are still as that left them."""
    with suppress(FileNotFoundError, ValueError):
        after, stored = json.loads((run.folder / run_folder.SPARE).read_bytes())
        record = RunRecord.from_json(stored)
        if after == run.after and run_folder.is_untouched(run, record.files):
            return record
    return None


def _resuming(run: Run, start: Start) -> tuple[str, dict[str, str]]:
    """Fill `{from}`. Return the command, and the variables that tell a `reprokit.job` the same."""
    earlier = str(run_folder.stage(run, start.files))
    names = {"from": earlier, "round": start.round, "until": start.until}
    variables = {
        handshake.FROM: earlier,
        handshake.ROUND: start.round,
        handshake.UNTIL: start.until,
    }
    return fill(run.recipe.command, names), variables


def _state(refusal: str | None, failure: str | None) -> RunState:
    if refusal:
        return RunState.NOT_COMPARABLE
    return RunState.CRASHED if failure else RunState.FINISHED


def _with_reads(
    setup: Setup,
    dependencies: Dependencies,
    snapshot: DependencySnapshot,
    done: Sequence[StepOutcome],
    started: float,
) -> DependencySnapshot:
    """Add what the steps were seen to read to the snapshot that was taken before them."""
    run, software = setup.run, setup.run.recipe.software
    own_folders = [str(run.folder), str(software.folder)] if software else [str(run.folder)]
    processes = [process for step in done for process in step.observations.processes]
    unseen = next(filter(None, (step.observations.unseen() for step in done)), None)
    if unseen:  # the libraries, at least, are known from the outside
        code = {path for step in done for path in step.observations.code()}
        loaded = command_files.libraries(snapshot.programs, code, setup.variables)
        uses = [trace.FileUse(started, "read", path) for path in loaded]
        processes.append(trace.Process("", started, files=uses))
    seen = reads.gather(processes, own_folders, setup.variables)
    return dependencies.after(snapshot, seen, unseen, started)


def _changed_link(dependencies: Dependencies, snapshot: DependencySnapshot) -> str | None:
    if changed := dependencies.changed_links(snapshot):
        fix = "restore it, and drop `link` if the job writes there"
        return f"the linked input {changed[0]} changed while it ran; {fix}"
    return None
