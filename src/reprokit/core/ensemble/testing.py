"""Tests whether the candidates' statistics could be those of more members.

Each statistic gets Student's t against the members' spread, with Bonferroni's correction. That
assumes a normal distribution, so the limit is raised where a permutation test shows heavier tails.
"""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from reprokit.core.tree import Values

POWER = 0.95
"""The t test's chance to find the shift that a pass states. The permutation test lowers it."""
BLIND = 10
"""An ensemble is too small if it would miss a shift of so many standard deviations."""
OVERWHELMING = 5
"""The limit is raised at most so many times, or one wild candidate would raise it past itself."""
_SPLITS_PER_ALARM, _MOST_SPLITS = 20, 40_000


class Outcome(NamedTuple):
    """For each statistic, how far the candidates' mean lies from the members'."""

    spreads: Values
    """The members' standard deviations, or the floors under them."""
    shifts: Values
    """In those spreads."""
    fails: Values
    limit: float
    """The shift beyond which a statistic fails."""
    sees: float
    """The shift that is found at least 9 times in 10."""
    tested: int


def judge(
    members: Values, candidates: Values, floors: Values, allowed: Values, alpha: float
) -> Outcome:
    """Test two tables with a row for each run, and a column for each statistic."""
    count, others = len(members), len(candidates)
    every = np.concatenate([members, candidates]) - members[0]
    varies = np.ptp(every, axis=0) > floors
    tested = max(int(varies.sum()), 1)
    change = every[count:].mean(axis=0) - every[:count].mean(axis=0)
    spreads = np.maximum(every[:count].std(axis=0, ddof=1), floors)
    with np.errstate(all="ignore"):
        shifts = np.where(change == 0, 0, change / spreads)
    sizes = np.where(abs(change) <= allowed, 0, abs(shifts))
    least = _critical(count, alpha / tested) * _standard_error(count, others)
    by_chance = _largest_by_chance(every[:, varies], floors[varies], count, alpha)
    limit = min(max(least, by_chance), OVERWHELMING * least)
    sees = visible_shift(count, others, alpha / tested) * limit / least
    fails = ~(sizes <= limit)  # so that NaN fails
    return Outcome(spreads, shifts, fails, limit, sees, tested)


def visible_shift(members: int, candidates: int, alpha: float) -> float:
    """Return the shift, in spreads, that one t test of this level finds with the stated power."""
    distance = float(special.nctdtrinc(members - 1, 1 - POWER, _critical(members, alpha)))
    return distance * _standard_error(members, candidates) if distance > 0 else math.inf


def members_needed(candidates: int, alpha: float) -> int:
    """Return the least number of members with which one t test of this level sees anything."""
    return next(n for n in itertools.count(3) if visible_shift(n, candidates, alpha) <= BLIND)


def _critical(members: int, alpha: float) -> float:
    return -float(special.stdtrit(members - 1, alpha / 2))


def _standard_error(members: int, candidates: int) -> float:
    return math.sqrt(1 / members + 1 / candidates)


def _largest_by_chance(runs: Values, floors: Values, count: int, alpha: float) -> float:
    """Return the shift that only a share `alpha` of the ways to call `count` runs members exceed.

    If there are too few ways for that share, the true one must give the largest of all.
    """
    is_member = _splits(len(runs), count, alpha)
    centred, largest = runs - runs.mean(axis=0), np.zeros(len(is_member))
    for start in range(0, runs.shape[1], 64):
        some, least = centred[:, start : start + 64], floors[start : start + 64]
        means = is_member @ some / count
        variances = (is_member @ some**2 - count * means**2) / (count - 1)
        spreads = np.maximum(np.sqrt(np.maximum(variances, 0)), least)
        with np.errstate(all="ignore"):
            shifts = abs(means) * len(runs) / (len(runs) - count) / spreads
        largest = np.fmax(largest, np.fmax.reduce(shifts, axis=1))
    rank = max(int(alpha * len(is_member)), 1)
    return float(np.sort(largest[1:])[-rank]) * (1 + 1e-9)


@cache
def _splits(runs: int, count: int, alpha: float) -> Values:
    """Return rows that mark the members: the true ones first, then all other ways, or enough."""
    enough = min(math.ceil(_SPLITS_PER_ALARM / alpha), _MOST_SPLITS)
    true = np.arange(runs) < count
    if math.comb(runs, count) > enough:
        drawn = np.random.default_rng(0).permuted(np.tile(true, (enough, 1)), axis=1)
        return np.vstack([true, drawn[(drawn != true).any(axis=1)]]).astype(float)
    marks = np.zeros((math.comb(runs, count), runs))
    np.put_along_axis(marks, np.array(list(itertools.combinations(range(runs), count))), 1, axis=1)
    return marks
