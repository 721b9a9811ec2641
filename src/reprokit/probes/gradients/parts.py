"""Tries a derivative in parts, where whole lines could hide a fault in a few elements.

A part moves only some inputs, or looks at only some outputs. It can show a fault, but a pass rests
on the whole lines alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Shape
from reprokit.core.place import Place
from reprokit.core.result import Verdict
from reprokit.core.tree import Values
from reprokit.probes.gradients.lines import Line, draw, element_sizes, precision
from reprokit.probes.gradients.runner import TrialKey, TrialRunner
from reprokit.probes.gradients.trials import Direction, Part, Trial

_TAILS = (1, 8, 64, 512, 4096)
_HEAD = 8
_BAND_RATIO, _MOST_BANDS = 64, 6
_SINGLY_IN_DOUBLE, _SINGLY_IN_SINGLE = 64, 8
"""A leaf of up to so many elements is moved one element at a time."""


class Selection(NamedTuple):
    """Some elements of an array, with words for them."""

    words: str
    mask: Values


def try_parts(runner: TrialRunner, random: np.random.Generator) -> None:
    """Add trials of parts to each derivative that has passed, but with too coarse a resolution."""
    doubtful: dict[Place, list[TrialKey]] = {}
    for key, trials in runner.trials.items():
        passed = [trial for trial in trials if trial.verdict(0) is Verdict.CLOSE]
        failed = any(trial.verdict(0) is Verdict.DIFFERENT for trial in trials)
        if passed and not failed and all(trial.may_hide_an_element for trial in passed):
            doubtful.setdefault(key.input, []).append(key)
    for place, keys in doubtful.items():
        _LeafInParts(runner, place, keys, random).run()


class _LeafInParts:
    """Tries the derivatives `keys` by one input leaf, each until a part shows a fault."""

    def __init__(
        self, runner: TrialRunner, place: Place, keys: list[TrialKey], random: np.random.Generator
    ) -> None:
        self._runner, self._place, self._keys, self._random = runner, place, keys, random
        self._x = runner.problem.inputs[place]
        sizes = element_sizes(self._x)
        if all(_passes_uniformly(runner.trials[key]) for key in keys):
            sizes = np.full(sizes.shape, sizes.max())
        self._whole = Line(runner.problem, place, sizes, random)
        self._noise = {key.output: self._whole.noise(key.output) for key in keys}
        outputs = runner.problem.outputs
        self._weights = {output: draw(random, outputs[output]) for output in self._noise}
        self._vjps = {key: runner.vjp(key, self._weights[key.output]) for key in keys}

    def run(self) -> None:
        """Look at parts of the outputs along a whole line, and then move parts of the input."""
        x, outputs = self._x, self._runner.problem.outputs
        for output in self._noise:
            changes = self._whole.changes(output)
            for seen in (*ends(outputs[output].shape), *bands(changes)):
                self._try(self._whole, None, output, seen)
        most = _SINGLY_IN_DOUBLE if precision(x) < 1e-10 else _SINGLY_IN_SINGLE
        singly = x.size <= most
        for moved in singles(x.shape) if singly else self._groups():
            if not self._keys:
                return
            line = Line(
                self._runner.problem, self._place, self._whole.scale * moved.mask, self._random
            )
            for output in self._noise:
                self._try(line, moved, output, None)
                for seen in bands(line.changes(output)) if singly else ():
                    self._try(line, moved, output, seen)

    def _groups(self) -> Iterator[Selection]:
        """Yield the input's ends, and the elements whose derivatives are claimed to be small."""
        yield from ends(self._x.shape)
        for vjp in self._vjps.values():
            if vjp is not None:
                yield from bands(abs(vjp))

    def _try(
        self, line: Line, moved: Selection | None, output: Place, seen: Selection | None
    ) -> None:
        keys = [key for key in self._keys if key.output == output]
        weight, vjps = self._weights[output], self._vjps
        if seen:
            weight = np.asarray(weight * seen.mask)
            vjps = {key: self._runner.vjp(key, weight) for key in keys}
        named = (("input", moved), ("output", seen))
        words = " and ".join(f"the {side}'s {one.words}" for side, one in named if one)
        for key in keys:
            whole = self._runner.trials[key][0]
            part = Part(words, seen.mask if seen else None, self._noise[output], whole.element)
            trial = self._runner.try_part(line, key, weight, vjps[key], part)
            if trial and trial.verdict(0) is Verdict.DIFFERENT:
                self._runner.trials[key].append(trial)
                self._keys.remove(key)


def _passes_uniformly(trials: list[Trial]) -> bool:
    return any(t.line is Direction.UNIFORM and t.verdict(0) is Verdict.CLOSE for t in trials)


def singles(shape: Shape) -> Iterator[Selection]:
    """Yield each element alone, unless there is only one."""
    positions = np.arange(math.prod(shape)).reshape(shape)
    for position, index in enumerate(np.ndindex(shape) if positions.size > 1 else ()):
        yield Selection(f"element {list(index)}", positions == position)


def ends(shape: Shape) -> Iterator[Selection]:
    """Yield the first and last elements, and the last slice of each axis.

    That is where a kernel that works in tiles goes wrong.
    """
    size = math.prod(shape)
    positions = np.arange(size).reshape(shape)
    for count in _TAILS:
        if 2 * count <= size:
            words = f"last {count:,} elements" if count > 1 else "last element"
            yield Selection(words, positions >= size - count)
    if size >= 2 * _HEAD:
        yield Selection(f"first {_HEAD} elements", positions < _HEAD)
    for axis, length in enumerate(shape):
        if 1 < length < size:
            is_last = np.indices(shape, sparse=True)[axis] == length - 1
            yield Selection(f"last slice of axis {axis}", np.broadcast_to(is_last, shape))


def bands(derivatives: Values) -> Iterator[Selection]:
    """Yield the elements whose derivative is zero, and those of each size below the largest."""
    sizes = np.nan_to_num(derivatives)
    top = sizes.max()
    if top and not sizes.all():
        yield Selection(
            f"{np.count_nonzero(sizes == 0):,} elements whose derivative is 0", sizes == 0
        )
    depths = np.minimum(np.log(top / sizes) // math.log(_BAND_RATIO), _MOST_BANDS)
    for depth in np.unique(depths[(sizes > 0) & (depths > 0)]):
        mask = (depths == depth) & (sizes > 0)
        share = sizes[mask].max() / top
        words = (
            f"{np.count_nonzero(mask):,} elements whose derivatives are near {share:.0e} of the "
            "largest"
        )
        yield Selection(words, mask)
