"""The rule `period`: compares angles, or positions in a periodic box, modulo a length."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from reprokit.core.align.base import Adjustment, Aligned, Alignment, Site
from reprokit.core.arrays import incompatibility
from reprokit.core.blocks import Block, grid
from reprokit.core.place import in_attribute
from reprokit.core.tree import Array, Node, Values

_MOST_TURNS = 1e4
"""Further apart, as a fill value is, a number may have no digits left within the period."""


class Periods(Alignment):
    """Moves each of the candidate's values by whole periods, to lie nearest the reference's."""

    rule_key = "period"
    has_canonical_form = False

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        settings = site.scope.settings
        period = settings.period
        if period is None or settings.bitwise or in_attribute(site.place):
            return None
        if not (isinstance(reference, Array) and isinstance(candidate, Array)):
            return None
        if not reference.numeric or "complex" in reference.type + candidate.type:
            return None
        if incompatibility(reference, candidate, settings):
            return None

        def shifts(block: Block) -> Values:
            r, c = (side.flat(block) for side in (reference, candidate))
            are_whole = r.dtype.kind in "iu" and c.dtype.kind in "iu"
            if are_whole and not (settings.integers and period.is_integer()):
                return np.zeros(len(c))  # counts and ids are no angles
            with np.errstate(all="ignore"):
                turns = np.ma.filled(np.round((c.astype(float) - r.astype(float)) / period), 0)
            found: Values = np.where(abs(turns) < _MOST_TURNS, turns, 0) * period
            return found

        def read(block: Block) -> Values:
            values, by = candidate.flat(block), shifts(block)
            if not by.any():
                return values
            moved: Values = values.astype(float) - by
            is_kept = values.dtype.kind == "f" or reference.flat(block).dtype.kind in "iu"
            return moved.astype(values.dtype) if is_kept else moved

        count = sum(np.count_nonzero(shifts(block)) for block in grid(reference.shape))
        if not count:
            return None
        adjustment = Adjustment("period", f"with {count:,} of its values moved by whole periods")
        return Aligned(reference, replace(candidate, read=read), adjustments=(adjustment,))
