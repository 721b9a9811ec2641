"""Turns a deviation into a finding: the verdict, the figures and the message."""

from __future__ import annotations

import math
import os.path
from dataclasses import replace

from reprokit.core.finding import Histogram
from reprokit.core.numerics.deviation import Deviation, Sample
from reprokit.core.result import Finding, Verdict
from reprokit.core.rules import Settings

_TEXT_SHOWN = 200


def judge(path: str, found: Deviation, settings: Settings, numeric: bool = True) -> Finding:
    """Return the finding for a deviation. Only `numeric` values get figures."""
    norms = {"l2": found.l2, "log_energy_ratio": found.log_energy_ratio}
    verdict, message = _verdict(found, norms, settings)
    finding = Finding(
        path,
        verdict,
        reason="mask" if found.lone_masks else "values",
        message=message,
        count=found.count,
        differing=found.differing,
        mismatches=found.mismatches,
        worst=tuple(map(_shortened, found.worst)),
    )
    if not numeric:
        return finding
    binned = found.histogram.total() + found.infinite_errors
    return replace(
        finding,
        max_abs=found.max_abs,
        max_abs_index=found.max_abs_index,
        max_rel=found.max_rel,
        max_ulp=None if found.unlike else found.max_ulp,
        scaled=found.scaled,
        rms=found.rms,
        l2=norms["l2"],
        log_energy_ratio=norms["log_energy_ratio"],
        histogram=Histogram(
            zero=found.count - binned,
            bins=sorted(found.histogram.items()),
            infinite=found.infinite_errors,
        ),
        allowed=settings.allowed,
        would_pass=_would_pass(found, norms),
    )


def rejudged(finding: Finding, found: Deviation, settings: Settings) -> Finding:
    """Return a finding of running text anew, once fewer of its numbers count as mismatches."""
    verdict, message = _verdict(found, {}, replace(settings, l2=None, log_energy_ratio=None))
    worst = tuple(map(_shortened, found.worst))
    return replace(
        finding, verdict=verdict, message=message, mismatches=found.mismatches, worst=worst
    )


def _verdict(found: Deviation, norms: dict[str, float], settings: Settings) -> tuple[Verdict, str]:
    def share(count: int) -> str:
        if found.count == 1:
            return "the value differs"
        verb = "differs" if count == 1 else "differ"
        return f"{count:,} of {found.count:,} values {verb}"

    if not found.differing:
        return Verdict.IDENTICAL, "the same bits"
    if found.mismatches:
        fixed = replace(settings, noise=None).allowed
        limits = ", ".join(f"{name} {limit:g}" for name, limit in fixed.items())
        if settings.bitwise:
            return Verdict.DIFFERENT, f"{share(found.mismatches)} (bitwise)"
        if found.integers and limits and not settings.integers:
            return Verdict.DIFFERENT, f"{share(found.mismatches)}; integers must be equal"
        beyond = f" beyond {limits}" if limits and found.unlike < found.mismatches else ""
        return Verdict.DIFFERENT, share(found.mismatches) + beyond
    for name, limit in (("l2", settings.l2), ("log_energy_ratio", settings.log_energy_ratio)):
        if limit is not None and abs(norms[name]) > limit:
            return Verdict.DIFFERENT, f"{name} is {norms[name]:.3g}, beyond {limit:g}"
    return Verdict.CLOSE, f"{share(found.differing)}, within the rules"


def _would_pass(found: Deviation, norms: dict[str, float]) -> dict[str, float]:
    """Return the smallest value of each tolerance that would pass by itself."""
    if found.unlike:
        return {}
    limits = {
        "atol": found.max_abs,
        "rtol": found.max_rel,
        "ulp": found.max_ulp if found.max_ulp < 2**63 else math.inf,
        "scaled": found.scaled,
        **{name: abs(norm) for name, norm in norms.items()},
    }
    finite = {name: limit for name, limit in limits.items() if limit < math.inf}
    return {**finite, "integers": True} if found.integers else finite


def _shortened(sample: Sample) -> Sample:
    """Cut long texts down to the part where they begin to differ."""
    reference, candidate = (
        repr(side) if isinstance(side, bytes) else side
        for side in (sample.reference, sample.candidate)
    )
    if not (isinstance(reference, str) and isinstance(candidate, str)):
        return sample
    shared = os.path.commonprefix([reference, candidate])  # noqa: RUF071
    start = max(len(shared) - _TEXT_SHOWN // 2, 0)

    def cut(text: str) -> str:
        stop = start + _TEXT_SHOWN
        before = "..." if start > 0 else ""
        after = "..." if len(text) > stop else ""
        return before + text[start:stop] + after

    return replace(sample, reference=cut(reference), candidate=cut(candidate))
