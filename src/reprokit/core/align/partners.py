"""Finds for each row of one table the row of another that is most like it.

No choice made here can give a false pass: each row has one partner at most, and the two are then
judged as any others are. A poor choice can only give a needless difference.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from reprokit.core.rules import Settings
from reprokit.core.tree import Values

_ROUNDING = 1e-11
"""Values that are closer than this share of their column's largest do not decide the order."""


class Feature(NamedTuple):
    """One value of each row: the reference's rows, and then the candidate's."""

    values: Values
    numeric: bool
    settings: Settings


def partners(features: Iterable[Feature], split: int, total: int) -> tuple[Values, Values]:
    """Return the reference's rows that have a partner, in their order, and those partners.

    The first `split` of the `total` rows are the reference's. Rows are paired first with those that
    are alike in every feature, so that one wrong row does not shift the others.
    """
    rough, exact = np.zeros(total, np.int64), np.zeros(total, np.int64)
    for feature in features:
        ranks = exact_ranks(feature.values, numeric=feature.numeric)
        exact = refined(exact, ranks)
        rough = refined(rough, _rough_ranks(feature) if feature.numeric else ranks)
    order = np.lexsort((exact, rough))
    reference, candidate = order[order < split], order[order >= split]
    r_alike = _has_partner(rough[reference], rough[candidate])
    c_alike = _has_partner(rough[candidate], rough[reference])
    r_rest, c_rest = _nearest(reference[~r_alike], candidate[~c_alike], order)
    rows = np.concatenate([reference[r_alike], r_rest])
    others = np.concatenate([candidate[c_alike], c_rest]) - split
    back = np.argsort(rows)
    return rows[back], others[back]


def refined(ranks: Values, further: Values) -> Values:
    """Return ranks from 0 on, in which `further` breaks the ties of the first."""
    return _ranks(ranks * (further.max(initial=0) + 1) + further)


def exact_ranks(values: Values, *, numeric: bool) -> Values:
    """Number the distinct values in their order, from 1. Masked cells get 0."""
    mask, data = np.ma.getmaskarray(values), np.ma.getdata(values)
    ranks = np.zeros(len(data), np.int64)
    known = data[~mask]
    if numeric:
        floats = _as_floats(known)
        found = refined(_ranks(floats), np.signbit(floats).astype(np.int64))
        if known.dtype.kind == "O":  # which may hold more digits than a float does
            rest = ["" if x == y or y != y else str(x) for x, y in zip(known, floats, strict=True)]
            found = refined(found, _ranks(np.array(rest, object)))
        elif known.dtype.kind != "f":
            found = refined(found, _ranks(known))
    else:
        found = _ranks(known)
    ranks[~mask] = found + 1
    return ranks


def _ranks(values: Values) -> Values:
    if values.dtype.kind == "O":  # Python sorts its own objects several times faster
        items = values.tolist()
        rank_of = {item: rank for rank, item in enumerate(sorted(set(items)))}
        return np.fromiter(map(rank_of.__getitem__, items), np.int64, len(items))
    ranks: Values = np.unique(values, return_inverse=True)[1]
    return ranks


def _as_floats(values: Values) -> Values:
    if values.dtype.kind == "O":
        return np.array([float(str(value)) for value in values])  # a huge integer gives inf
    return values.real.astype(np.float64)


def _rough_ranks(feature: Feature) -> Values:
    """Number the values in their order, with one number for those that the rules may call equal."""
    settings, mask = feature.settings, np.ma.getmaskarray(feature.values)
    ranks = np.zeros(len(mask), np.int64)
    distinct, positions = np.unique(
        _as_floats(np.ma.getdata(feature.values)[~mask]), return_inverse=True
    )
    sizes = np.abs(np.nan_to_num(distinct, posinf=0, neginf=0))
    of_largest = max(settings.scaled or 0, settings.l2 or 0, _ROUNDING) * sizes.max(initial=0)
    relative = max(settings.rtol or 0, (settings.ulp or 0) * np.finfo(np.float64).eps)
    with np.errstate(all="ignore"):
        allowed = np.maximum(max(settings.atol or 0, of_largest), relative * sizes)
        near = np.diff(distinct) <= 1.01 * np.maximum(allowed[:-1], allowed[1:])
    ranks[~mask] = np.cumsum([1, *~near])[positions]
    return ranks


def _has_partner(own: Values, other: Values) -> Values:
    """Tell for each of some sorted ranks whether the other side has that rank as often."""
    earlier = np.arange(len(own)) - np.searchsorted(own, own)
    there = np.searchsorted(other, own, side="right") - np.searchsorted(other, own)
    found: Values = earlier < there
    return found


def _nearest(reference: Values, candidate: Values, order: Values) -> tuple[Values, Values]:
    """Pair the rows that are left in their order. The longer side keeps those that fit best."""
    if len(reference) > len(candidate):
        candidate, reference = _nearest(candidate, reference, order)
        return reference, candidate
    places = np.argsort(order)
    steps = np.arange(len(reference))
    skipped = np.searchsorted(places[candidate], places[reference]) - steps
    skipped = np.maximum.accumulate(skipped.clip(0, len(candidate) - len(reference)))
    return reference, candidate[steps + skipped]
