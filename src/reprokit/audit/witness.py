"""All that was seen of a run, held against what was asked of it."""

from __future__ import annotations

import json
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from reprokit.audit.fingerprints import walk
from reprokit.audit.plan import Run
from reprokit.core.result import Json
from reprokit.launch import process, proof, rank
from reprokit.launch.proof import CONFIRMED, CONTRADICTED, UNCONFIRMED, Check
from reprokit.launch.watch import Seen


@dataclass(frozen=True)
class Sightings:
    run: Run
    recorded: Sequence[Seen]
    """By the ranks themselves."""
    watched: Sequence[Seen]
    """From above."""
    job: Json | None
    """What a `reprokit.job` last said of itself."""

    @classmethod
    def of(cls, run: Run, watched: Sequence[Seen]) -> Sightings:
        said = run.folder / "ranks" / "job"
        lines = said.read_text().split("\n")[:-1] if said.exists() else []
        job = json.loads(lines[-1]) if lines else None
        return cls(run, rank.records(said.parent), watched, job)

    def code(self) -> set[str]:
        return {path for one in (*self.recorded, *self.watched) for path in one.code}

    def failed_rank(self) -> str | None:
        """The shell does not always pass on what became of the ranks."""
        for one in self.recorded:
            if one.status:
                return f"{one.program} {process.how_it_ended(one.status)}"
        return None

    def checks(self, resumed_at: str | None, *, finished: bool) -> list[Check]:
        run, recipe = self.run, self.run.recipe
        logged = bool(run.confirm) and self._log_matches()
        checks = [self._ranks(finished=finished, logged=logged)]
        if run.confirm and logged:
            checks.append(Check("confirm", run.confirm, CONFIRMED, "in the log"))
        elif run.confirm and finished:
            seen = f"its standard output and error do not match confirm: {run.confirm!r}"
            checks.append(Check("confirm", run.confirm, CONTRADICTED, seen))
        checks += self._threads()
        if recipe.device == "gpu":
            in_sight = finished and bool(self.recorded or recipe.ranks == 1 or not recipe.launched)
            checks.append(proof.gpu([*self.recorded, *self.watched], in_sight=in_sight))
        if resumed_at and finished and "{from}" not in recipe.command:
            checks.append(self._resumed(resumed_at))
        return checks

    def software(self, named: Sequence[str]) -> Iterator[Check]:
        """Whether what was built was used. `named` are the programs that the command names."""
        recipe = self.run.recipe
        if not (software := recipe.software) or not software.built:
            return
        asked = software.folder.name
        homes = str(software.folder.absolute()), str(software.folder.resolve())
        evidence = (*named, *self.code(), recipe.command, *recipe.env.values())
        if any(home in text for text in evidence for home in homes):
            yield Check("software", asked, CONFIRMED, "the run names or loads a part of it")
            return
        others = {os.path.basename(path): path for path in named}
        for path in walk(str(software.prefix), hidden=False):
            if (other := others.get(os.path.basename(path))) and os.access(path, os.X_OK):
                meant = os.path.relpath(path, software.prefix)
                seen = f'it ran {other}, not the one that was built; say "{{prefix}}/{meant}"'
                yield Check("software", asked, CONTRADICTED, seen)
                return
        seen = "no part of it was named or seen to load; name the program with {prefix}"
        yield Check("software", asked, UNCONFIRMED, seen)

    def _ranks(self, *, finished: bool, logged: bool) -> Check:
        asked = self.run.recipe.ranks
        # With several programs in one world, as in `a : -n 1 b`, that may be larger.
        sized = [
            one for one in self.watched if one.size == asked or " : " in self.run.recipe.command
        ]
        watched = sized or self.watched
        seen = proof.ranks(
            asked, self.recorded, watched, finished=finished, logged=logged, sized=bool(sized)
        )
        if not self.job or seen.status == CONTRADICTED:
            return seen
        status = CONFIRMED if self.job["size"] == asked else CONTRADICTED
        return Check("ranks", str(asked), status, f"the job reports a world of {self.job['size']}")

    def _threads(self) -> Iterator[Check]:
        asked = self.run.recipe.threads
        if self.job and self.job["threads"] != asked:
            seen = f"the job reports {self.job['threads']} threads; do not pass it `threads`"
            yield Check("threads", str(asked), CONTRADICTED, seen)
        elif (count := self.run.recipe.env.get("OMP_NUM_THREADS", str(asked))) != str(asked):
            yield Check("threads", str(asked), UNCONFIRMED, f"`env` sets OMP_NUM_THREADS={count}")
        elif asked > 1 and self.job and self.job["threaded"]:
            yield Check("threads", str(asked), CONFIRMED, "the job reports them")
        elif asked > 1:
            yield proof.threads(asked, self.recorded or self.watched)

    def _resumed(self, round: str) -> Check:
        if self.job and str(self.job["resumed"]) == round:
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

    def summary(self) -> Json:
        seen = self.recorded or self.watched or [Seen()]
        library = proof.library(seen)
        launched = max((one.size or 0) for one in seen) or None
        return {
            "hosts": sorted({one.host for one in seen}),
            "cpus": sorted({one.cpu for one in seen}),
            "processes": sum(one.processes for one in seen),
            "world_size": self.job["size"] if self.job else launched,
            "mpi": library and f"{library[0]} ({library[1]})",
            "threads": max(one.threads for one in seen),
            "gpu": any(one.gpu for one in seen),
            "peak_memory": sum({one.rank: one.memory for one in seen}.values()),
        }
