"""Random lines along which one input moves, and the function's changes along them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from reprokit.core.place import Place
from reprokit.core.tree import Values
from reprokit.probes.gradients import differences
from reprokit.probes.gradients.derivatives import Problem
from reprokit.probes.gradients.differences import BITS, StepSizes, largest

_MOST_BANDS = 8


class Line:
    """A random line along which one input moves, and the function's changes along it."""

    def __init__(
        self, problem: Problem, place: Place, scale: Values, random: np.random.Generator
    ) -> None:
        x = problem.inputs[place]
        self.place, self.scale, self.direction = place, scale, draw(random, x, scale)
        self.vector = zero_except({**problem.inputs, place: self.direction}, place)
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


def element_sizes(x: Values) -> Values:
    """Return the power of two below each element; for a zero, that below the largest."""
    sizes = np.abs(x).astype(np.float64)
    zero = sizes < np.finfo(x.dtype).tiny / precision(x) ** 2
    sizes = np.where(zero, largest(sizes[~zero]) or 1.0, sizes)
    return np.asarray(2 ** np.floor(np.log2(sizes)))


def scales_by_size(sizes: Values, epsilon: float) -> list[Values]:
    """Return scales that each move only the elements of about one size; none if all are so."""
    depths = np.log2(sizes.max() / sizes)
    numbers = depths // max(-np.log2(epsilon) / 4, (depths.max() + 1) / _MOST_BANDS)
    return [np.where(numbers == n, sizes, 0.0) for n in np.unique(numbers)] if numbers.any() else []


def zero_except(arrays: Mapping[Place, Values], kept: Place) -> list[Values]:
    """List the arrays, with zeros in place of all but one."""
    return [x if place == kept else np.zeros_like(x) for place, x in arrays.items()]


def precision(values: Values) -> float:
    """Return the epsilon of an array's type, but none finer than that of float64."""
    return max(float(np.finfo(values.dtype).eps), 2.0**-52)
