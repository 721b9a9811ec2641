"""The one result type: findings with verdicts."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reprokit.core.blocks import Index
from reprokit.core.diagnosis.classify import diagnose
from reprokit.core.numerics.deviation import Sample

FORMAT = 1

Json = dict[str, Any]

_NUMPY_NUMBERS = (np.bool_, np.number)


class Verdict(StrEnum):
    """From best to worst: a proven difference outranks an error."""

    IGNORED = "ignored"
    IDENTICAL = "identical"
    CLOSE = "close"
    ERROR = "error"
    DIFFERENT = "different"

    @property
    def passed(self) -> bool:
        return self in (Verdict.IDENTICAL, Verdict.CLOSE)

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 1 if self is Verdict.DIFFERENT else 2


def worst(verdicts: Iterable[str]) -> Verdict:
    """The verdict of a whole. A whole of which nothing was compared is an error."""
    found = max(map(Verdict, set(verdicts)), key=list(Verdict).index, default=Verdict.IGNORED)
    return Verdict.ERROR if found is Verdict.IGNORED else found


@dataclass(frozen=True, slots=True)
class Finding:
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
    max_ulp: int | None = None
    scaled: float | None = None
    rms: float | None = None
    l2: float | None = None
    log_energy_ratio: float | None = None
    worst: tuple[Sample, ...] | None = None
    histogram: Mapping[str, Any] | None = None
    allowed: Mapping[str, float] | None = None
    would_pass: Mapping[str, float] | None = None
    """The smallest value of each tolerance that would pass by itself."""
    precision: float | None = None
    """The relative step of the coarser type or, if `printed`, of the last printed digit."""
    printed: bool | None = None
    clues: Mapping[str, Any] | None = None
    """Whether the values were rearranged, or else where the large errors lie."""
    picture: Mapping[str, Any] | None = None

    def to_json(self) -> Json:
        return _present(self, _FIELDS)


_FIELDS = tuple(one.name for one in fields(Finding))
_OF_A_SAMPLE = tuple(one.name for one in fields(Sample))


class Postponed(Finding):
    """A `close` finding that is worked out when more than its verdict and size is asked for."""

    __slots__ = ("_make", "_source")

    @classmethod
    def close(
        cls, sizes: list[float], make: Callable[[Any], Finding], sources: Iterable[object]
    ) -> list[Finding]:
        """Many at once, slot by slot, which saves a third of the time."""
        findings: list[Finding] = list(map(object.__new__, repeat(cls, len(sizes))))
        slots = {"verdict": repeat(Verdict.CLOSE), "scaled": sizes, "_make": repeat(make)}
        for name, values in (slots | {"_source": sources}).items():
            deque(map(getattr(cls, name).__set__, findings, values), maxlen=0)
        return findings

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        whole = self._make(self._source)
        for each in _FIELDS:
            object.__setattr__(self, each, getattr(whole, each))
        return getattr(whole, name)


class Printed(NamedTuple):
    """How far a comparison of printed numbers can see, in significant digits."""

    fewest_digits: int
    most_digits: int
    agreeing_digits: int | None
    """In the worst value; None where all agree in every printed digit."""

    @staticmethod
    def join(one: Printed | None, other: Printed | None) -> Printed | None:
        if not (one and other):
            return one or other
        agreeing = [p.agreeing_digits for p in (one, other) if p.agreeing_digits is not None]
        return Printed(
            min(one.fewest_digits, other.fewest_digits),
            max(one.most_digits, other.most_digits),
            min(agreeing, default=None),
        )


@dataclass(frozen=True, repr=False)
class Result:
    findings: list[Finding]
    """Every leaf that is not identical, and everything that was set aside."""
    warnings: list[str]
    compared: int = 0
    """Leaves compared."""
    values: int = 0
    """Elements compared, without those of attributes and links."""
    printed: Printed | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What a check inside a process adds to the JSON."""

    @classmethod
    def error(cls, reason: str, message: str, path: str = ".") -> Result:
        return cls([Finding(path, Verdict.ERROR, reason, message)], [])

    @property
    def verdict(self) -> Verdict:
        leaves = [Verdict.IDENTICAL] if self.compared else []
        return worst([*leaves, *map(attrgetter("verdict"), self.findings)])

    @property
    def passed(self) -> bool:
        return self.verdict.passed

    @property
    def errors(self) -> int:
        return list(map(attrgetter("verdict"), self.findings)).count(Verdict.ERROR)

    def __repr__(self) -> str:
        return f"<reprokit result: {self.verdict}, {len(self.findings):,} findings>"

    def __bool__(self) -> NoReturn:
        # `assert diff(a, b)` and `if diff(a, b)` read as opposites; either guess passes a fault.
        raise TypeError("a result is neither true nor false; use .passed or .verdict")

    def __add__(self, other: Result) -> Result:
        return Result(
            self.findings + other.findings,
            self.warnings + other.warnings,
            self.compared + other.compared,
            self.values + other.values,
            Printed.join(self.printed, other.printed),
        )

    def to_json(self) -> Json:
        return self._as_json(self.findings)

    def abridged(self, most: int) -> Json:
        """For a screen: with only the `most` largest of the postponed findings, and the number of
        the others. The diagnosis is the same, for `most` above 8."""
        postponed = [finding for finding in self.findings if type(finding) is Postponed]
        kept = set(map(id, heapq.nlargest(most, postponed, key=attrgetter("scaled"))))
        shown = [f for f in self.findings if type(f) is not Postponed or id(f) in kept]
        return self._as_json(shown) | {"unlisted": len(self.findings) - len(shown)}

    def _as_json(self, listed: list[Finding]) -> Json:
        findings = [finding.to_json() for finding in listed]
        return {
            "format": FORMAT,
            "kind": "diff",
            "verdict": self.verdict.value,
            "compared": self.compared,
            "errors": self.errors,
            "findings": findings,
            "warnings": list(self.warnings),
            "printed": self.printed and self.printed._asdict(),
            "diagnosis": None if self.errors else diagnose([{"round": None, "findings": findings}]),
            **self.extras,
        }


def _present(record: Finding | Sample, names: tuple[str, ...]) -> Json:
    return {name: to_json(x) for name in names if (x := getattr(record, name)) is not None}


def to_json(value: object) -> Any:
    """A value as strict JSON. Numbers that JSON cannot hold become strings, such as "nan"."""
    if type(value) is float:  # as most are
        return value if math.isfinite(value) else str(value)
    if isinstance(value, _NUMPY_NUMBERS) and not isinstance(value, np.timedelta64):
        value = value.item()
    match value:
        case float():
            return value if math.isfinite(value) else str(value)
        case bool() | None:
            return value
        case int():
            return value if value.bit_length() < 1000 else to_json(hex(value))
        case str():
            return str(value)
        case Sample():
            return _present(value, _OF_A_SAMPLE)
        case list() | tuple():
            return [to_json(item) for item in value]
        case dict() | Mapping():
            return {key: to_json(item) for key, item in value.items()}
    return str(value)
