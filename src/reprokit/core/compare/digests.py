"""Hashes in place of values, for results that are too large to keep."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from reprokit.core.align.aligner import needs_both_sides
from reprokit.core.blocks import Shape, grid
from reprokit.core.result import Finding, Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import NUMBER, Array, Digest, Lines, Node, Values

_EXACT = 2**53


def of(node: Array | Lines) -> Digest:
    """Hash a leaf's values, and note their minimum, maximum and mean."""
    hashes = _Hashes()
    if isinstance(node, Lines):
        count = 0
        for line in node.read():
            count += 1
            hashes.words.update(ascii(line.words).encode())
            hashes.add(np.array(line.values, dtype=object), numeric=True)
        return hashes.digest(node, "lines", (count,))
    for block in grid(node.shape):
        hashes.add(node.flat(block), numeric=node.numeric)
    digest = hashes.digest(node, node.type, node.shape)
    return replace(digest, incidental=node.incidental, dimensions=node.dimensions)


class _Hashes:
    """Running hashes, one for each kind of content, so that where blocks end does not show."""

    def __init__(self) -> None:
        from hashlib import sha256

        self.numbers, self.words, self.masks, self.signs, self.whole = (sha256() for _ in range(5))
        self.count = self.finite = 0
        self.inexact = False
        self.low, self.high, self.total = math.inf, -math.inf, 0.0

    def add(self, values: Values, *, numeric: bool) -> None:
        mask = np.ma.getmaskarray(values)
        self.masks.update((np.flatnonzero(mask) + self.count).astype("<i8").tobytes())
        start, self.count = self.count, self.count + len(values)
        values = np.ma.getdata(values)[~mask]
        if not numeric and values.dtype.kind in "biumM":
            self.numbers.update(values.astype("<i8").tobytes())
        elif not numeric:
            self.words.update("".join(f"{item!a}," for item in values.tolist()).encode())
        else:
            positions = np.flatnonzero(~mask) + start
            if values.dtype.kind == "c":
                values = np.stack([values.real, values.imag], axis=-1).ravel()
                positions = positions.repeat(2)
            self._add_numbers(values, positions)

    def _add_numbers(self, values: Values, positions: Values) -> None:
        with np.errstate(all="ignore"):
            rounded = np.array(
                [_nearest_float(x) for x in values] if values.dtype.kind == "O" else values, "<f8"
            )
        for i, exact in _beyond_float64(values, rounded):
            self.words.update(f"{positions[i]}={exact},".encode())
        kind = values.dtype.kind
        if kind == "f" or (kind == "O" and not all(isinstance(x, int) for x in values)):
            self.inexact = True
        signed = np.signbit(rounded) & ((rounded == 0) | np.isnan(rounded))
        self.signs.update(positions[signed].astype("<i8").tobytes())
        self.numbers.update(
            np.where(np.isnan(rounded), np.nan, rounded + 0.0).astype("<f8").tobytes()
        )
        finite = rounded[np.isfinite(rounded)]
        if len(finite):
            self.low, self.high = min(self.low, finite.min()), max(self.high, finite.max())
            self.total += float((finite / 2.0**64).sum())
            self.finite += len(finite)

    def digest(self, node: Node, type: str, shape: Shape) -> Digest:
        self.whole.update(b"".join(h.digest() for h in (self.numbers, self.words, self.masks)))
        figures = {}
        if self.finite:
            mean = self.total / self.finite * 2.0**64
            figures = {"min": float(self.low), "max": float(self.high), "mean": mean}
        return Digest(
            children=node.children,
            warning=node.warning,
            skipped=node.skipped,
            undecoded=node.undecoded,
            type=type,
            shape=shape,
            values=self.whole.hexdigest()[:32],
            signs=self.signs.hexdigest()[:8],
            inexact=self.inexact,
            figures=figures,
        )


def _nearest_float(number: object) -> float:
    try:
        return float(number)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf


def _beyond_float64(values: Values, rounded: Values) -> Iterator[tuple[int, Fraction]]:
    """Yield the position and exact value of each number that float64 rounds."""
    if values.dtype.kind in "iu":
        suspects = np.flatnonzero(abs(rounded) >= _EXACT)
    elif values.dtype.kind == "O" or values.itemsize > 8:
        suspects = np.flatnonzero((values != rounded) & ~np.isnan(rounded))
    else:
        return
    for i in map(int, suspects):
        value = int(values[i]) if values.dtype.kind in "iu" else values[i]
        if value != float(rounded[i]):
            yield i, Fraction(*value.as_integer_ratio())


def judge(path: str, reference: Digest, candidate: Digest, settings: Settings) -> Finding:
    """Compare two digests. Where a tolerance might excuse a difference, that is an error."""
    if reference.shape != candidate.shape:
        message = f"shape {reference.shape} against {candidate.shape}"
        return Finding(path, Verdict.DIFFERENT, "shape", message)
    names = zip(reference.dimensions, candidate.dimensions, strict=False)
    if any(one and other and one != other for one, other in names):
        message = f"dimensions {reference.dimensions} against {candidate.dimensions}"
        return Finding(path, Verdict.DIFFERENT, "shape", message)
    types = {reference.type, candidate.type}
    retyped = len(types) > 1 and not (NUMBER in types and reference.figures and candidate.figures)
    if retyped and (settings.bitwise or not (settings.any_dtype and reference.figures)):
        return Finding(
            path, Verdict.DIFFERENT, "dtype", f"{reference.type} against {candidate.type}"
        )
    if reference.values == candidate.values:
        if reference.signs == candidate.signs and not retyped:
            return Finding(path, Verdict.IDENTICAL, "values", "the same hash")
        verdict = Verdict.DIFFERENT if settings.bitwise else Verdict.CLOSE
        return Finding(path, verdict, "values", "equal values, but their bits differ")
    changes = ", ".join(
        f"{name} {value!r} against {candidate.figures.get(name)!r}"
        for name, value in reference.figures.items()
        if value != candidate.figures.get(name)
    )
    message = f"the hashes differ ({changes})" if changes else "the hashes differ"
    lenient = (settings.allowed or needs_both_sides(settings)) and not settings.bitwise
    if lenient and (
        reference.inexact or candidate.inexact or (settings.integers and reference.figures)
    ):
        advice = (
            "a fingerprint holds only hashes, to which no tolerance applies, so compare with the "
            "values themselves"
        )
        return Finding(path, Verdict.ERROR, "fingerprint", f"{message}; {advice}")
    return Finding(path, Verdict.DIFFERENT, "fingerprint", message)
