"""Divides work into units. State, random streams and reductions follow them, never the ranks."""

from __future__ import annotations

import bisect
import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from reprokit.core.errors import UsageError
from reprokit.job.world import Comm, share, world

S = TypeVar("S")
T = TypeVar("T")


@dataclass
class Unit(Generic[S]):
    """One unit of work, with its own random stream and state."""

    index: int
    rng: np.random.Generator
    state: S


class Units(Generic[S]):
    """`count` units, shared over the ranks in blocks. Iterating gives this rank's own.

    Unit i's stream is `SeedSequence(seed, spawn_key=(i, *key))`, and its state at first is what
    `make(i, rng)` returns. Every rank must call the constructor, `reduce`, `sum` and `gather`.
    """

    def __init__(
        self,
        count: int,
        make: Callable[[int, np.random.Generator], S] | None = None,
        *,
        seed: int,
        key: tuple[int, ...] = (),
        threads: int = 1,
        comm: Comm = None,
    ) -> None:
        if count < 1:
            raise UsageError(f"there must be at least one unit, not {count}")
        if seed is None:
            raise UsageError("seed is None, which gives other numbers in every run; give a number")
        self.count, self.threads = count, threads
        # Its own, so that no message of the user's can be taken for one of these.
        self._comm = (world() if comm is None else comm).Dup()
        self._starts = [share(count, self._comm, rank).start for rank in range(self._comm.size)]
        self.own: list[Unit[S]] = []
        for index in share(count, self._comm):
            rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index, *key)))
            self.own.append(Unit(index, rng, make(index, rng) if make else None))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Unit[S]]:
        return iter(self.own)

    def owner(self, index: int) -> int:
        """Return the rank that holds a unit."""
        return bisect.bisect_right(self._starts, index) - 1

    def map(self, work: Callable[[Unit[S]], T]) -> list[T]:
        """Apply `work` to each of this rank's units in threads, and return the answers in order."""
        return in_threads(work, self.own, self.threads)

    def reduce(self, combine: Callable[[T, T], T], values: Iterable[T]) -> T:
        """Combine one value a unit in the fixed tree ((0+1)+(2+3))+4, lower index on the left."""
        # Copies, as those that come from other ranks are.
        held = {index: copy.deepcopy(value) for index, value in self._by_index(values).items()}
        step, comm = 1, self._comm
        while step < self.count:
            # At most one value leaves this rank, to a lower one, so these sends cannot deadlock.
            for index in [i for i in held if i % (2 * step)]:
                if index - step not in held:
                    comm.send(held.pop(index), self.owner(index - step))
            for index in [i for i in held if not i % (2 * step) and i + step < self.count]:
                here = index + step in held
                right = (
                    held.pop(index + step) if here else comm.recv(None, self.owner(index + step))
                )
                held[index] = combine(held[index], right)
            step *= 2
        total: T = comm.bcast(held.get(0), self.owner(0))
        return total

    def sum(self, values: Iterable[T]) -> T:
        """Sum one value a unit: numbers, arrays, or mappings, sequences or dataclasses of them."""
        total: T = self.reduce(leafwise(operator.add), values)
        return total

    def gather(self, values: Iterable[T]) -> list[T]:
        """Return every unit's value on every rank. It is for small things, such as energies."""
        parts = self._comm.allgather(copy.deepcopy(list(self._by_index(values).values())))
        return [value for part in parts for value in part]

    def _by_index(self, values: Iterable[T]) -> dict[int, T]:
        values = list(values)
        if len(values) != len(self.own):
            raise UsageError(
                f"got {len(values)} values for this rank's {len(self.own)} units; give one each"
            )
        return {unit.index: value for unit, value in zip(self.own, values, strict=True)}


def in_threads(work: Callable[[S], T], items: Iterable[S], threads: int) -> list[T]:
    """Apply `work` to each item in so many threads, and return the answers in order."""
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def leafwise(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Extend `combine` from leaves to two mappings, sequences or dataclasses of one shape."""

    def both(left: Any, right: Any) -> Any:
        if isinstance(left, Mapping):
            if left.keys() != right.keys():
                raise UsageError(
                    f"only some units have {set(left.keys() ^ right.keys())}; give every unit's "
                    "value the same keys"
                )
            return {key: both(left[key], right[key]) for key in left}
        if isinstance(left, list | tuple):
            items = [both(*pair) for pair in zip(left, right, strict=True)]
            return type(left)(*items) if hasattr(left, "_fields") else type(left)(items)
        if dataclasses.is_dataclass(left):
            made = copy.copy(left)
            for name in (field.name for field in dataclasses.fields(left)):
                object.__setattr__(made, name, both(getattr(left, name), getattr(right, name)))
            return made
        return combine(left, right)

    return both
