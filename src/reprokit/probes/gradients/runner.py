"""Tries the claimed derivatives of one function along random lines, one input leaf at a time.

A JVP is compared with the finite difference J v, and a VJP by <w, J v> = <J* w, v>.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from reprokit.core.errors import explain
from reprokit.core.place import Place, path_of
from reprokit.core.result import Verdict
from reprokit.core.rules import Settings
from reprokit.core.tree import Values
from reprokit.probes.gradients import differences
from reprokit.probes.gradients.derivatives import Arrays, Claim, Problem, on_host
from reprokit.probes.gradients.differences import largest, norm
from reprokit.probes.gradients.lines import (
    Line,
    draw,
    element_sizes,
    precision,
    real,
    scales_by_size,
    zero_except,
)
from reprokit.probes.gradients.trials import Direction, Part, Trial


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
                    name, claim, zero_except(weights, output), problem.inputs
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
                    for band in scales_by_size(sizes, precision(x)):
                        self._try_line(place, Direction.BAND, band, weights, vjps)

    def vjp(self, key: TrialKey, weight: Values) -> Values | None:
        """Return a reverse claim's product with a weight for one output, or else None."""
        problem = self.problem
        if key.claim not in problem.reverse:
            return None
        vector = zero_except({**problem.outputs, key.output: weight}, key.output)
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
        typical = norm(terms) if np.isfinite(terms).all() else 0.0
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
            rounding = norm(noise)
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
