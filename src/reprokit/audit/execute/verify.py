"""Checks what was seen of a run against what was asked of it."""

from __future__ import annotations

import json
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reprokit.audit.model import Comparison, Run
from reprokit.audit.records import RunRecords
from reprokit.audit.tracking.file_stamps import walk
from reprokit.launch import failures, handshake, proof, threads
from reprokit.launch.bash_syntax import Script
from reprokit.launch.observations import Observations
from reprokit.launch.proof import CONFIRMED, CONTRADICTED, UNCONFIRMED, Check
from reprokit.launch.watch import Seen
from reprokit.report.results import SeenLayout


@dataclass(frozen=True)
class Verifier:
    """Makes the checks of one run."""

    run: Run
    observations: Observations
    job: handshake.JobReport | None
    """What a `reprokit.job` last said of itself."""

    @classmethod
    def of(cls, run: Run, observations: Observations) -> Verifier:
        """Make a run's verifier, with the last report of its `reprokit.job` if it has one."""
        reports = run.folder / "ranks" / "job"
        lines = reports.read_text().split("\n")[:-1] if reports.exists() else []
        job = handshake.JobReport(**json.loads(lines[-1])) if lines else None
        return cls(run, observations, job)

    def failed_rank(self) -> str | None:
        """Say how a rank failed, if one did. A launcher does not always pass that on."""
        for one in self.observations.recorded:
            name = os.path.basename(one.program)
            if one.status and not Script(self.run.recipe.command).excuses(name):
                return f"{one.program} {failures.how_it_ended(one.status)}"
        return None

    def checks(self, resumed_at: str | None, *, finished: bool) -> list[Check]:
        """Check the ranks, `confirm`, the threads, the device and the restart."""
        run, recipe = self.run, self.run.recipe
        logged = bool(run.confirm) and self._log_matches()
        checks = [self._ranks(finished=finished, logged=logged)]
        if run.confirm and logged:
            checks.append(Check("confirm", run.confirm, CONFIRMED, "in the log"))
        elif run.confirm and finished:
            seen = f"its standard output and error do not match confirm: {run.confirm!r}"
            checks.append(Check("confirm", run.confirm, CONTRADICTED, seen))
        checks += self._threads()
        in_sight = finished and self.observations.has_every_rank
        if device := proof.device(recipe.device, self.observations.all, in_sight=in_sight):
            checks.append(device)
        if resumed_at and finished and "{from}" not in recipe.command:
            checks.append(self._resumed(resumed_at))
        return checks

    def software(self, named: Sequence[str]) -> Iterator[Check]:
        """Check that what was built was used. `named` are the programs that the command names."""
        recipe = self.run.recipe
        software = recipe.software
        if not software or not software.built:
            return
        asked = software.folder.name
        homes = str(software.folder.absolute()), str(software.folder.resolve())
        evidence = (*named, *self.observations.code(), recipe.command, *recipe.env.values())
        if any(home in text for text in evidence for home in homes):
            yield Check("software", asked, CONFIRMED, "the run names or loads a part of it")
            return
        others = {os.path.basename(path): path for path in named}
        for path in walk(str(software.prefix), hidden=False):
            other = others.get(os.path.basename(path))
            if other and os.access(path, os.X_OK):
                meant = os.path.relpath(path, software.prefix)
                seen = f'it ran {other}, not the one that was built; say "{{prefix}}/{meant}"'
                yield Check("software", asked, CONTRADICTED, seen)
                return
        seen = (
            "the command neither names nor was seen to load any part of what was built; name the "
            "program with {prefix}"
        )
        yield Check("software", asked, UNCONFIRMED, seen)

    def census(self) -> threads.Census | None:
        """Return what `thread_axis` needs of the run, or None if that cannot judge it."""
        if self.observations.unseen() or (self.job and self.job.threaded):
            return None
        return threads.census([self._without_driver(one) for one in self.observations.all])

    def _without_driver(self, seen: Seen) -> Seen:
        driver = self.run.driver
        return replace(seen, trace=[x for x in seen.trace if driver not in x.arguments[:4]])

    def _ranks(self, *, finished: bool, logged: bool) -> Check:
        asked = self.run.recipe.ranks
        several_programs, launched = " : " in self.run.recipe.command, self.run.recipe.launched
        question = proof.RankQuestion(asked, finished, logged, several_programs, launched)
        seen = question.check(self.observations.recorded, self.observations.watched)
        if not self.job or seen.status == CONTRADICTED:
            return seen
        status = CONFIRMED if self.job.size == asked else CONTRADICTED
        return Check("ranks", str(asked), status, f"the job reports a world of {self.job.size}")

    def _threads(self) -> Iterator[Check]:
        asked, unseen = self.run.recipe.threads, self.observations.unseen()
        count = self.run.recipe.env.get("OMP_NUM_THREADS", str(asked))
        if self.job and self.job.threads != asked:
            seen = (
                f"the job reports {self.job.threads} threads; do not pass `threads` to "
                "reprokit.job.Job"
            )
            yield Check("threads", str(asked), CONTRADICTED, seen)
        elif count != str(asked):
            yield Check("threads", str(asked), UNCONFIRMED, f"`env` sets OMP_NUM_THREADS={count}")
        elif asked > 1 and self.job and self.job.threaded:
            yield Check("threads", str(asked), CONFIRMED, "the job reports them")
        elif asked > 1 and unseen:
            yield Check("threads", str(asked), UNCONFIRMED, f"they could not be counted: {unseen}")
        elif asked > 1:
            yield threads.of_one_run(asked, threads.census(self.observations.all))

    def _resumed(self, round: str) -> Check:
        if self.job and str(self.job.resumed) == round:
            return Check("restart", round, CONFIRMED, "the job reports it")
        seen = "no reprokit.job reported that it resumed; give `resume` a `command`"
        return Check("restart", round, CONTRADICTED, seen)

    def _log_matches(self) -> bool:
        pattern = re.compile(str(self.run.confirm).encode(), re.MULTILINE)
        for path in (self.run.folder / "stdout", self.run.folder / "stderr"):
            if path.stat().st_size:
                with path.open("rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as log:
                    if pattern.search(log):
                        return True
        return False

    def summary(self) -> SeenLayout:
        """Return the hosts, processes and libraries that the run was seen to have."""
        seen = self.observations.recorded or self.observations.watched or [Seen()]
        library = proof.library(seen)
        launched = max((one.size or 0) for one in seen) or None
        return SeenLayout(
            hosts=sorted({one.host for one in seen}),
            cpus=sorted({one.cpu for one in seen}),
            processes=sum(one.processes for one in seen),
            world_size=self.job.size if self.job else launched,
            mpi=f"{library[0]} ({library[1]})" if library else None,
            threads=threads.census(self.observations.all).at_work,
            gpu=proof.opened_gpu(self.observations.all),
            peak_memory=sum({one.rank: one.memory for one in seen}.values()),
        )


class ThreadCheck(NamedTuple):
    """The run of a pair that was given more threads, and whether it heeded them."""

    run: Run
    check: Check


def thread_axis(
    comparison: Comparison, records: RunRecords, *, bits_differ: bool
) -> ThreadCheck | None:
    """Judge whether the program heeded `threads`, from the two runs of a comparison.

    Returns None if these two cannot tell.
    """
    runs = comparison.reference.run, comparison.candidate.run
    low, high = sorted(runs, key=lambda run: run.recipe.threads)
    of_low, of_high = records[low.record], records[high.record]
    fewer, more = low.recipe.threads, high.recipe.threads
    same_ranks = low.recipe.ranks == high.recipe.ranks
    if fewer == more or low.resume or high.resume or of_low.problem or of_high.problem:
        return None
    ensemble = comparison.ensemble
    is_logged = ensemble.confirms_setting if ensemble else low.confirm != high.confirm
    if same_ranks and is_logged:
        return ThreadCheck(high, Check("threads", str(more), CONFIRMED, "the log says so"))
    # Without a launcher, the ranks may be threads themselves.
    if not (of_low.census and of_high.census and (same_ranks or high.recipe.launched)):
        return None
    check = threads.of_two_runs(fewer, of_low.census, more, of_high.census, bits_differ=bits_differ)
    return ThreadCheck(high, check)
