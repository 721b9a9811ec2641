"""Tries the claimed derivatives of one function along random lines, one input leaf at a time.

A JVP is compared with the finite difference J v, and a VJP by <w, J v> = <J* w, v>.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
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
from reprokit.probes.gradients.differences import BITS, SAFETY, Slope, StepSizes, largest

_MOST_BANDS = 8


class Direction(Enum):
    """How far each element of an input moves along a random line."""

    RELATIVE = auto()
    """Each moves in proportion to its own size."""
    UNIFORM = auto()
    """All move about as far as the largest."""
    BAND = auto()
    """Only those of about one size move."""


class TrialKey(NamedTuple):
    """Which derivative is tried: that of one claim, by one input, of one output."""

    claim: str
    input: Place
    output: Place


class Obstacle(NamedTuple):
    """What keeps a claim from being tried, such as an exception or a wrong shape."""

    verdict: Verdict
    reason: str
    message: str


@dataclass
class Trial:
    """A claimed derivative along one line, beside the finite difference along it."""

    claimed: Values
    slope: Slope | None
    epsilon: float
    settings: Settings
    taylor: TaylorTest
    line: Direction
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
        """The relative tolerance, for the claim's own rounding and any solver's residual."""
        given = self.settings.rtol
        return max(1e-7, 1000 * self.epsilon) if given is None else given

    @property
    def is_conclusive(self) -> bool:
        """Whether the claim agrees so closely that larger steps could show no more."""
        close = self.slope is not None and SAFETY * self.slope.error < 10 * self.rtol * self.size
        return close and self.verdict(0) is Verdict.CLOSE

    def verdict(self, overall: float) -> Verdict:
        """Judge the claim. `overall` is the largest derivative of this output along any line."""
        slope = self.slope
        if not slope:
            return Verdict.ERROR
        if not largest(self.claimed - slope.value) <= self.allowed:
            return Verdict.ERROR if self.contradicted or slope.rough else Verdict.DIFFERENT
        scale = max(self.size, self.typical)
        if scale <= self.allowed:  # zero as far as can be told, and so with no scale of its own
            if not (slope.variation or self.claimed.any()):
                return Verdict.CLOSE
            scale = slope.variation
            if largest(self.claimed) <= 100 * self.epsilon * overall:
                scale = max(scale, overall)
        enough = max(self._resolution * scale, self.settings.atol or 0)
        return Verdict.CLOSE if SAFETY * slope.error <= enough else Verdict.ERROR

    @property
    def contradicted(self) -> bool:
        """Whether larger steps clearly confirm the claim, though smaller ones do not."""
        return any(
            largest(self.claimed - value) <= self._allowance(largest(value), error)
            and SAFETY * error <= 0.1 * largest(value)
            for value, error in (self.slope.others if self.slope else ())
        )

    @property
    def _resolution(self) -> float:
        """The largest relative fault that a check may miss and still pass."""
        return float(max(self.epsilon**0.25, self.rtol))

    def _allowance(self, size: float, error: float) -> float:
        return SAFETY * error + max(self.rtol * size, self.settings.atol or 0)


def overall_verdict(trials: list[Trial], overall: float) -> tuple[Verdict, Trial]:
    """Return the verdict of all trials of one derivative, and the trial that shows it.

    One line that disagrees is a fault. Small elements hardly move along a relative line, so a pass
    needs another kind of line too.
    """
    relative, uniform, bands = (
        [(trial.verdict(overall), trial) for trial in trials if trial.line is line]
        for line in (Direction.RELATIVE, Direction.UNIFORM, Direction.BAND)
    )

    def passes(judged: list[tuple[Verdict, Trial]]) -> list[bool]:
        return [verdict is Verdict.CLOSE for verdict, _ in judged]

    # With no bands all elements are of about one size, and the relative lines move them all.
    covers_small = any(passes(uniform)) or all(passes(bands or relative))
    if any(passes(relative)) and covers_small:
        precedence = [Verdict.DIFFERENT, Verdict.CLOSE, Verdict.ERROR]
    else:
        precedence = [Verdict.DIFFERENT, Verdict.ERROR]
    for wanted in precedence:
        for verdict, trial in (*relative, *bands, *uniform):
            if verdict is wanted:
                return verdict, trial
    return Verdict.ERROR, trials[0]


def draw(random: np.random.Generator, values: Values, scale: Any = 1.0) -> Values:
    """Draw random elements of the shape and type of `values`.

    They have either sign, and lie between a half and a whole `scale`, so that each of them counts.
    """

    def part() -> Any:
        sizes = random.integers(2 ** (BITS - 1), 2**BITS, values.shape, endpoint=True) / 2**BITS
        return sizes * random.choice([-1, 1], values.shape) * scale

    return np.asarray(part() + 1j * part() if values.dtype.kind == "c" else part(), values.dtype)


def real(values: Values) -> Values:
    """Flatten to float64. A complex array becomes a real one of twice the size."""
    wide = np.ravel(values).astype(np.complex128 if values.dtype.kind == "c" else np.float64)
    return wide.view(np.float64)


class _ClaimedSlope(NamedTuple):
    """What a claim says that the derivative along one line is."""

    slope: Values
    weight: Values | None
    """For a VJP, the vector w that reduces the output to one number."""
    typical: float


class TrialRunner:
    """Tries every claim of a problem, and collects the `trials` and the `obstacles`.

    `settings` gives a derivative's tolerances, or None if a rule sets it aside.
    """

    def __init__(
        self,
        problem: Problem,
        random: np.random.Generator,
        settings: Callable[[TrialKey], Settings | None],
    ) -> None:
        self.trials: dict[TrialKey, list[Trial]] = defaultdict(list)
        self.obstacles: dict[tuple[str, Place], Obstacle] = {}
        self._problem, self._random, self._settings = problem, random, settings
        self._point = list(problem.inputs.values())
        self._outputs = {place: real(y) for place, y in problem.outputs.items() if y.size}

    def run(self) -> None:
        """Try each input along two relative lines and a uniform one.

        Where the uniform line does not pass, try the elements of each size apart.
        """
        problem = self._problem
        for line in (Direction.RELATIVE, Direction.RELATIVE, Direction.UNIFORM):
            weights = {place: draw(self._random, y) for place, y in problem.outputs.items()}
            vjps = {
                (name, output): self._product(
                    name, claim, _zero_except(weights, output), problem.inputs
                )
                for name, claim in problem.reverse.items()
                for output in self._outputs
            }
            for place, x in problem.inputs.items():
                names = (*problem.forward, *problem.reverse)
                keys = [TrialKey(name, place, y) for name in names for y in self._outputs]
                if not (x.size and any(map(self._settings, keys))):
                    continue
                sizes = _sizes(x)
                scale = np.full(x.shape, sizes.max()) if line is Direction.UNIFORM else sizes
                passed = self._try_line(place, line, scale, weights, vjps)
                if not passed and line is Direction.UNIFORM:
                    for band in _bands(sizes, _epsilon(x)):
                        self._try_line(place, Direction.BAND, band, weights, vjps)

    def _try_line(
        self,
        place: Place,
        line: Direction,
        scale: Values,
        weights: Mapping[Place, Values],
        vjps: Mapping[tuple[str, Place], Mapping[Place, Values]],
    ) -> bool:
        """Try all claims along one random line, and return whether they all passed."""
        problem, x = self._problem, self._problem.inputs[place]
        direction = draw(self._random, x, scale)
        vector = _zero_except({**problem.inputs, place: direction}, place)
        claims: dict[TrialKey, _ClaimedSlope] = {}
        for name, claim in problem.forward.items():
            for output, jvp in self._product(name, claim, vector, problem.outputs).items():
                claims[TrialKey(name, place, output)] = _ClaimedSlope(real(jvp), None, 0.0)
        for (name, output), products in vjps.items():
            if place in products:
                product, weight = products[place], weights[output]
                if not problem.adjoint:
                    product, weight = product.conj(), weight.conj()
                terms = real(product) * real(direction)
                typical = _norm(terms) if np.isfinite(terms).all() else 0.0
                claims[TrialKey(name, place, output)] = _ClaimedSlope(
                    terms.sum(keepdims=True), real(weight), typical
                )
        rows: list[list[dict[Place, Values]]] = []
        found: dict[TrialKey, Trial] = {}
        for steps in StepSizes(_epsilon(x)).stages(float(scale.max())):
            rows += [
                [self._evaluate(vector, h), self._evaluate(vector, -h)] for h in steps[len(rows) :]
            ]
            found = dict(self._make_trials(line, claims, steps, rows))
            if all(trial.is_conclusive for trial in found.values()):
                break
        for key, trial in found.items():
            self.trials[key].append(trial)
        return all(trial.verdict(0) is Verdict.CLOSE for trial in found.values())

    def _make_trials(
        self,
        line: Direction,
        claims: Mapping[TrialKey, _ClaimedSlope],
        steps: list[float],
        rows: list[list[dict[Place, Values]]],
    ) -> Iterator[tuple[TrialKey, Trial]]:
        """Yield a trial of each claim. `rows` holds the outputs at plus and minus each step."""
        for key, (claimed, weight, typical) in claims.items():
            _, place, output = key
            if output not in self._outputs:
                continue
            settings = self._settings(key)
            if not settings:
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

    def _evaluate(self, vector: Arrays, step: float) -> dict[Place, Values]:
        """Return the outputs one step along the vector, or NaN if the function raises there."""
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

    def _product(
        self, name: str, claim: Claim, vector: Arrays, expected: Mapping[Place, Values]
    ) -> dict[Place, Values]:
        """Call a claim, and return the leaves that have the expected shape and type.

        Every other leaf, and an exception, is noted as an obstacle.
        """
        try:
            product = {place: on_host(leaf) for place, leaf in claim(self._point, vector).items()}
        except Exception as error:
            self.obstacles[name, ()] = Obstacle(
                Verdict.ERROR, "raised", f"it raised {explain(error)}"
            )
            return {}
        for place in product.keys() | expected.keys():
            if place not in product or place not in expected:
                side = "candidate" if place in product else "reference"
                has = f"{'has' if place in product else 'lacks'} {path_of(place)}"
                cause = (
                    f"only_in_{side}",
                    f"the derivative {has}; give it the structure that it is of",
                )
            elif product[place].shape != expected[place].shape:
                cause = "shape", f"shape {expected[place].shape} against {product[place].shape}"
            elif product[place].dtype != expected[place].dtype:
                cause = "dtype", f"{expected[place].dtype} against {product[place].dtype}"
            else:
                continue
            self.obstacles[name, place] = Obstacle(Verdict.DIFFERENT, *cause)
            product.pop(place, None)
        return product


def _norm(values: Values) -> float:
    return float(np.hypot.reduce(values, initial=0))


def _sizes(x: Values) -> Values:
    """Return the power of two below each element; for a zero, that below the largest."""
    sizes = np.abs(x).astype(np.float64)
    zero = sizes < np.finfo(x.dtype).tiny / _epsilon(x) ** 2
    sizes = np.where(zero, largest(sizes[~zero]) or 1.0, sizes)
    return np.asarray(2 ** np.floor(np.log2(sizes)))


def _bands(sizes: Values, epsilon: float) -> list[Values]:
    """Return scales that each move only the elements of about one size; none if all are so."""
    depths = np.log2(sizes.max() / sizes)
    numbers = depths // max(-np.log2(epsilon) / 4, (depths.max() + 1) / _MOST_BANDS)
    return [np.where(numbers == n, sizes, 0.0) for n in np.unique(numbers)] if numbers.any() else []


def _zero_except(arrays: Mapping[Place, Values], kept: Place) -> list[Values]:
    return [x if place == kept else np.zeros_like(x) for place, x in arrays.items()]


def _epsilon(values: Values) -> float:
    return max(float(np.finfo(values.dtype).eps), 2.0**-52)
