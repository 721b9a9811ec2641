"""Runs a job's rounds: resumes, writes the checkpoints, and has the serial twin check them."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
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
from reprokit.job.world import Comm, abort, end_all_on_error, on_all_ranks, on_root, share, world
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
        on_root(self.comm, lambda: _check_arguments(self, rounds, seed, checked_round, rules))
        self.seed, self.round = int(seed), 0
        """`round` is the last one that is complete."""
        twin_of = os.environ.get(handshake.TWIN_OF)
        self.twin = self.folder is not None and twin_of == str(self.folder)
        """Whether this process is the serial twin, which should write no files of its own."""
        self._last, self._checked, self._rules = rounds, checked_round, rules
        if self.twin:
            self.folder, self.threads = Path(os.environ[handshake.TWIN_IN]), 1
            self._last, self._checked = checked_round or 0, None
        if handshake.FROM in os.environ:
            self._last, self._checked = int(os.environ[handshake.UNTIL]), None
        self._state: object = None
        self._agreed_up_to: int | None = None
        """The checked round, once the serial twin has agreed."""
        self._resumed = self._threaded = False
        self._unit_counts: list[int] = []

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None and self._checked is not None:
            raise UsageError(self._unchecked_message)
        # `sys.exit` passes by the hook that ends all ranks on other exceptions.
        if isinstance(error, SystemExit) and error.code and self.size > 1:
            if not isinstance(error.code, int):
                print(error.code, file=sys.stderr)
            abort(self.comm, error.code if isinstance(error.code, int) else 1)

    @property
    def _unchecked_message(self) -> str:
        return f"the job ended before round {self._checked} was checked; lower checked_round"

    def units(
        self, count: int, make: Callable[[int, np.random.Generator], S] | None = None
    ) -> Units[S]:
        """Make `count` units of work. Put them in the state, and each is saved with its stream."""
        key = (len(self._unit_counts),) if self._unit_counts else ()
        self._unit_counts.append(count)
        return Units(count, make, seed=self.seed, key=key, threads=self.threads, comm=self.comm)

    def rng(self) -> np.random.Generator:
        """Return a stream that starts the same on every rank. Put it in the state.

        It is independent of the units' streams.
        """
        return np.random.default_rng(np.random.SeedSequence(self.seed))

    def share(self, count: int) -> range:
        """Return this rank's part of `count` things."""
        return share(count, self.comm)

    def map(self, work: Callable[[S], T], items: Iterable[S]) -> list[T]:
        """Apply `work` to each item in the job's threads, and return the answers in order."""
        self._threaded = True
        return in_threads(work, items, self.threads)

    def sum(self, local: Any) -> Any:
        """Sum every rank's part of an array, with the same bits however it is split."""
        return sums.sum(local, self.comm)

    def dot(self, left: Any, right: Any) -> Any:
        """Return the dot product of two distributed arrays, with the same bits on any ranks."""
        return sums.dot(left, right, self.comm)

    def resume(self, fresh: S) -> S:
        """Return the state of the newest complete round, or else `fresh`.

        Change it in place from then on: it is what each checkpoint holds.
        """
        self._state = fresh
        if source := on_root(self.comm, self._newest):

            def restore() -> None:
                self._state = loading.restore(source, fresh)

            on_all_ranks(self.comm, restore)
            self.round, self._resumed = source.manifest.round, True
            if self._checked is not None and source.manifest.checked == self._checked:
                self._agreed_up_to, self._checked = self._checked, None
            if self.rank == 0:
                print(f"resuming from {source.folder}", file=sys.stderr)
        return self._state

    def rounds(self) -> Iterator[int]:
        """Yield the rounds still to do. Each is checkpointed when the loop asks for the next."""
        on_root(self.comm, self._check_setup)
        saver = None
        if self.folder and self._state is not None:
            saver = Saver(self.folder, self.comm, self.seed)
        start = self.round if self._resumed else None
        self._report(start)
        if saver and not self._resumed:
            saver.save(0, self._state, checked=self._agreed_up_to, recheck=False)
        self._check_twin()
        for round in range(self.round + 1, self._last + 1):
            try:
                yield round
            except GeneratorExit:
                if self._checked is not None:
                    self._warn(self._unchecked_message)
                raise
            if saver:
                recheck = round in (self._checked, self._last)
                saver.save(round, self._state, checked=self._agreed_up_to, recheck=recheck)
            self.round = round
            self._check_twin()
        self._report(start)
        if self.threads > 1 and not (self._threaded or self._unit_counts):
            self._warn(f"{self.threads} threads are available, but no work went to `map`")
        if self.twin:
            sys.exit(0)

    def _newest(self) -> checkpoint.StoredRound | None:
        """Return the round to resume from, or None if there is none."""
        if self.folder is None:
            return None
        if earlier := os.environ.get(handshake.FROM):
            inside = self.folder.relative_to(os.environ[handshake.RUN])
            path = Path(earlier, inside, f"round.{os.environ[handshake.ROUND]}")
        elif rounds := checkpoint.rounds_in(self.folder):
            path = rounds[max(rounds)]
        else:
            return None
        newest = checkpoint.StoredRound(path)
        newest.check_sizes()
        if newest.manifest.seed != self.seed:
            was = f"{path} was made with the seed {newest.manifest.seed}, not {self.seed}"
            raise UsageError(f"{was}; use that seed, or another folder")
        return newest

    def _check_setup(self) -> None:
        """Raise or warn if the job is set up so that it cannot be checked or resumed."""
        if self._state is None and self._checked is not None:
            raise UsageError(
                "checked_round has nothing to compare, since no state is saved; pass the state to "
                "`resume`"
            )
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
        """Compare with the serial twin once the checked round is reached.

        This also happens after a resume from beyond that round, so a rerun cannot skip a failed
        check.
        """
        folder, last = self.folder, self._checked
        if folder and last is not None and self.round >= last:
            on_root(self.comm, lambda: twin.check(folder, last, self._rules))
            self._agreed_up_to, self._checked = last, None

    def _report(self, resumed: int | None) -> None:
        """Tell an audit the job's ranks and threads, and the round that it resumed from."""
        path = os.environ.get(handshake.REPORT)
        if self.rank == 0 and path:
            threaded = self._threaded or bool(self._unit_counts)
            report = handshake.JobReport(self.size, self.threads, threaded, resumed)
            with open(path, "a") as file:
                print(json.dumps(asdict(report)), file=file)


def _default_threads() -> int:
    count = os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return int(count) if count.isdecimal() else 1


def _check_arguments(job: Job, rounds: int, seed: int, checked: int | None, rules: Rules) -> None:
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
