"""A job's rounds: resume, checkpoint, check."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from reprokit.api import Rules
from reprokit.core.errors import UsageError
from reprokit.core.rules import parse_rules
from reprokit.formats.own import checkpoint
from reprokit.job import loading, sums, twin
from reprokit.job.marks import External
from reprokit.job.packing import marks_in
from reprokit.job.saving import Saver
from reprokit.job.units import Units, in_threads
from reprokit.job.world import Comm, abort, end_all_on_error, on_first, share, together, world
from reprokit.launch import handshake

S = TypeVar("S")
T = TypeVar("T")


class Job:
    """Runs `rounds` rounds, with a checkpoint of the initial state (round 0) and after each.

    `folder=None` writes none. `checked_round` has a serial twin run as far as that round, and
    stops the job unless the two agree under `rules`. `threads` defaults to OMP_NUM_THREADS, or 1.
    """

    def __init__(
        self,
        rounds: int,
        *,
        seed: int = 0,
        folder: str | os.PathLike[str] | None = "checkpoints",
        checked_round: int | None = None,
        rules: Rules = (),
        threads: int | None = None,
        comm: Comm = None,
    ) -> None:
        self.comm = world() if comm is None else comm
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        if self.size > 1:
            end_all_on_error(self.comm)
        self.threads = _default_threads() if threads is None else threads
        self.folder = None if folder is None else Path(folder).resolve()
        on_first(self.comm, lambda: _check(self, rounds, seed, checked_round, rules))
        self.seed, self.round = int(seed), 0
        """`round` is the last one that is complete."""
        self.twin = self.folder is not None and os.environ.get(handshake.TWIN_OF) == str(
            self.folder
        )
        """Whether this process is the serial twin, which should write no files of its own."""
        self._last, self._checked, self._rules = rounds, checked_round, rules
        if self.twin:
            self.folder, self.threads = Path(os.environ[handshake.TWIN_IN]), 1
            self._last, self._checked = checked_round or 0, None
        if handshake.FROM in os.environ:
            self._last, self._checked = int(os.environ[handshake.UNTIL]), None
        self._state: object = None
        self._facts = {"seed": self.seed}
        self._resumed = self._threaded = False
        self._unit_counts: list[int] = []

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None and self._checked is not None:
            raise UsageError(self._unchecked)
        # `sys.exit` passes by the hook that ends all ranks on other exceptions.
        if isinstance(error, SystemExit) and error.code and self.size > 1:
            if not isinstance(error.code, int):
                print(error.code, file=sys.stderr)
            abort(self.comm, error.code if isinstance(error.code, int) else 1)

    @property
    def _unchecked(self) -> str:
        return f"the job ended before round {self._checked} was checked; lower checked_round"

    def units(
        self, count: int, make: Callable[[int, np.random.Generator], S] | None = None
    ) -> Units[S]:
        """Put them in the state, and each is checkpointed with its stream."""
        key = (len(self._unit_counts),) if self._unit_counts else ()
        self._unit_counts.append(count)
        return Units(count, make, seed=self.seed, key=key, threads=self.threads, comm=self.comm)

    def rng(self) -> np.random.Generator:
        """A stream that starts the same on every rank, and is no unit's. Put it in the state."""
        return np.random.default_rng(np.random.SeedSequence(self.seed))

    def share(self, count: int) -> range:
        return share(count, self.comm)

    def map(self, work: Callable[[S], T], items: Iterable[S]) -> list[T]:
        """In the job's threads, with the answers in order."""
        self._threaded = True
        return in_threads(work, items, self.threads)

    def sum(self, local: Any) -> Any:
        return sums.sum(local, self.comm)

    def dot(self, left: Any, right: Any) -> Any:
        return sums.dot(left, right, self.comm)

    def resume(self, fresh: S) -> S:
        """The state of the newest complete round, or else `fresh`. Change it in place from then
        on: it is what each checkpoint holds."""
        self._state = fresh
        if source := on_first(self.comm, self._newest):

            def restore() -> None:
                self._state = loading.restore(source, fresh)

            together(self.comm, restore)
            self.round, self._resumed = source.manifest["round"], True
            if source.manifest.get("checked") == self._checked is not None:
                self._facts["checked"], self._checked = self._checked, None
            if self.rank == 0:
                print(f"resuming from {source.folder}", file=sys.stderr)
        return self._state

    def rounds(self) -> Iterator[int]:
        """The rounds still to do. Each is checkpointed when the loop asks for the next."""
        on_first(self.comm, self._before_launch)
        saver = None
        if self.folder and self._state is not None:
            saver = Saver(self.folder, self.comm, self._facts)
        start = self.round if self._resumed else None
        self._report(start)
        if saver and not self._resumed:
            saver.save(0, self._state, recheck=False)
        self._check_twin()
        for round in range(self.round + 1, self._last + 1):
            try:
                yield round
            except GeneratorExit:
                if self._checked is not None:
                    self._warn(self._unchecked)
                raise
            if saver:
                saver.save(round, self._state, recheck=round in (self._checked, self._last))
            self.round = round
            self._check_twin()
        self._report(start)
        if self.threads > 1 and not (self._threaded or self._unit_counts):
            self._warn(f"{self.threads} threads are available, but no work went to `map`")
        if self.twin:
            sys.exit(0)

    def _newest(self) -> checkpoint.Round | None:
        if self.folder is None:
            return None
        if earlier := os.environ.get(handshake.FROM):
            inside = self.folder.relative_to(os.environ[handshake.RUN])
            path = Path(earlier, inside, f"round.{os.environ[handshake.ROUND]}")
        elif rounds := checkpoint.rounds_in(self.folder):
            path = rounds[max(rounds)]
        else:
            return None
        (newest := checkpoint.Round(path)).check_sizes()
        if newest.manifest["seed"] != self.seed:
            was = f"{path} was made with the seed {newest.manifest['seed']}, not {self.seed}"
            raise UsageError(f"{was}; use that seed, or another folder")
        return newest

    def _before_launch(self) -> None:
        if self._state is None and self._checked is not None:
            raise UsageError("checked_round has nothing to compare; pass the state to `resume`")
        if self._state is None and self.folder:
            self._warn("nothing is recorded; pass the state to `resume` before the rounds")
        if not self.folder and self.size > 1:
            self._warn("without checkpoints, a job on several ranks is lost when one fails")
        if 0 < max(self._unit_counts, default=0) < self.size:
            self._warn(f"{self.size} ranks share {max(self._unit_counts)} units, so some are idle")
        for place, mark in marks_in(self._state).items():
            if isinstance(mark, External) and not mark.restore:
                self._warn(f"the external state {place} has no `restore`, so it cannot resume")

    def _warn(self, message: str) -> None:
        if self.rank == 0:
            warnings.warn(message, stacklevel=2)

    def _check_twin(self) -> None:
        """Also after a resume from beyond that round: a rerun must not skip a failed check."""
        folder, last = self.folder, self._checked
        if folder and last is not None and self.round >= last:
            on_first(self.comm, lambda: twin.check(folder, last, self._rules))
            self._facts["checked"], self._checked = last, None

    def _report(self, resumed: int | None) -> None:
        if self.rank == 0 and (path := os.environ.get(handshake.REPORT)):
            threaded = self._threaded or bool(self._unit_counts)
            facts = {"size": self.size, "threads": self.threads, "threaded": threaded}
            with open(path, "a") as file:
                print(json.dumps(facts | {"resumed": resumed}), file=file)


def _default_threads() -> int:
    count = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return int(count) if count.isdecimal() else 1


def _check(job: Job, rounds: int, seed: int, checked: int | None, rules: Rules) -> None:
    for name, value, least in (
        ("rounds", rounds, 0),
        ("seed", seed, 0),
        ("threads", job.threads, 1),
    ):
        if not isinstance(value, int | np.integer) or value < least:
            raise UsageError(f"{name} is {value!r}, but must be a whole number from {least} up")
    parse_rules(rules)
    if checked is not None and job.folder is None:
        raise UsageError("checked_round compares checkpoints, but folder is None; name a folder")
    if checked is not None and checked not in range(1, rounds + 1):
        raise UsageError(f"checked_round is {checked!r}, but must be from 1 to {rounds}")
    if checked is not None and sys.argv[0] in ("", "-"):
        raise UsageError("checked_round runs the script again, so put the job in a script")
    run = os.environ.get(handshake.RUN)
    if run and job.folder and not job.folder.is_relative_to(run):
        raise UsageError(
            f"under an audit the checkpoints must lie in the run's folder, not in {job.folder}, "
            "where one run would resume from another; give a relative `folder`"
        )
