"""Measures the noise of a layer from one control: the reference in another precision."""

from __future__ import annotations

import math
from contextlib import ExitStack

import numpy as np

from reprokit.core.align.paired_lines import Series
from reprokit.core.blocks import whole
from reprokit.core.noise.levels import REACH, Levels, precision_of
from reprokit.core.noise.model import NoiseModel
from reprokit.core.noise.noise import Noise, Source
from reprokit.core.place import Place
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Tree, Values, opened
from reprokit.probes.layers.masks import with_masks_apart


class RoundingNoise(NoiseModel):
    """Gives each array the noise that its control shows, and at least that of one rounding.

    Without that floor a layer that happens to be exact in the control would get no tolerance, as
    would one that always computes in float32.
    """

    def __init__(self, reference: Tree, candidate: Tree, control: Tree) -> None:
        super().__init__([], [])
        self._candidate = with_masks_apart(reference, candidate)[1]
        self._reference, self._control = with_masks_apart(reference, control)

    def noise(self, position: int, place: Place, series: Series | None) -> Noise:
        reference, candidate, control = (
            _array_at(tree, place) for tree in (self._reference, self._candidate, self._control)
        )
        if not (reference and candidate and control and control.shape == reference.shape):
            return Noise.none("the control has no such values")
        step = max(precision_of(reference.type), precision_of(candidate.type))
        r, other = _values(reference), _values(control)
        with np.errstate(all="ignore"):
            deviations = abs(other - r)
        if step == precision_of("float64"):  # which has no finer type, so its control is coarser
            deviations *= step / precision_of(control.type)
        usable = np.isfinite(deviations)
        if not usable.any():
            return Noise.none("the control holds no finite number there")
        return Noise((Source(None, _levels(abs(r[usable]), deviations[usable], step / 2)),))


def _levels(sizes: Values, deviations: Values, rounding: float) -> Levels:
    """Return one noise for all elements, which is raised for those whose own rounding is more."""
    largest = float(sizes.max())
    typical = largest * math.sqrt(np.mean((sizes / largest) ** 2)) if largest else 0.0
    common = max(float((deviations - rounding * sizes).max()), rounding * typical)
    powers = np.arange(math.frexp(typical)[1], math.frexp(largest)[1] + 1)
    noise = np.append(common, np.maximum(common, np.ldexp(rounding, powers - 1)))
    # Less the reach, so that an outlier lends its noise to no smaller element.
    return Levels(np.append(-np.inf, powers + REACH), noise, noise, float(noise[-1]), largest)


def _array_at(tree: Tree, place: Place) -> Array | None:
    with ExitStack() as resources:
        node = opened(tree, Settings(), resources)
        for name in place:
            if name not in node.children:
                return None
            node = opened(node.children[name], Settings(), resources)
    return node if isinstance(node, Array) and node.numeric else None


def _values(array: Array) -> Values:
    values = np.asarray(array.flat(whole(array.shape)))
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)
