"""Decides which part of an unbroken run a restart is held against."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from reprokit.audit.compare import growing
from reprokit.audit.model import Run
from reprokit.audit.outputs.rounds import FINAL, Collection, Round
from reprokit.audit.records import RunRecord
from reprokit.core.result import Finding, Verdict

_NANOSECONDS = 1e9


@dataclass(frozen=True)
class Written:
    """What a run wrote, and its record of when."""

    run: Run
    record: RunRecord
    found: Collection

    def begun(self, path: Path) -> float:
        """Return when it opened a file to write it or, if that was not seen, last wrote it."""
        if not path.is_relative_to(self.run.work):
            return -math.inf  # standard output or error
        name = str(path.relative_to(self.run.work))
        return self.record.opened.get(name, self.finished(path))

    def was_opened(self, path: Path) -> bool:
        """Say whether the command itself was seen to write a file."""
        return str(path.relative_to(self.run.work)) in self.record.opened

    def finished(self, path: Path) -> float:
        """Return when it last wrote a file."""
        return path.stat().st_mtime_ns / _NANOSECONDS


def started_over(unbroken: Collection, restart: Collection, at: Round) -> str | None:
    """Say why the restart did not resume at that round, if its own rounds show it."""
    first = min(restart.rounds, default=FINAL)
    if first < at:
        cause = "it started over; check resume's `command`"
    elif first == at and at == min(unbroken.rounds, default=FINAL):
        cause = "it may have started over; resume at a later round than the first"
    else:
        return None
    return f"the run that should resume at {at.name} wrote round {first.name}, so {cause}"


def keep_later(unbroken: Written, restart: Written, at: Round, *, named: bool) -> list[Finding]:
    """Take all that lies before the restart out of both collections, and say what that was.

    The final outputs stay if the config `named` them.
    """
    rounds = sorted(unbroken.found.rounds.keys() - {FINAL})
    earlier, later = [r for r in rounds if r <= at], [r for r in rounds if r > at]
    findings = [_aside(".", f"the rounds up to {at.name}, where the restart begins")]
    if named and later:
        files = [unbroken.found.files[name] for name in unbroken.found.files_of(later[:1])]
        cut = growing.Cut([r.value for r in earlier], [r.value for r in later], was_open=False)
        findings += _trim_outputs(unbroken, restart, cut, files)
    elif not named:
        reason = "the final outputs, which a restart compares only if `outputs` names them"
        findings.append(_aside(".", reason))
    for found in (unbroken.found, restart.found):
        for round in [r for r in found.rounds if r <= at or (r == FINAL and not named)]:
            del found.rounds[round]
        if FINAL in found.rounds and not found.rounds[FINAL]:
            del found.rounds[FINAL]
    return findings


def _trim_outputs(
    unbroken: Written, restart: Written, cut: growing.Cut, next_round: list[Path]
) -> list[Finding]:
    """Cut what lies before the restart out of the final outputs, and say what was dropped.

    `next_round` has the unbroken run's files of the first round after the restart.
    """
    resumed = min(map(unbroken.begun, next_round))
    next_written = min(map(unbroken.finished, next_round))
    # Checkpoints that `after` made tell nothing of when the command reached their round.
    is_timed = not unbroken.run.after or any(map(unbroken.was_opened, next_round))
    references, candidates = unbroken.found.rounds[FINAL], restart.found.rounds[FINAL]
    findings = []
    for place, path in unbroken.found.outputs.items():
        name, restarted = "/".join(place), restart.found.outputs.get(place)
        is_stream = path in unbroken.found.streams.values()
        was_open = is_stream or (is_timed and unbroken.begun(path) < resumed)
        is_copy = bool(restarted) and name in restart.record.copied
        if (
            was_open
            and is_timed
            and unbroken.finished(path) < next_written
            and (is_copy or not restarted)
        ):
            del references[place]
            candidates.pop(place, None)
            findings.append(_aside(name, "it was finished before the restart"))
        elif is_copy:
            message = (
                "the restart copied it from {from} and never wrote it; check resume's `command`"
            )
            findings.append(Finding(name, Verdict.ERROR, "not_resumed", message))
        elif restarted:
            this_cut = growing.Cut(cut.earlier, cut.later, was_open)
            references[place], candidates[place] = growing.sides(path, restarted, this_cut)
    return findings


def _aside(place: str, message: str) -> Finding:
    return Finding(place, Verdict.IGNORED, "ignored", message)
