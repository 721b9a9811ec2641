"""What the result of an ensemble's test holds."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from reprokit.core.stored import Stored


@dataclass(frozen=True)
class StatisticFigures(Stored):
    """The statistic of a variable in which the candidates lie furthest from the members."""

    variable: str
    statistic: str
    _: KW_ONLY
    members: list[float]
    candidates: list[float]
    spread: float
    """The members' standard deviation, or the rounding if that is more."""
    shift: float
    """Of the candidates' mean, in spreads."""
    fails: bool


@dataclass(frozen=True, kw_only=True)
class EnsembleFigures(Stored):
    """How one setting's candidates lie among the members."""

    members: int
    candidates: int
    alpha: float
    """This comparison's share of the audit's rate of false alarms."""
    tested: int
    """How many statistics vary, and so share that in turn."""
    limit: float
    """The shift, in spreads, from which a statistic can fail."""
    sees: float
    """The shift, in spreads, that is found at least 9 times in 10."""
    variables: list[StatisticFigures]
    """The worst, in that order."""
