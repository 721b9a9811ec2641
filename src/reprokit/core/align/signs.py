"""The rule `sign_axis`: negates vectors whose sign means nothing, such as eigenvectors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reprokit.core.align.base import Adjustment, Aligned, Alignment, Site
from reprokit.core.arrays import incompatibility
from reprokit.core.blocks import Block, grid
from reprokit.core.place import in_attribute
from reprokit.core.tree import Array, Node, Values


class Signs(Alignment):
    """Negates each of the candidate's vectors that is then nearer to the reference's."""

    rule_key = "sign_axis"
    has_canonical_form = False

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        settings = site.scope.settings
        if settings.sign_axis is None or settings.bitwise or in_attribute(site.place):
            return None
        if not (isinstance(reference, Array) and isinstance(candidate, Array)):
            return None
        if incompatibility(reference, candidate, settings):
            return None
        candidate, turned = aligned(reference, candidate, settings.sign_axis)
        if not turned:
            return None
        adjustment = Adjustment("sign", f"with {turned:,} of its vectors flipped in sign")
        return Aligned(reference, candidate, adjustments=(adjustment,))


def aligned(reference: Array, candidate: Array, axis: int) -> tuple[Array, int]:
    """Return the candidate with each vector's sign nearest the reference, and how many flipped."""
    rank = len(reference.shape)
    if not -rank <= axis < rank or not candidate.numeric or candidate.type.startswith("uint"):
        return candidate, 0
    axis %= rank

    def vectors(block: Block) -> tuple[slice, ...]:
        return (*block.slices[:axis], slice(None), *block.slices[axis + 1 :])

    agreement = np.zeros((*reference.shape[:axis], 1, *reference.shape[axis + 1 :]))
    with np.errstate(all="ignore"):
        for block in grid(reference.shape):
            r, c = (side.flat(block).reshape(block.shape) for side in (reference, candidate))
            agreement[vectors(block)] += _agreement(r, c).sum(axis=axis, keepdims=True)
    turned = agreement < 0
    if not turned.any():
        return candidate, 0

    def read(block: Block) -> Values:
        values = candidate.flat(block).reshape(block.shape).copy()
        if values.dtype.kind in "iu":
            values = values.astype(object)  # the lowest integer has no negative
        where = np.broadcast_to(turned[vectors(block)], block.shape) & ~np.ma.getmaskarray(values)
        values[where] = -values[where]
        return values

    return replace(candidate, read=read), int(turned.sum())


def _agreement(reference: Values, candidate: Values) -> Values:
    """Return half of |c+r| - |c-r|. Unlike a product, it neither overflows nor underflows."""
    r, c = (np.ma.filled(side, 0).astype(np.complex128) for side in (reference, candidate))
    total: Values = np.zeros(r.shape)
    for one, other in ((r.real, c.real), (r.imag, c.imag)):
        share = np.sign(one) * np.sign(other) * np.minimum(abs(one), abs(other))
        total += np.nan_to_num(share, nan=0, posinf=1e200, neginf=-1e200).clip(-1e200, 1e200)
    return total
