"""Makes runs that start from another's checkpoint: a restart, or a replay of each round."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reprokit.audit.execute import running
from reprokit.audit.execute.running import Start
from reprokit.audit.execute.setup import Setup
from reprokit.audit.model import Resume
from reprokit.audit.outputs import run_folder
from reprokit.audit.outputs.rounds import FINAL, Collection, Round, of_run
from reprokit.audit.records import RunRecord
from reprokit.core.errors import UsageError
from reprokit.report.results import RunState


def restart(setup: Setup, resume: Resume, source: RunRecord) -> RunRecord:
    """Resume at one round and run to the last, in a folder that the caller has claimed."""
    found, rounds = _rounds(resume, source)
    at = Round.parse(resume.at)
    if at not in rounds[:-1]:
        raise UsageError(f"it cannot resume at {resume.at}; {_choices(found, rounds[:-1])}")
    return _resumed(setup, resume, found, source, at, rounds[-1])


def replay(setup: Setup, resume: Resume, source: RunRecord) -> RunRecord:
    """Run each round from the checkpoint before it.

    Returns the record of the first round that failed, or else of the last, with all as `replays`.
    """
    found, rounds = _rounds(resume, source)
    chosen = set(map(Round.parse, resume.only)) or set(rounds[1:])
    if not chosen or not chosen.issubset(rounds[1:]):
        raise UsageError(f"it cannot replay those rounds; {_choices(found, rounds[1:])}")
    records: dict[str, RunRecord] = {}
    for previous, round in itertools.pairwise(rounds):
        if round in chosen:
            label = found.labels[round]
            run = setup.run.of_round(label)
            with run_folder.claimed(run):
                made = _resumed(replace(setup, run=run), resume, found, source, previous, round)
                made = running.run_after(run, made, setup.excluded_paths)
            problem = made.problem and f"at round {label}, {made.problem}"
            records[label] = replace(made, problem=problem)
    failed = [record for record in records.values() if record.problem]
    shown = failed[0] if failed else list(records.values())[-1]
    seconds = sum(record.seconds or 0 for record in records.values())
    return replace(shown, seconds=seconds, replays=records)


def _rounds(resume: Resume, source: RunRecord) -> tuple[Collection, list[Round]]:
    if source.problem:
        raise UsageError("the run that it would resume has failed")
    found = of_run(resume.source, source, {}, resume.checkpoints, ["stdout"])
    return found, sorted(found.rounds.keys() - {FINAL})


def _choices(found: Collection, rounds: list[Round]) -> str:
    labels = [found.labels[round] for round in rounds]
    if not labels:
        return "the run must write two rounds or more that match `checkpoints`"
    shown = labels if len(labels) < 12 else [*labels[:8], "...", labels[-1]]
    return f"choose among {', '.join(shown)}"


def _resumed(
    setup: Setup, resume: Resume, found: Collection, source: RunRecord, at: Round, until: Round
) -> RunRecord:
    """Run from one round to another. `{from}` lacks the other rounds, so none can be copied."""
    others = found.files_of(found.rounds.keys() - {at, FINAL}) - found.files_of({at})
    names = [name for name, stamp in source.files.items() if stamp and name not in others]
    files = {name: resume.source.work / name for name in names}
    record = running.make(setup, Start(found.labels[at], found.labels[until], files))
    if not run_folder.is_untouched(resume.source, source.files):
        problem = (
            "the files in {from} were changed, but they belong to the earlier run; have resume's "
            "`command` copy them before it writes"
        )
        return replace(record, state=RunState.NOT_COMPARABLE, problem=problem)
    return replace(record, resumed_at=found.labels[at])
