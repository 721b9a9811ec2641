"""Adds up the findings of many checks into one for each place, in bounded memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reprokit.core.finding import Histogram, Tolerances
from reprokit.core.numerics.deviation import WORST_KEPT, Sample
from reprokit.core.probe_details import ShadowDetails
from reprokit.core.result import Finding, Result, Verdict, worst

MOST_PLACES = 1000
"""How many places are kept apart. Further ones are added up as one."""
_OTHERS = "(other places)"
_MOST_WARNINGS = 50
_SUMMED = ("count", "differing", "mismatches")
_LARGEST = ("max_rel", "max_ulp", "scaled", "l2", "log_energy_ratio")


class PlaceTotal(NamedTuple):
    """What all checks found at one place."""

    finding: Finding
    """It has the figures of all checks, and the message of the first with the worst verdict."""
    when: str
    """The call in which that check was made."""
    checks: Counter[Verdict]


@dataclass
class Totals:
    """The sum of a shadow's checks. It can be pickled, and `+` joins those of several processes."""

    calls: int = 0
    checks: int = 0
    failures: int = 0
    compared: int = 0
    values: int = 0
    places: dict[str, PlaceTotal] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)
    dropped: int = 0
    """The sampled calls that found the queue full or were cancelled. They are no `checks`."""
    unfinished: int = 0
    """The sampled calls that were still open. Nor are they."""

    @classmethod
    def of(cls, result: Result, when: str) -> Totals:
        """Return the totals of one check, which was made in the call `when`."""
        totals = cls(checks=1, compared=result.compared, values=result.values)
        for finding in result.findings:
            place = PlaceTotal(_labelled(finding, when), when, Counter([finding.verdict]))
            totals._include(finding.path, place)
        totals.warnings = dict.fromkeys(result.warnings[:_MOST_WARNINGS])
        return totals

    def __add__(self, other: Totals) -> Totals:
        total = Totals(
            calls=self.calls + other.calls,
            checks=self.checks + other.checks,
            failures=self.failures + other.failures,
            compared=self.compared + other.compared,
            values=self.values + other.values,
            places=dict(self.places),
            dropped=self.dropped + other.dropped,
            unfinished=self.unfinished + other.unfinished,
        )
        for path, place in other.places.items():
            total._include(path, place)
        total.warnings = dict.fromkeys(list(self.warnings | other.warnings)[:_MOST_WARNINGS])
        return total

    def named(self, owner: str) -> Totals:
        """Return the totals with their owner, such as a rank, added to where each value is from."""
        places = {
            path: PlaceTotal(_labelled(finding, owner), f"{when} of {owner}", checks)
            for path, (finding, when, checks) in self.places.items()
        }
        idle = {f"{owner} has checked no call": None} if not self.checks else {}
        return replace(self, places=places, warnings=self.warnings | idle)

    def _include(self, path: str, place: PlaceTotal) -> None:
        if path not in self.places and len(self.places) >= MOST_PLACES:
            path = _OTHERS
        self.places[path] = _joined(self.places[path], place) if path in self.places else place

    def result(self, sides: tuple[str, str] | None = None, rate: float | None = None) -> Result:
        """Return one finding for each place that was not identical in every check."""
        findings = []
        for path, (finding, when, checks) in self.places.items():
            share = f"in {checks[finding.verdict]:,} of {self.checks:,} checks, first in {when}"
            if finding.verdict is Verdict.IGNORED:
                findings.append(finding)
            elif finding.verdict is not Verdict.IDENTICAL:
                findings.append(
                    replace(finding, path=path, message=f"{share}: {finding.message}", clues=None)
                )
        if not self.values and not any(f.verdict is Verdict.DIFFERENT for f in findings):
            cause = "the outputs held no values"
            if not self.checks and (self.dropped or self.unfinished):
                cause = "no sampled call was checked to its end"
            elif not self.checks:
                cause = f"none of {self.calls:,} calls was sampled; raise `rate`"
            findings += Result.error("nothing_compared", f"nothing was compared: {cause}").findings
        details = ShadowDetails(
            rate=rate,
            calls=self.calls,
            checks=self.checks,
            failures=self.failures,
            dropped=self.dropped or None,
        )
        warnings = list(self.warnings)
        if self.dropped:
            cause = "the queue was full, or they were cancelled"
            warnings.append(f"{self.dropped:,} of the sampled calls went unchecked: {cause}")
        if self.unfinished:
            fix = "use `wait()` or `await drain()` first"
            warnings.append(f"{self.unfinished:,} of the sampled calls are not checked yet; {fix}")
        return Result(findings, warnings, self.compared, self.values, sides=sides, details=details)


def _labelled(finding: Finding, label: str) -> Finding:
    """Return the finding with a label added to each of its worst elements."""
    samples = finding.worst
    if samples:
        samples = tuple(sample.moved(sample.index, label) for sample in samples)
    return replace(finding, worst=samples)


def _joined(one: PlaceTotal, other: PlaceTotal) -> PlaceTotal:
    verdicts = one.finding.verdict, other.finding.verdict
    worse = one if verdicts[0] == verdicts[1] or worst(verdicts) is verdicts[0] else other
    measured = [x.finding for x in (one, other) if x.finding.histogram]
    figures = _joined_figures(*measured) if len(measured) == 2 else _own_figures(measured)
    return PlaceTotal(replace(worse.finding, **figures), worse.when, one.checks + other.checks)


def _own_figures(findings: list[Finding]) -> dict[str, Any]:
    """Return the figures of the only finding that has any, by their fields' names."""
    names = (*_SUMMED, *_LARGEST, "max_abs", "max_abs_index", "rms", "histogram", "worst")
    return {name: getattr(finding, name) for finding in findings for name in names}


def _joined_figures(one: Finding, other: Finding) -> dict[str, Any]:
    """Return the figures of two findings together, by their fields' names.

    A norm is the largest of any check, since each check was judged by its own.
    """

    def both(name: str) -> list[Any]:
        return [x for x in (getattr(one, name), getattr(other, name)) if x is not None]

    figures = {name: sum(both(name)) for name in _SUMMED}
    figures |= {name: max(both(name), key=abs, default=None) for name in _LARGEST}
    peak = max(one, other, key=lambda f: f.max_abs or 0)
    shares = [math.sqrt(count / (figures["count"] or 1)) for count in both("count")]
    weighted = [rms * share for rms, share in zip(both("rms"), shares, strict=True)]
    return figures | {
        "max_abs": peak.max_abs,
        "max_abs_index": peak.max_abs_index,
        "rms": math.hypot(*weighted),
        "worst": tuple(sorted(sum(both("worst"), ()), key=Sample.rank)[:WORST_KEPT]),
        "would_pass": _joined_limits(both("would_pass")),
        "histogram": _joined_histograms(*both("histogram")),
    }


def _joined_limits(limits: list[Tolerances]) -> Tolerances:
    """Return the smallest value of each tolerance with which all checks would pass."""
    if not all(limits):
        return {}
    names = [name for name in limits[0] if name in limits[-1]]
    if any("integers" in x for x in limits):
        names.append("integers")
    return {name: max(x[name] for x in limits if name in x) for name in names}


def _joined_histograms(one: Histogram, other: Histogram) -> Histogram:
    bins = Counter(dict(one.bins)) + Counter(dict(other.bins))
    return Histogram(
        zero=one.zero + other.zero,
        bins=sorted(bins.items()),
        infinite=one.infinite + other.infinite,
    )
