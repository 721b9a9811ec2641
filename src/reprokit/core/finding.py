"""What was found at one place: a verdict, with its figures and its evidence."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import repeat
from typing import Any

from reprokit.core.blocks import Index, Shape
from reprokit.core.numerics.deviation import Sample
from reprokit.core.stored import AlsoMapping, Stored, nullable

Tolerances = Mapping[str, bool | int | float]
"""Limits by the keys of the rules, such as `rtol`."""
SWALLOWED = "swallowed"


class Verdict(StrEnum):
    """The outcome of a comparison, from best to worst: a proven difference outranks an error."""

    IGNORED = "ignored"
    IDENTICAL = "identical"
    CLOSE = "close"
    ERROR = "error"
    DIFFERENT = "different"

    @property
    def passed(self) -> bool:
        return self in (Verdict.IDENTICAL, Verdict.CLOSE)

    @property
    def failed(self) -> bool:
        """Whether it is a difference or an error. What was ignored neither passed nor failed."""
        return self in (Verdict.ERROR, Verdict.DIFFERENT)

    @property
    def exit_status(self) -> int:
        if self.passed:
            return 0
        return 1 if self is Verdict.DIFFERENT else 2


def worst(verdicts: Iterable[str]) -> Verdict:
    """Return the verdict of a whole. A whole of which nothing was compared is an error."""
    found = max(map(Verdict, set(verdicts)), key=list(Verdict).index, default=Verdict.IGNORED)
    return Verdict.ERROR if found is Verdict.IGNORED else found


@dataclass(frozen=True, slots=True, eq=False)
class Histogram(Stored, AlsoMapping):
    """How many absolute errors there are of each size."""

    zero: int
    bins: list[tuple[int, int]]
    """Each bin's number k and its count. Bin k is centred on 10^(k/5)."""
    infinite: int


@dataclass(frozen=True, slots=True, eq=False)
class Clues(Stored, AlsoMapping):
    """Whether the values of two leaves were rearranged, or else where the large errors lie."""

    sign_axis: int | None = None
    """Whole vectors along this axis have the other sign."""
    reordered: bool | None = None
    renumbered: bool | None = None
    """It lies in a mesh that the two sides number or split in other ways."""
    at_seams: bool | None = None
    """The large errors lie where the pieces of a mesh meet."""
    could_be_key: bool | None = None
    """The reordered values are distinct whole numbers, which could name the rows."""
    elements: int | None = None
    """How many errors are large."""
    axis: int | None = None
    length: int | None = None
    bands: list[list[int]] | None = None
    """The start and stop of each range along `axis`, of `length`, that holds large errors."""
    line: int | None = None
    values: tuple[float, float] | None = None
    """In running text, the two numbers on `line` that differ the most for their size."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Picture(Stored, AlsoMapping):
    """A curve or a plane `through` the worst element of two arrays, reduced to `size` pixels."""

    axes: list[int]
    names: list[str | None] | None = nullable()
    """Those of the axes, if the file has any."""
    shape: Shape
    through: Index
    size: list[int]
    spot: list[int]
    """The pixel of the worst element."""
    range: tuple[float, float]
    largest: float
    complex: bool = False
    pixels: list[str]
    """Reference, candidate and difference in base64. The first two span `range`, and the third
    goes from minus to plus `largest`."""
    borders: str | None = None
    """Only on a mesh: where its pieces meet, as an SVG path in pixels."""


class NoiseStatus(StrEnum):
    """Whether a variable's noise gives it a tolerance, from best to worst."""

    MEASURED = "measured"
    SWALLOWED = "swallowed"
    """The controls have no digits in common with the baseline, as in chaos."""
    UNMEASURED = "unmeasured"
    UNSTEADY = "unsteady"
    """The baseline does not repeat itself."""


@dataclass(frozen=True, slots=True)
class NoiseFigures(Stored):
    """How a variable's errors compare with its own noise."""

    status: NoiseStatus
    times: float | None = None
    """The largest multiple of its noise by which an element is off."""
    times_widest: float | None = None
    """The same, of the farthest that any control went."""
    scaled: float | None = None
    """The largest noise, over the variable's scale."""
    remainder: float | None = None
    """The largest noise of values that are nothing but noise, such as a residual."""
    control: str | None = None
    """The control of the user's whose noise that is. None for that of rounding."""
    problem: str | None = None
    """Why there is no tolerance."""


@dataclass(frozen=True, slots=True)
class Finding(Stored):
    """What was found at one place. The figures are None where no numbers were compared."""

    path: str
    verdict: Verdict
    reason: str
    message: str
    count: int | None = None
    differing: int | None = None
    mismatches: int | None = None
    max_abs: float | None = None
    max_abs_index: Index | None = None
    max_rel: float | None = None
    max_ulp: int | str | None = None
    """Text, in hexadecimal, only when one of 1,000 bits or more was read back from JSON."""
    scaled: float | None = None
    rms: float | None = None
    l2: float | None = None
    log_energy_ratio: float | None = None
    worst: tuple[Sample, ...] | None = None
    histogram: Histogram | None = None
    allowed: Tolerances | None = None
    would_pass: Tolerances | None = None
    """The smallest value of each tolerance that would pass by itself."""
    precision: float | None = None
    """The relative step of the coarser type or, if `printed`, of the last printed digit."""
    printed: bool | None = None
    clues: Clues | None = None
    picture: Picture | None = None
    noise: NoiseFigures | None = None
    lines: list[str] | None = None
    """In running text, the first line of each kind that differs."""

    @property
    def is_swallowed(self) -> bool:
        """Whether it is an error only because noise has swallowed its variable."""
        return self.reason == SWALLOWED

    @property
    def is_remainder(self) -> bool:
        """Whether all that differs in it is known to be nothing but noise, as a residual is."""
        return bool(self.noise and self.noise.remainder and not self.noise.scaled)

    @property
    def tolerance(self) -> float:
        """The error that the rules allow at the largest value of its array, over that value."""
        limits = self.allowed or {}
        over_scale = (self.scaled or 0) / self.max_abs if self.max_abs else 0
        return float(
            max(
                limits.get("scaled", 0),
                limits.get("rtol", 0),
                limits.get("ulp", 0) * (self.precision or 0),
                limits.get("atol", 0) and limits["atol"] * over_scale,
                limits.get("noise", 0) * ((self.noise and self.noise.scaled) or 0),
            )
        )


_FIELDS = tuple(one.name for one in fields(Finding))


class Postponed(Finding):
    """A `close` finding that is worked out when more than its verdict and size is asked for."""

    __slots__ = ("_make", "_source")

    @classmethod
    def close(
        cls, sizes: list[float], make: Callable[[Any], Finding], sources: Iterable[object]
    ) -> list[Finding]:
        """Make a finding of each size, which `make(source)` completes when it is needed."""
        findings: list[Finding] = list(map(object.__new__, repeat(cls, len(sizes))))
        _set_slot(findings, "verdict", repeat(Verdict.CLOSE))
        _set_slot(findings, "scaled", sizes)
        _set_slot(findings, "_make", repeat(make))
        _set_slot(findings, "_source", sources)
        return findings

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        whole = self._make(self._source)
        for each in _FIELDS:
            object.__setattr__(self, each, getattr(whole, each))
        return getattr(whole, name)

    def __reduce__(self) -> tuple[Callable[..., Finding], tuple[object, ...]]:
        """Stay postponed on the way from a worker."""
        if hasattr(self, "_make"):
            return _postponed, (self.scaled, self._make, self._source)
        return Postponed, tuple(getattr(self, name) for name in _FIELDS)  # a changed copy


def _postponed(size: float, make: Callable[[Any], Finding], source: object) -> Finding:
    return Postponed.close([size], make, [source])[0]


def _set_slot(findings: list[Finding], name: str, values: Iterable[object]) -> None:
    """Give each finding its value of one slot.

    A deque of no length runs the loop in C. That saves a third of the time of a `for` loop.
    """
    deque(map(getattr(Postponed, name).__set__, findings, values), maxlen=0)
