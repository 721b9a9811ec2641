"""Compares the candidates' summaries with the members', and makes findings of the outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reprokit.core.ensemble import testing
from reprokit.core.ensemble.records import EnsembleFigures, StatisticFigures
from reprokit.core.ensemble.summary import Summary
from reprokit.core.result import Finding, Result, Verdict

Run = Mapping[str, Summary]
"""By the variables' names."""
_SHOWN = 40
_SET_ASIDE = "if it is meant to vary, set it aside with `ignore`, or with `ignore_lines` in a log"


def judge(
    members: Sequence[Run], candidates: Sequence[Run], alpha: float
) -> tuple[Result, EnsembleFigures | None]:
    """Return a finding for each variable, and the figures. `alpha` is this comparison's share."""
    runs = [*members, *candidates]
    names = list({name: None for run in runs for name in run})
    findings = [finding for name in names for finding in _of_form(name, members, candidates)]
    faulty = {finding.path for finding in findings}
    columns = [(x, y) for x in names if x not in faulty for y in _shared_statistics(x, runs)]
    result = Result(findings, [], compared=len(names), values=len(columns))
    if not columns:
        message = "nothing was compared: the runs have no numbers, or the rules set them all aside"
        return (result if findings else result + Result.error("nothing_compared", message)), None
    table = np.array([[run[x].statistics[y].value for x, y in columns] for run in runs])
    floors = np.array([max(run[x].statistics[y].floor for run in members) for x, y in columns])
    allowed = np.array([members[0][name].allowed for name, _ in columns])
    count = len(members)
    if not (np.ptp(table[:count], axis=0) > floors).any():
        message = (
            "the members do not differ, so there is no spread to judge by; use {member} in the "
            "command as a seed or a perturbation"
        )
        return result + Result.error("not_compared", message), None
    found = testing.judge(table[:count], table[count:], floors, allowed, alpha)
    worst: dict[str, StatisticFigures] = {}
    for i in np.lexsort((-abs(found.shifts), ~found.fails)).tolist():
        if columns[i][0] not in worst:
            worst[columns[i][0]] = StatisticFigures(
                *columns[i],
                members=table[:count, i].tolist(),
                candidates=table[count:, i].tolist(),
                spread=float(found.spreads[i]),
                shift=float(found.shifts[i]),
                fails=bool(found.fails[i]),
            )
    result += Result(list(map(_finding, worst.values())), [])
    if count < (needed := testing.members_needed(len(candidates), alpha / found.tested)):
        message = (
            f"{count} members are too few to see a shift of even {testing.BLIND} standard "
            f"deviations, among {found.tested:,} statistics; at least {needed} are needed"
        )
        result += Result.error("too_few_members", message)
    figures = EnsembleFigures(
        members=count,
        candidates=len(candidates),
        alpha=alpha,
        tested=found.tested,
        limit=found.limit,
        sees=found.sees,
        variables=list(worst.values())[:_SHOWN],
    )
    return result, figures


def _shared_statistics(name: str, runs: Sequence[Run]) -> list[str]:
    return [x for x in runs[0][name].statistics if all(x in run[name].statistics for run in runs)]


def _of_form(name: str, members: Sequence[Run], candidates: Sequence[Run]) -> Iterator[Finding]:
    """Yield a finding if a variable's presence, shapes, NaNs or words are not the same in all."""

    def differing(runs: Sequence[Run]) -> str | None:
        first = members[0].get(name)
        for other in (run.get(name) for run in runs):
            if (first and first.form) != (other and other.form):
                one, two = _described(first), _described(other)
                if one == two:
                    return "its rounds, shapes or words differ"
                return f"{one} against {two}"
        return None

    if among := differing(members):
        message = f"the members themselves disagree: {among}; {_SET_ASIDE}"
        yield Finding(name, Verdict.ERROR, "not_compared", message)
    elif against := differing(candidates):
        yield Finding(name, Verdict.DIFFERENT, "shape", against)


def _described(summary: Summary | None) -> str:
    if summary is None:
        return "absent"
    return summary.description or "present"


def _finding(found: StatisticFigures) -> Finding:
    side = "above" if found.shift > 0 else "below"
    message = (
        f"its {found.statistic} is {np.mean(found.candidates):.6g}, which is "
        f"{abs(found.shift):.3g} standard deviations {side} the members' "
        f"{np.mean(found.members):.6g}"
    )
    if not found.shift:
        message = f"its {found.statistic} equals that of the members"
    verdict = Verdict.DIFFERENT if found.fails else Verdict.CLOSE
    return Finding(found.variable, verdict, "ensemble", message)
