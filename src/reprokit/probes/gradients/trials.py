"""Tries the claimed derivatives of one function along random lines, one input leaf at a time.

A JVP is compared with the finite difference J v, and a VJP by <w, J v> = <J* w, v>.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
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
_SMALL_ELEMENT = 1 / 16
"""Beside larger elements, a fault must still be seen as well as in a derivative of this size."""
_PART_SLACK = 100
"""A part's default tolerance is so many times the whole's."""
_LARGE_ELEMENT = 16
"""By default, larger derivatives elsewhere in its leaf excuse no more in a part than this one."""


class Direction(Enum):
    """How far each element of an input moves along a random line."""

    RELATIVE = auto()
    """Each moves in proportion to its own size."""
    UNIFORM = auto()
    """All move about as far as the largest."""
    BAND = auto()
    """Only those of about one size move."""
    PART = auto()
    """Only a part moves, or only a part of the output is looked at."""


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


class Part(NamedTuple):
    """What a trial of a part is told about it, and about the whole."""

    words: str
    seen: Values | None
    """Which elements of the output are looked at, if not all."""
    noise: Values
    """That of each real number in the output. A part may move too little to show it."""
    element: float
    """A typical element of the whole derivative."""


def relative_tolerance(settings: Settings, epsilon: float) -> float:
    """Return the tolerance for a claim's own rounding and any solver's residual."""
    return max(1e-7, 1000 * epsilon) if settings.rtol is None else settings.rtol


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
    reach: float
    """How far a typical element moves along the line."""
    elements: int
    """How many the input or the output has, whichever is larger."""
    part: Part | None = None
    only_rounding: bool = False
    """Whether the function is a derivative that cancels to rounding errors, as the claim does."""
    size: float = field(init=False)
    allowed: float = field(init=False)

    def __post_init__(self) -> None:
        self.size = largest(self.slope.value) if self.slope else 0.0
        error = self.slope.error if self.slope else np.inf
        self.allowed = self._allowance(max(self.size, self.typical), error)

    @property
    def rtol(self) -> float:
        """The relative tolerance, for the claim's own rounding and any solver's residual."""
        return relative_tolerance(self.settings, self.epsilon)

    @property
    def is_zero(self) -> bool:
        """Whether the derivative is zero, as far as can be told."""
        return self.only_rounding or max(self.size, self.typical) <= self.allowed

    @property
    def element(self) -> float:
        """The size of a typical element of the derivative."""
        whole = max(self.typical, _norm(self.slope.value) if self.slope else 0.0)
        return whole / math.sqrt(self.elements) / self.reach

    @property
    def missed(self) -> float:
        """About the largest fault in one element that passes, as a share of a typical element."""
        return self.allowed / self.reach / self.element if self.element else math.inf

    @property
    def may_hide_an_element(self) -> bool:
        """Whether what is left unexplained could be a fault in one element that matters."""
        if not self.slope or self.elements == 1:
            return False
        doubt = largest(self.claimed - self.slope.value) + SAFETY * self.slope.error
        element = _SMALL_ELEMENT if self.is_zero else min(self.element, _SMALL_ELEMENT)
        return doubt > self._resolution * element * self.reach

    @property
    def is_conclusive(self) -> bool:
        """Whether the claim agrees so closely that larger steps could show no more."""
        close = self.slope is not None and SAFETY * self.slope.error < 10 * self.rtol * self.size
        return close and self.verdict(0) is Verdict.CLOSE

    def verdict(self, overall: float) -> Verdict:
        """Judge the claim. `overall` is the largest derivative of this output along any line."""
        verdict = self._by_differences(overall)
        return Verdict.CLOSE if verdict is Verdict.ERROR and self.only_rounding else verdict

    def _by_differences(self, overall: float) -> Verdict:
        slope = self.slope
        if not slope:
            return Verdict.ERROR
        if not largest(self.claimed - slope.value) <= self.allowed:
            return Verdict.ERROR if self.contradicted or slope.rough else Verdict.DIFFERENT
        scale = max(self.size, self.typical)
        if self.is_zero:  # and so with no scale of its own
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
        relative = self.rtol * size
        if self.part:
            whole = self.part.element * self.reach
            excused = self.rtol * whole
            if self.settings.rtol is None:
                relative *= _PART_SLACK
                excused = min(excused, self.rtol * _LARGE_ELEMENT * self.reach)
            relative = max(relative, excused, 100 * self.epsilon * whole)
        return SAFETY * error + max(relative, self.settings.atol or 0)


def overall_verdict(trials: list[Trial], overall: float) -> tuple[Verdict, Trial]:
    """Return the verdict of all trials of one derivative, and the trial that shows it.

    One line that disagrees is a fault. Small elements hardly move along a relative line, so a pass
    needs another kind of line too.
    """
    relative, uniform, bands, parts = (
        [(trial.verdict(overall), trial) for trial in trials if trial.line is line]
        for line in Direction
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
        for verdict, trial in (*relative, *bands, *uniform, *parts):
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


class Line:
    """A random line along which one input moves, and the function's changes along it."""

    def __init__(
        self, problem: Problem, place: Place, scale: Values, random: np.random.Generator
    ) -> None:
        x = problem.inputs[place]
        self.place, self.scale, self.direction = place, scale, draw(random, x, scale)
        self.vector = _zero_except({**problem.inputs, place: self.direction}, place)
        self.reach = float(np.median(np.extract(scale > 0, abs(self.direction))))
        self.stages = StepSizes(precision(x)).stages(float(scale.max()))
        self._problem = problem
        self._centre = {name: real(y) for name, y in problem.outputs.items() if y.size}
        self._rows: list[tuple[dict[Place, Values], dict[Place, Values]]] = []

    def sampled(self, output: Place, steps: list[float]) -> tuple[Values, Values]:
        """Return an output's change ahead and behind, in a row for each step of a stage."""
        self._rows += [(self._evaluate(h), self._evaluate(-h)) for h in steps[len(self._rows) :]]
        ahead, behind = (
            np.array([row[side][output] for row in self._rows[: len(steps)]]) for side in (0, 1)
        )
        return ahead - self._centre[output], behind - self._centre[output]

    def changes(self, output: Place) -> Values:
        """Return how far each element of an output moves over one middling step."""
        ahead, behind = self.sampled(output, self.stages[0])
        y = self._problem.outputs[output]
        parts = np.abs(ahead[-1] - behind[-1]).reshape(y.size, -1)
        return np.reshape(parts.max(axis=1), y.shape)

    def noise(self, output: Place) -> Values:
        """Return the noise of each real number in an output."""
        rounding = precision(self._problem.outputs[output]) * abs(self._centre[output])
        return np.maximum(rounding, differences.noises(*self.sampled(output, self.stages[0])))

    def _evaluate(self, step: float) -> dict[Place, Values]:
        """Return the outputs one step along the line, or NaN if the function raises there."""
        moved = [
            np.asarray(x + step * self.direction, x.dtype) if place == self.place else x
            for place, x in self._problem.inputs.items()
        ]
        try:
            found = dict(zip(self._problem.outputs, self._problem.evaluate(moved), strict=True))
            return {place: real(found[place]).reshape(y.shape) for place, y in self._centre.items()}
        except Exception:
            return {place: np.full_like(y, np.nan) for place, y in self._centre.items()}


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
        self.problem, self._random, self._settings = problem, random, settings
        self._point = list(problem.inputs.values())
        self._outputs = {place: real(y) for place, y in problem.outputs.items() if y.size}

    def run(self) -> None:
        """Try each input along two relative lines and a uniform one.

        Where the uniform line does not pass, try the elements of each size apart.
        """
        problem = self.problem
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
                sizes = element_sizes(x)
                scale = np.full(x.shape, sizes.max()) if line is Direction.UNIFORM else sizes
                passed = self._try_line(place, line, scale, weights, vjps)
                if not passed and line is Direction.UNIFORM:
                    for band in _bands(sizes, precision(x)):
                        self._try_line(place, Direction.BAND, band, weights, vjps)

    def vjp(self, key: TrialKey, weight: Values) -> Values | None:
        """Return a reverse claim's product with a weight for one output, or else None."""
        problem = self.problem
        if key.claim not in problem.reverse:
            return None
        vector = _zero_except({**problem.outputs, key.output: weight}, key.output)
        claim = problem.reverse[key.claim]
        return self._product(key.claim, claim, vector, problem.inputs).get(key.input)

    def try_part(
        self, line: Line, key: TrialKey, weight: Values, vjp: Values | None, part: Part
    ) -> Trial | None:
        """Try one claim on a part. For a reverse claim, `vjp` is its product with the weight."""
        if vjp is None:
            claims = (
                self._forward_slopes(line, key.claim) if key.claim in self.problem.forward else {}
            )
        else:
            claims = {key: self._reverse_slope(line, vjp, weight)}
        if key not in claims:
            return None
        return self._try_claims(line, Direction.PART, {key: claims[key]}, part).get(key)

    def _try_line(
        self,
        place: Place,
        kind: Direction,
        scale: Values,
        weights: Mapping[Place, Values],
        vjps: Mapping[tuple[str, Place], Mapping[Place, Values]],
    ) -> bool:
        """Try all claims along one random line, and return whether they all passed."""
        line = Line(self.problem, place, scale, self._random)
        claims: dict[TrialKey, _ClaimedSlope] = {}
        for name in self.problem.forward:
            claims |= self._forward_slopes(line, name)
        for (name, output), products in vjps.items():
            if place in products:
                slope = self._reverse_slope(line, products[place], weights[output])
                claims[TrialKey(name, place, output)] = slope
        found = self._try_claims(line, kind, claims, None)
        for key, trial in found.items():
            self.trials[key].append(trial)
        return all(trial.verdict(0) is Verdict.CLOSE for trial in found.values())

    def _forward_slopes(self, line: Line, name: str) -> dict[TrialKey, _ClaimedSlope]:
        jvps = self._product(name, self.problem.forward[name], line.vector, self.problem.outputs)
        return {
            TrialKey(name, line.place, output): _ClaimedSlope(real(jvp), None, 0.0)
            for output, jvp in jvps.items()
        }

    def _reverse_slope(self, line: Line, product: Values, weight: Values) -> _ClaimedSlope:
        if not self.problem.adjoint:
            product, weight = product.conj(), weight.conj()
        terms = real(product) * real(line.direction)
        typical = _norm(terms) if np.isfinite(terms).all() else 0.0
        return _ClaimedSlope(terms.sum(keepdims=True), real(weight), typical)

    def _try_claims(
        self,
        line: Line,
        kind: Direction,
        claims: Mapping[TrialKey, _ClaimedSlope],
        part: Part | None,
    ) -> dict[TrialKey, Trial]:
        """Return a trial of each claim, with ever larger steps until none is in doubt."""
        found: dict[TrialKey, Trial] = {}
        for steps in line.stages:
            for key, claim in claims.items():
                settings = self._settings(key) if key.output in self._outputs else None
                if settings:
                    found[key] = self._trial(line, kind, steps, key.output, claim, settings, part)
            if all(trial.is_conclusive for trial in found.values()):
                break
        return found

    def _trial(
        self,
        line: Line,
        kind: Direction,
        steps: list[float],
        output: Place,
        claim: _ClaimedSlope,
        settings: Settings,
        part: Part | None,
    ) -> Trial:
        claimed, weight, typical = claim
        x, y = self.problem.inputs[line.place], self.problem.outputs[output]
        ahead, behind = line.sampled(output, steps)
        noise = part.noise if part else precision(y) * self._outputs[output]
        if part and part.seen is not None:
            seen = np.repeat(part.seen.ravel(), noise.size // y.size)
            ahead, behind, noise = ahead[:, seen], behind[:, seen], noise[seen]
            if weight is None:
                claimed = claimed[seen]
            else:
                weight = weight[seen]
        rounding = largest(noise)
        if weight is not None:
            ahead, behind = (ahead @ weight)[:, None], (behind @ weight)[:, None]
            rounding = _norm(noise)
        slope = differences.slope(steps, ahead, behind, rounding)
        taylor = differences.taylor(steps, ahead, claimed)
        epsilon, elements = max(precision(x), precision(y)), max(x.size, y.size)
        found = (self._outputs[output], ahead, behind, claimed)
        only_rounding = all(largest(one) < 100 * epsilon * self.problem.terms for one in found)
        return Trial(
            claimed,
            slope,
            epsilon,
            settings,
            taylor,
            kind,
            typical,
            line.reach,
            elements,
            part,
            only_rounding,
        )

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
                    f"the derivative {has}; a gradient or VJP must be nested like the arguments, "
                    "and a JVP like the result",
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
    top = largest(values)  # scaled, so that no square overflows
    return top * float(np.linalg.norm(values / top)) if 0 < top < np.inf else top


def element_sizes(x: Values) -> Values:
    """Return the power of two below each element; for a zero, that below the largest."""
    sizes = np.abs(x).astype(np.float64)
    zero = sizes < np.finfo(x.dtype).tiny / precision(x) ** 2
    sizes = np.where(zero, largest(sizes[~zero]) or 1.0, sizes)
    return np.asarray(2 ** np.floor(np.log2(sizes)))


def _bands(sizes: Values, epsilon: float) -> list[Values]:
    """Return scales that each move only the elements of about one size; none if all are so."""
    depths = np.log2(sizes.max() / sizes)
    numbers = depths // max(-np.log2(epsilon) / 4, (depths.max() + 1) / _MOST_BANDS)
    return [np.where(numbers == n, sizes, 0.0) for n in np.unique(numbers)] if numbers.any() else []


def _zero_except(arrays: Mapping[Place, Values], kept: Place) -> list[Values]:
    return [x if place == kept else np.zeros_like(x) for place, x in arrays.items()]


def precision(values: Values) -> float:
    """Return the epsilon of an array's type, but none finer than that of float64."""
    return max(float(np.finfo(values.dtype).eps), 2.0**-52)
