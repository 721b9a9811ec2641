"""The findings of many checks as one for each place, in bounded memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reprokit.core.finding import Histogram
from reprokit.core.numerics.deviation import WORST_KEPT, Sample
from reprokit.core.probe_details import ShadowDetails
from reprokit.core.result import Finding, Result, Verdict, worst

MOST_PLACES = 1000
"""Further ones are added up as one."""
_OTHERS = "(other places)"
_MOST_WARNINGS = 50
_SUMMED = ("count", "differing", "mismatches")
_LARGEST = ("max_rel", "max_ulp", "scaled", "l2", "log_energy_ratio")


class PlaceTotal(NamedTuple):
    finding: Finding
    """With the figures of all checks, and the words of the first that had the worst verdict."""
    when: str
    checks: Counter[Verdict]


@dataclass
class Totals:
    """`+` joins those of several processes."""

    calls: int = 0
    checks: int = 0
    failures: int = 0
    compared: int = 0
    values: int = 0
    places: dict[str, PlaceTotal] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Result, when: str) -> Totals:
        totals = cls(0, 1, 0, result.compared, result.values)
        for finding in result.findings:
            place = PlaceTotal(_labelled(finding, when), when, Counter([finding.verdict]))
            totals._include(finding.path, place)
        totals.warnings = dict.fromkeys(result.warnings[:_MOST_WARNINGS])
        return totals

    def __add__(self, other: Totals) -> Totals:
        counts = ("calls", "checks", "failures", "compared", "values")
        total = Totals(*(getattr(self, name) + getattr(other, name) for name in counts))
        total.places = dict(self.places)
        for path, place in other.places.items():
            total._include(path, place)
        total.warnings = dict.fromkeys([*(self.warnings | other.warnings)][:_MOST_WARNINGS])
        return total

    def named(self, owner: str) -> Totals:
        """With its owner, such as a rank, in what tells where a value came from."""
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
            if not self.checks:
                cause = f"none of {self.calls:,} calls was sampled; raise `rate`"
            findings += Result.error("nothing_compared", f"nothing was compared: {cause}").findings
        details = ShadowDetails(
            rate=rate, calls=self.calls, checks=self.checks, failures=self.failures
        )
        warnings = list(self.warnings)
        return Result(findings, warnings, self.compared, self.values, sides=sides, details=details)


def _labelled(finding: Finding, label: str) -> Finding:
    samples = finding.worst and tuple(sample.moved(sample.index, label) for sample in finding.worst)
    return replace(finding, worst=samples)


def _joined(one: PlaceTotal, other: PlaceTotal) -> PlaceTotal:
    verdicts = one.finding.verdict, other.finding.verdict
    telling = one if verdicts[0] == verdicts[1] or worst(verdicts) is verdicts[0] else other
    measured = [x.finding for x in (one, other) if x.finding.histogram]
    figures = _figures(*measured) if len(measured) == 2 else _figures_of(measured[:1])
    return PlaceTotal(replace(telling.finding, **figures), telling.when, one.checks + other.checks)


def _figures_of(findings: list[Finding]) -> dict[str, Any]:
    names = (*_SUMMED, *_LARGEST, "max_abs", "max_abs_index", "rms", "histogram", "worst")
    return {name: getattr(finding, name) for finding in findings for name in names}


def _figures(one: Finding, other: Finding) -> dict[str, Any]:
    """Norms are the largest of any check, since each check was judged by its own."""

    def both(name: str) -> list[Any]:
        return [x for x in (getattr(one, name), getattr(other, name)) if x is not None]

    figures = {name: sum(both(name)) for name in _SUMMED}
    figures |= {name: max(both(name), key=abs, default=None) for name in _LARGEST}
    peak, (first, second) = max(one, other, key=lambda f: f.max_abs or 0), both("histogram")
    shares = (math.sqrt(count / (figures["count"] or 1)) for count in both("count"))
    limits = both("would_pass")
    shared = [name for name in limits[0] if name in limits[-1]] + ["integers"]
    return figures | {
        "max_abs": peak.max_abs,
        "max_abs_index": peak.max_abs_index,
        "rms": math.hypot(*(rms and rms * x for rms, x in zip(both("rms"), shares, strict=True))),
        "worst": tuple(sorted(sum(both("worst"), ()), key=Sample.rank)[:WORST_KEPT]),
        "would_pass": {
            name: max(x[name] for x in limits if name in x)
            for name in shared
            if all(limits) and any(name in x for x in limits)
        },
        "histogram": Histogram(
            zero=first.zero + second.zero,
            bins=sorted((Counter(dict(first.bins)) + Counter(dict(second.bins))).items()),
            infinite=first.infinite + second.infinite,
        ),
    }
