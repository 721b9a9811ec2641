"""Plans one case of an audit with `ensemble`: the members, and each other setting's candidates."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from reprokit.audit.config import axes
from reprokit.audit.config.axes import Point
from reprokit.audit.config.settings import AuditConfig
from reprokit.audit.model import Case, Comparison, Ensemble, Reduction, Side, digest, distinct
from reprokit.audit.plan.pairing import plan_case as plan_pairs
from reprokit.audit.plan.resolving import ConfigSite
from reprokit.core.errors import UsageError
from reprokit.report.results import MEMBER

_OF_PAIRS = ("noise", "mesh", "where", "period", "sign_axis", "bitwise")


def plan_case(
    name: str | None, folder: Path, audit: AuditConfig, case_point: Point, site: ConfigSite
) -> Case:
    """Return the runs and comparisons of one case.

    Each member is planned as a case of its own would be, and the runs are then put together.
    """
    assert audit.ensemble
    _check(audit)
    count, total = audit.ensemble.members, audit.ensemble.members + audit.ensemble.candidates
    single = replace(audit, repeats=1)
    values = axes.parse({MEMBER: list(range(1, total + 1))})[MEMBER]
    cases = [plan_pairs(name, folder, single, (*case_point, value), site) for value in values]
    tests = math.prod(map(len, audit.cases.values())) * len(cases[0].comparisons)
    comparisons = []
    for pairs in zip(*(case.comparisons for case in cases), strict=True):
        _check_rules(pairs[0])
        numbered = list(enumerate(pairs, 1))
        ensemble = Ensemble(
            members=tuple(_reduction(pair, pair.reference, i) for i, pair in numbered[:count]),
            candidates=tuple(_reduction(pair, pair.candidate, i) for i, pair in numbered[count:]),
            alpha=audit.ensemble.alpha / tests,
            confirms_setting=pairs[0].reference.run.confirm != pairs[0].candidate.run.confirm,
        )
        reference, candidate = ensemble.members[0].side, ensemble.candidates[0].side
        comparisons.append(
            replace(pairs[0], reference=reference, candidate=candidate, ensemble=ensemble)
        )
    runs = tuple(distinct(run for comparison in comparisons for run in comparison.runs))
    return replace(cases[0], runs=runs, comparisons=tuple(comparisons), agreements=())


def _check(audit: AuditConfig) -> None:
    values = [x for section in (audit.vary, audit.cases) for own in section.values() for x in own]
    if any(MEMBER in value.names for value in values):
        raise UsageError("`ensemble` fills {member} itself; give your own axis another name")
    if all(len(own) == 1 for own in audit.vary.values()):
        raise UsageError("an `ensemble` needs a setting to compare with the baseline; add `vary`")


def _check_rules(pair: Comparison) -> None:
    for key, value in (setting for rule in pair.rules for setting in rule.settings):
        if key in _OF_PAIRS and value is not None and value is not False:
            raise UsageError(
                f"the rule `{key}` pairs two runs' values, but `ensemble` compares only their "
                "statistics; remove that rule"
            )


def _reduction(pair: Comparison, side: Side, member: int) -> Reduction:
    """Return the reduction of one side of a pair, as a run of that number."""
    folder = side.run.folder.with_name(f"{side.run.folder.name.rpartition('-')[0]}-m{member}")
    run = replace(side.run, folder=folder, settings={**side.run.settings, MEMBER: member})
    selection = pair.checkpoints, pair.outputs, pair.rules
    return Reduction(
        record=pair.record.with_name(f"{folder.name}.{digest([selection, side.names])[:8]}.json"),
        side=replace(side, run=run),
        checkpoints=pair.checkpoints,
        outputs=pair.outputs,
        rules=pair.rules,
        resources=replace(pair.resources, ranks=1, threads=1),
    )
