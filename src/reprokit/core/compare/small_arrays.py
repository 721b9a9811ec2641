"""A fast path for small arrays: two with the same bytes need only be counted."""

from __future__ import annotations

import math

import numpy as np

from reprokit.core.align.aligner import Aligner
from reprokit.core.compare.tally import Tally
from reprokit.core.pair import Pair
from reprokit.core.place import in_attribute


def unless_equal(pair: Pair, aligner: Aligner, tally: Tally) -> Pair | None:
    """Count a pair of equal small arrays and return None, or else return the pair to walk."""
    read_reference = getattr(pair.reference, "small", None)
    read_candidate = getattr(pair.candidate, "small", None)
    if pair.scope.aside or not (read_reference and read_candidate):
        return pair
    reference = read_reference(pair.scope.settings)
    candidate = read_candidate(pair.scope.settings) if reference else None
    if candidate is None:
        return pair
    values = np.frombuffer(reference.data, reference.type)
    if (
        reference != candidate
        or aligner.may_separate_equal_arrays(pair)
        or pair.scope.settings.only  # which shows the figures of equal arrays too
        or math.isnan(values[values.argmax()])  # NaNs get a warning, and argmax finds the first
    ):
        return pair._replace(reference=reference.array(), candidate=candidate.array())
    tally.compared += 1
    if not in_attribute(pair.place):
        tally.values += len(values)
    return None
