"""Runs that start from another's checkpoint: a restart to its end, or a replay of each round."""

from __future__ import annotations

import itertools
from dataclasses import replace

from reprokit.audit.execute import running
from reprokit.audit.execute.running import Setup, Start
from reprokit.audit.model import Resume, Run
from reprokit.audit.outputs import run_folder
from reprokit.audit.outputs.rounds import FINAL, Collection, Round, of_run
from reprokit.core.errors import UsageError
from reprokit.core.result import Json


def restart(setup: Setup, resume: Resume, source: Json) -> Json:
    found, rounds = _rounds(resume, source)
    if (at := Round.spelt(resume.at)) not in rounds[:-1]:
        raise UsageError(f"it cannot resume at {resume.at}; {_choices(found, rounds[:-1])}")
    return _resumed(setup, resume, found, source, at, rounds[-1])


def replay(setup: Setup, resume: Resume, source: Json) -> Json:
    """The record of the first round that failed, or else the last, with all under `replays`."""
    run = setup.run
    found, rounds = _rounds(resume, source)
    chosen = set(map(Round.spelt, resume.only)) or set(rounds[1:])
    if not chosen or not chosen.issubset(rounds[1:]):
        raise UsageError(f"it cannot replay those rounds; {_choices(found, rounds[1:])}")
    records: dict[str, Json] = {}
    for previous, round in itertools.pairwise(rounds):
        if round in chosen:
            spelling = found.spellings[round]
            one = replace(setup, run=part(run, spelling))
            made = _resumed(one, resume, found, source, previous, round)
            made = running.convert(one.run, made, setup.own)
            problem = made["problem"] and f"at round {spelling}, {made['problem']}"
            records[spelling] = made | {"problem": problem}
    shown = next((r for r in records.values() if r["problem"]), [*records.values()][-1])
    return shown | {
        "seconds": sum(record.get("seconds", 0) for record in records.values()),
        "replays": records,
    }


def part(run: Run, spelling: str) -> Run:
    """A replay's run of one round."""
    return replace(run, folder=run.folder / f"round.{spelling}")


def _rounds(resume: Resume, source: Json) -> tuple[Collection, list[Round]]:
    if source["problem"]:
        raise UsageError("the run that it would resume has failed")
    found = of_run(resume.source, source, {}, resume.checkpoints, ["stdout"])
    return found, sorted(found.rounds.keys() - {FINAL})


def _choices(found: Collection, rounds: list[Round]) -> str:
    spelt = [found.spellings[round] for round in rounds]
    if not spelt:
        return "the run must write two rounds or more that match `checkpoints`"
    return "choose among " + ", ".join(spelt if len(spelt) < 12 else [*spelt[:8], "...", spelt[-1]])


def _resumed(
    setup: Setup, resume: Resume, found: Collection, source: Json, at: Round, until: Round
) -> Json:
    """`{from}` lacks the other rounds' checkpoints, so that none of those can have been copied."""
    others = found.files_of(found.rounds.keys() - {at, FINAL}) - found.files_of({at})
    names = [name for name, stamp in source["files"].items() if stamp and name not in others]
    files = {name: resume.source.work / name for name in names}
    record = running.make(setup, Start(found.spellings[at], found.spellings[until], files))
    if not run_folder.untouched(resume.source, source):
        problem = "the files in {from} were changed; have the command copy them before it writes"
        return record | {"state": running.VOID, "problem": problem}
    return record | {"resumed_at": found.spellings[at]}
