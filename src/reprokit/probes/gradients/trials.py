"""Tries the claimed derivatives of one function along random lines, one input leaf at a time.

A JVP is held against the finite difference J v, and a VJP by <w, J v> = <J* w, v>.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.errors import explain
from reprokit.core.place import Place, path_of
from reprokit.core.probe_details import TaylorTest
from reprokit.core.result import Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.probes.gradients import differences
from reprokit.probes.gradients.derivatives import Arrays, Claim, Problem, on_host
from reprokit.probes.gradients.differences import BITS, SAFETY, Ladder, Slope, largest

OWN, ALIKE, BAND = "own", "alike", "band"
"""The kinds of line. Each element moves by its own size; all move alike; those of one size move."""
_MOST_BANDS = 8

Key = tuple[str, Place, Place]
"""The name of a claim, the place of an input, and that of an output."""


class Flaw(NamedTuple):
    """What keeps a claim from being tried."""

    verdict: Verdict
    reason: str
    message: str


@dataclass
class Trial:
    claimed: Values
    slope: Slope | None
    epsilon: float
    settings: Settings
    taylor: TaylorTest
    line: str
    typical: float
    """The claim's size along most such lines: on this one its terms may happen to cancel."""
    size: float = field(init=False)
    allowed: float = field(init=False)

    def __post_init__(self) -> None:
        self.size = largest(self.slope.value) if self.slope else 0.0
        error = self.slope.error if self.slope else np.inf
        self.allowed = self._allowance(max(self.size, self.typical), error)

    @property
    def rtol(self) -> float:
        """For the claim's own rounding, and the residual of a solver that made it."""
        given = self.settings.rtol
        return max(1e-7, 1000 * self.epsilon) if given is None else given

    @property
    def sharp(self) -> bool:
        """It agrees, and larger steps could show no more."""
        close = self.slope is not None and SAFETY * self.slope.error < 10 * self.rtol * self.size
        return close and self.verdict(0) is Verdict.CLOSE

    def verdict(self, overall: float) -> Verdict:
        """`overall` is the largest derivative of this output along any line."""
        if not (slope := self.slope):
            return Verdict.ERROR
        if not largest(self.claimed - slope.value) <= self.allowed:
            return Verdict.ERROR if self.contradicted or slope.rough else Verdict.DIFFERENT
        scale = max(self.size, self.typical)
        if scale <= self.allowed:  # zero as far as can be told, and so with no scale of its own
            if not (slope.variation or self.claimed.any()):
                return Verdict.CLOSE
            negligible = largest(self.claimed) <= 100 * self.epsilon * overall
            scale = max(slope.variation, overall * negligible)
        enough = max(self._resolution * scale, self.settings.atol or 0)
        return Verdict.CLOSE if SAFETY * slope.error <= enough else Verdict.ERROR

    @property
    def contradicted(self) -> bool:
        """Larger steps clearly bear the claim out, though smaller ones do not."""
        return any(
            largest(self.claimed - value) <= self._allowance(largest(value), error)
            and SAFETY * error <= 0.1 * largest(value)
            for value, error in (self.slope.others if self.slope else ())
        )

    @property
    def _resolution(self) -> float:
        """A check that could miss a larger fault than this has not told."""
        return float(max(self.epsilon**0.25, self.rtol))

    def _allowance(self, size: float, error: float) -> float:
        return SAFETY * error + max(self.rtol * size, self.settings.atol or 0)


def overall_verdict(trials: list[Trial], overall: float) -> tuple[Verdict, Trial]:
    """With the trial that tells it. One line that disagrees is a fault.

    Small elements hardly move on lines of their own size, so a pass needs another kind of line too.
    """
    lines: dict[str, list[tuple[Verdict, Trial]]] = {OWN: [], ALIKE: [], BAND: []}
    for trial in trials:
        lines[trial.line].append((trial.verdict(overall), trial))
    every = [*lines[OWN], *lines[BAND], *lines[ALIKE]]
    passed = {line: [verdict is Verdict.CLOSE for verdict, _ in lines[line]] for line in lines}
    others = passed[BAND] or [all(passed[OWN])]
    enough = any(passed[OWN]) and (any(passed[ALIKE]) or all(others))
    order = [Verdict.DIFFERENT, *([Verdict.CLOSE] if enough else []), Verdict.ERROR]
    found = (pair for verdict in order for pair in every if pair[0] is verdict)
    return next(found, (Verdict.ERROR, trials[0]))


def draw(random: np.random.Generator, values: Values, scale: Any = 1.0) -> Values:
    """Elements of either sign, between a half and a whole `scale`, so that each of them counts."""

    def part() -> Any:
        sizes = random.integers(2 ** (BITS - 1), 2**BITS, values.shape, endpoint=True) / 2**BITS
        return sizes * random.choice([-1, 1], values.shape) * scale

    return np.asarray(part() + 1j * part() if values.dtype.kind == "c" else part(), values.dtype)


def real(values: Values) -> Values:
    """A complex array is a real one of twice the size."""
    wide = np.ravel(values).astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    return wide.view(np.float64)


class _Claimed(NamedTuple):
    slope: Values
    weight: Values | None
    """What makes the output one number, for a VJP."""
    typical: float


class Examiner:
    def __init__(
        self,
        problem: Problem,
        random: np.random.Generator,
        settings: Callable[[Key], Settings | None],
    ) -> None:
        """`settings` gives None for what a rule sets aside."""
        self.trials: dict[Key, list[Trial]] = defaultdict(list)
        self.flaws: dict[tuple[str, Place], Flaw] = {}
        self._problem, self._random, self._settings = problem, random, settings
        self._point = list(problem.inputs.values())
        self._outputs = {place: real(y) for place, y in problem.outputs.items() if y.size}

    def run(self) -> None:
        problem = self._problem
        for line in (OWN, OWN, ALIKE):
            weights = {place: draw(self._random, y) for place, y in problem.outputs.items()}
            pulled = {
                (name, output): self._claimed(name, claim, _only(weights, output), problem.inputs)
                for name, claim in problem.reverse.items()
                for output in self._outputs
            }
            for place, x in problem.inputs.items():
                names = (*problem.forward, *problem.reverse)
                keys = [(name, place, y) for name in names for y in self._outputs]
                if not (x.size and any(map(self._settings, keys))):
                    continue
                sizes = _sizes(x)
                scale = np.full(x.shape, sizes.max()) if line == ALIKE else sizes
                if not self._along(place, line, scale, weights, pulled) and line == ALIKE:
                    for band in _bands(sizes, _epsilon(x)):
                        self._along(place, BAND, band, weights, pulled)

    def _along(
        self,
        place: Place,
        line: str,
        scale: Values,
        weights: Mapping[Place, Values],
        pulled: Mapping[tuple[str, Place], Mapping[Place, Values]],
    ) -> bool:
        """Whether every claim was borne out."""
        problem, x = self._problem, self._problem.inputs[place]
        direction = draw(self._random, x, scale)
        vector = _only({**problem.inputs, place: direction}, place)
        claims: dict[Key, _Claimed] = {}
        for name, claim in problem.forward.items():
            for output, pushed in self._claimed(name, claim, vector, problem.outputs).items():
                claims[name, place, output] = _Claimed(real(pushed), None, 0.0)
        for (name, output), products in pulled.items():
            if place in products:
                product, weight = products[place], weights[output]
                if not problem.adjoint:
                    product, weight = product.conj(), weight.conj()
                terms = real(product) * real(direction)
                typical = _norm(terms) if np.isfinite(terms).all() else 0.0
                claims[name, place, output] = _Claimed(
                    terms.sum(keepdims=True), real(weight), typical
                )
        rows: list[list[dict[Place, Values]]] = []
        found: dict[Key, Trial] = {}
        for steps in Ladder(_epsilon(x)).stages(float(scale.max())):
            rows += [[self._at(vector, h), self._at(vector, -h)] for h in steps[len(rows) :]]
            found = dict(self._tried(line, claims, steps, rows))
            if all(trial.sharp for trial in found.values()):
                break
        for key, trial in found.items():
            self.trials[key].append(trial)
        return all(trial.verdict(0) is Verdict.CLOSE for trial in found.values())

    def _tried(
        self,
        line: str,
        claims: Mapping[Key, _Claimed],
        steps: list[float],
        rows: list[list[dict[Place, Values]]],
    ) -> Iterator[tuple[Key, Trial]]:
        for key, (claimed, weight, typical) in claims.items():
            _, place, output = key
            if output not in self._outputs or not (settings := self._settings(key)):
                continue
            centre, epsilon = self._outputs[output], _epsilon(self._problem.outputs[output])
            ahead, behind = (
                np.array([row[side][output] for row in rows]) - centre for side in (0, 1)
            )
            rounding = epsilon * largest(centre)
            if weight is not None:
                ahead, behind = (ahead @ weight)[:, None], (behind @ weight)[:, None]
                rounding = epsilon * _norm(centre)
            slope = differences.slope(steps, ahead, behind, rounding)
            taylor = differences.taylor(steps, ahead, claimed)
            epsilon = max(epsilon, _epsilon(self._problem.inputs[place]))
            yield key, Trial(claimed, slope, epsilon, settings, taylor, line, typical)

    def _at(self, vector: Arrays, step: float) -> dict[Place, Values]:
        """NaN where the step leads out of the function's domain."""
        moved = [
            np.asarray(x + step * v, x.dtype) if v.any() else x
            for x, v in zip(self._point, vector, strict=True)
        ]
        try:
            found = dict(zip(self._problem.outputs, self._problem.evaluate(moved), strict=True))
            return {
                place: real(found[place]).reshape(y.shape) for place, y in self._outputs.items()
            }
        except Exception:
            return {place: np.full_like(y, np.nan) for place, y in self._outputs.items()}

    def _claimed(
        self, name: str, claim: Claim, vector: Arrays, models: Mapping[Place, Values]
    ) -> dict[Place, Values]:
        """Those parts of the product that have the shape and type of their models."""
        try:
            product = {place: on_host(leaf) for place, leaf in claim(self._point, vector).items()}
        except Exception as error:
            self.flaws[name, ()] = Flaw(Verdict.ERROR, "raised", f"it raised {explain(error)}")
            return {}
        for place in product.keys() | models.keys():
            if place not in product or place not in models:
                side = "candidate" if place in product else "reference"
                has = f"{'has' if place in product else 'lacks'} {path_of(place)}"
                flaw = (
                    f"only_in_{side}",
                    f"the derivative {has}; give it the structure that it is of",
                )
            elif product[place].shape != models[place].shape:
                flaw = "shape", f"shape {models[place].shape} against {product[place].shape}"
            elif product[place].dtype != models[place].dtype:
                flaw = "dtype", f"{models[place].dtype} against {product[place].dtype}"
            else:
                continue
            self.flaws[name, place] = Flaw(Verdict.DIFFERENT, *flaw)
            product.pop(place, None)
        return product


def _norm(values: Values) -> float:
    return float(np.hypot.reduce(values, initial=0))


def _sizes(x: Values) -> Values:
    """The power of two below each element; for a zero, that below the largest."""
    sizes = np.abs(x).astype(np.float64)
    zero = sizes < np.finfo(x.dtype).tiny / _epsilon(x) ** 2
    return np.asarray(2 ** np.floor(np.log2(np.where(zero, largest(sizes * ~zero) or 1.0, sizes))))


def _bands(sizes: Values, epsilon: float) -> list[Values]:
    """Scales that move only the elements of about one size; none if all are so."""
    depths = np.log2(sizes.max() / sizes)
    numbers = depths // max(-np.log2(epsilon) / 4, (depths.max() + 1) / _MOST_BANDS)
    return [sizes * (numbers == n) for n in np.unique(numbers)] if numbers.any() else []


def _only(arrays: Mapping[Place, Values], kept: Place) -> list[Values]:
    return [x if place == kept else np.zeros_like(x) for place, x in arrays.items()]


def _epsilon(values: Values) -> float:
    return max(float(np.finfo(values.dtype).eps), 2.0**-52)
