"""Compares the outputs of one step between its runs, with its bookkeeping set aside."""

from __future__ import annotations

import filecmp
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reprokit.audit.auto import inspection
from reprokit.audit.auto.leaves import MOST_VALUES
from reprokit.audit.auto.rules import with_decisions
from reprokit.audit.model import ComparisonResources, Inspected, Inspection, Side
from reprokit.audit.outputs.rounds import FINAL, of_run
from reprokit.audit.pipeline import jobs
from reprokit.audit.pipeline.alone import Outputs
from reprokit.core.compare.comparer import Comparer
from reprokit.core.noise.controls import Control
from reprokit.core.noise.model import NoiseModel
from reprokit.core.result import Result
from reprokit.core.rules import Rule
from reprokit.core.tree import Tree
from reprokit.report.results import Decision, DecisionKind

_ALL = (".",)
_PICTURES = 2


def have_same_bytes(paths: Sequence[str], one: Path, other: Path) -> bool:
    """Say whether the files at these paths are the same in two copies."""
    names = jobs.files_at(one, paths)
    if names != jobs.files_at(other, paths):
        return False
    return all(
        (one / name).samefile(other / name) or filecmp.cmp(one / name, other / name, shallow=False)
        for name in names
    )


def are_same(one: Outputs, other: Outputs) -> bool:
    """Say whether two runs' outputs have the same names and bytes."""
    names = one.record.written
    return names == other.record.written and have_same_bytes(names, one.run.work, other.run.work)


def compare(
    comparer: Comparer, one: Outputs, other: Outputs, noise: NoiseModel | None = None
) -> Result:
    """Compare two runs' outputs, under their names in the pipeline's folder."""
    return comparer.compare(
        _tree(one), _tree(other), pictures=_PICTURES, noise=noise.in_round(0) if noise else None
    )


def noise_of(comparer: Comparer, baseline: Outputs, runs: Mapping[Control, Outputs]) -> NoiseModel:
    """Measure how far the controls land from the baseline."""
    trees = {
        control: f"failed ({one.record.problem})" if one.record.problem else _tree(one)
        for control, one in runs.items()
    }
    return NoiseModel(list(runs), [comparer.survey(_tree(baseline), trees)])


def compare_repeats(
    comparer: Comparer, one: Outputs, other: Outputs, noise: NoiseModel | None = None
) -> Result:
    """Compare two runs of one setting. Equal bytes need no reading: others read the first."""
    return Result([], []) if are_same(one, other) else compare(comparer, one, other, noise)


def bookkeeping(
    layouts: Sequence[Sequence[Outputs]], rules: tuple[Rule, ...], results: Sequence[Result]
) -> list[Decision]:
    """Find what `auto` would set aside, given the repeats of each setting.

    It looks only at the files in which these results have a difference that could be bookkeeping.
    """
    failing = (f for result in results for f in result.findings if f.verdict.failed)
    small = [f for f in failing if (f.count or 0) <= MOST_VALUES or f.path.endswith("/text")]
    if not small:
        return []

    def narrowed(one: Outputs) -> Outputs:
        names = [x for x in one.record.written if any(f.path.startswith(x) for f in small)]
        return replace(one, record=replace(one.record, written=names))

    runs = [(str(i), narrowed(one)) for i, repeats in enumerate(layouts) for one in repeats]
    planned = Inspection(
        record=Path(),
        suggested=Path(),
        runs_inspected=tuple(Inspected(Side(one.run, {}), layout, None) for layout, one in runs),
        checkpoints=(),
        outputs=_ALL,
        may_propose_rounds=False,
        rules=rules,
        resources=ComparisonResources(),
    )
    found = inspection.inspect(planned, {one.run.record: one.record for _, one in runs})
    return [one for one in found.decisions if one.kind is DecisionKind.BOOKKEEPING]


def under(rules: tuple[Rule, ...], decisions: Sequence[Decision]) -> Comparer:
    """Return a comparer with the user's rules and these decisions."""
    return Comparer(with_decisions(rules, decisions))


def _tree(outputs: Outputs) -> Tree:
    record = replace(outputs.record, problem=None)
    return of_run(outputs.run, record, {}, (), _ALL).tree(FINAL)
