"""The runs that are held side by side, and how one value differs among them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from reprokit.audit.model import Inspected
from reprokit.audit.records import RunRecord
from reprokit.core.noise.controls import ControlKind

T = TypeVar("T")

SCATTER = 1e-3
"""Timings differ from run to run by more than this share. Rounding hardly does."""


@dataclass(frozen=True, eq=False)
class Witness:
    """A run that finished, with what was measured of it."""

    layout: str
    """Equal for the repeats of one setting."""
    control: ControlKind | None
    ranks: int
    threads: int
    started: float
    ended: float
    hosts: tuple[str, ...]
    process_ids: frozenset[int]

    @classmethod
    def of(cls, inspected: Inspected, record: RunRecord) -> Witness:
        recipe, started = inspected.side.run.recipe, record.started or 0.0
        return cls(
            layout=inspected.layout,
            control=inspected.control,
            ranks=recipe.ranks,
            threads=recipe.threads,
            started=started,
            ended=record.ended or started,
            hosts=tuple(record.seen.hosts) if record.seen else (),
            process_ids=frozenset(record.process_ids),
        )


def compared(found: Mapping[Witness, T]) -> dict[Witness, T]:
    """Return the part that belongs to runs which are no controls. The baseline's comes first."""
    return {witness: x for witness, x in found.items() if witness.control is None}


def differs(found: Mapping[Witness, object]) -> bool:
    """Say whether the runs that are compared do not all have the same."""
    return any(one != other for one, other in itertools.pairwise(compared(found).values()))


def repeats(found: Mapping[Witness, T]) -> list[tuple[T, T]]:
    """Return the pairs that belong to two runs of the same settings."""
    pairs = itertools.combinations(compared(found).items(), 2)
    return [(x, y) for (one, x), (other, y) in pairs if one.layout == other.layout]


def with_controls(found: Mapping[Witness, T], *kinds: ControlKind) -> list[tuple[T, T]]:
    """Return what the baseline has, paired with what each control of these kinds has."""
    first = next(iter(compared(found)), None)
    return [(found[first], x) for witness, x in found.items() if first and witness.control in kinds]


def are_apart(pairs: Sequence[tuple[Sequence[float], Sequence[float]]], share: float) -> bool:
    """Say whether in some pair of series two numbers differ by more than a share of their size."""
    return any(
        abs(x - y) > share * max(abs(x), abs(y))
        for one, other in pairs
        for x, y in zip(one, other, strict=False)
    )
