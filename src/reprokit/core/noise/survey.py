"""Walks one round of the baseline beside all its controls, and profiles every variable."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from reprokit.core.align import lines
from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Aligned, Site
from reprokit.core.align.paired_lines import Series
from reprokit.core.align.pieces import whole_name
from reprokit.core.arrays import incompatibility
from reprokit.core.blocks import Block
from reprokit.core.diagnosis.rounds import variable
from reprokit.core.errors import ReadError, explain
from reprokit.core.noise import errors, profile
from reprokit.core.noise.controls import Control, ControlKind
from reprokit.core.noise.profile import Profile
from reprokit.core.pair import Pair
from reprokit.core.parallel import blockwise
from reprokit.core.place import Family, Name, Place, path_of
from reprokit.core.result import Result
from reprokit.core.tree import NUMBER, Array, Lines, Node, Tree, Values, opened

MOST_SERIES = 100_000
"""In one text. Further kinds of line get no tolerance."""
_DEEPEST = 100
_MOST_VISITS = 8
"""To a group that several links lead to. Its further paths get no tolerance."""

Problems = Mapping[Control, str]
"""Why a control gives no tolerance, as the end of a sentence about it."""


class VariableName(NamedTuple):
    """An array, or a series of numbers in a text, under a name that is the same in each round."""

    glob: str
    series: Series | None = None

    @classmethod
    def of(cls, place: Place, spelling: str | None, series: Series | None = None) -> VariableName:
        return cls(variable(path_of(tuple(map(_in_one_piece, place))), spelling), series)


@dataclass
class Variable:
    """What the controls do to one variable in one round."""

    type: str
    problems: dict[Control, str]
    profiles: dict[Control, Profile] = field(default_factory=dict)
    unbiased: Profile | None = None
    """That of the mean of the two roundings, in which their biases cancel."""
    has_fractions: bool = False


@dataclass
class Survey:
    """What the controls do to all the variables of one round."""

    spelling: str | None
    """How the round is written in its files' names."""
    variables: dict[VariableName, Variable] = field(default_factory=dict)
    problems: dict[Control, str] = field(default_factory=dict)
    """The first that each control has, for a variable that none of them could be compared in."""


def survey(
    aligner: Aligner, baseline: Tree, controls: Mapping[Control, Tree | str], spelling: str | None
) -> Survey:
    """Profile one round. A control that has no tree for it gives the reason in its place."""
    top = aligner.rulebook.top()
    problems = {control: x for control, x in controls.items() if isinstance(x, str)}
    pairs = {
        control: Pair((), baseline, tree, top, {})
        for control, tree in controls.items()
        if not isinstance(tree, str)
    }
    surveyor = _Surveyor(aligner, Survey(spelling))
    surveyor.visit(pairs, problems)
    return surveyor.found


def _in_one_piece(name: Name) -> Name:
    """Return the same name for a file whether or not one of the runs wrote it in pieces."""
    return whole_name(name) if isinstance(name, Family) else name


class _Opened(NamedTuple):
    """The baseline and one control at one place, aligned."""

    views: Aligned
    site: Site


class _Surveyor:
    def __init__(self, aligner: Aligner, found: Survey) -> None:
        self.found = found
        self._aligner = aligner
        self._visits: Counter[Hashable] = Counter()

    def visit(self, pairs: Mapping[Control, Pair], inherited: Problems) -> None:
        """Profile one place and all below it. Each pair is the baseline with one control."""
        problems = dict(inherited)
        with ExitStack() as resources:
            sides = self._open(pairs, problems, resources)
            if not sides:
                self.found.problems = problems | self.found.problems
                return
            (baseline, *_), site = next(iter(sides.values()))
            try:
                if isinstance(baseline, Array) and baseline.numeric and not site.scope.aside:
                    self._keep(site.place, None, _of_arrays(baseline, sides, problems))
                elif isinstance(baseline, Lines) and not site.scope.aside:
                    for series, found in _of_texts(sides, problems).items():
                        self._keep(site.place, series, found)
            except Exception as error:
                unreadable = dict.fromkeys(sides, f"could not be measured: {explain(error)}")
                self.found.problems = unreadable | self.found.problems
            if baseline.children and self._may_enter(baseline, site.place):
                self._descend(sides, problems)

    def _open(
        self, pairs: Mapping[Control, Pair], problems: dict[Control, str], resources: ExitStack
    ) -> dict[Control, _Opened]:
        sides, baselines = {}, dict[int, Node]()
        for control, (place, baseline, tree, scope, matchings) in pairs.items():
            if baseline is None or scope.skipped:
                continue
            site = Site(place, scope, matchings, resources)
            try:
                if tree is None:
                    raise ReadError(f"it lacks {path_of(place)}")
                if id(baseline) not in baselines:
                    baselines[id(baseline)] = opened(baseline, scope.settings, resources)
                node = opened(tree, scope.settings, resources)
                views = self._aligner.apply(baselines[id(baseline)], node, site)
                sides[control] = _Opened(views, site)
            except Exception as error:
                problems[control] = f"cannot be compared: {explain(error)}"
        return sides

    def _may_enter(self, node: Node, place: Place) -> bool:
        identity = getattr(node, "identity", None)
        if identity is not None:
            self._visits[identity] += 1
        return len(place) < _DEEPEST and self._visits[identity] <= _MOST_VISITS

    def _descend(self, sides: Mapping[Control, _Opened], problems: dict[Control, str]) -> None:
        children: dict[Name, dict[Control, Pair]] = defaultdict(dict)
        for control, (views, site) in sides.items():
            reports: list[Result] = []
            try:
                members, attributes = self._aligner.pair_children(
                    views.reference, views.candidate, site, reports.append
                )
            except Exception as error:
                problems[control] = f"cannot be compared: {explain(error)}"
                continue
            if any(f.verdict.failed for report in reports for f in report.findings):
                problems[control] = "has different rows from the baseline"
                continue
            for pair in (*members, *attributes):
                children[_in_one_piece(pair.place[-1])][control] = pair
        for pairs in children.values():
            self.visit(pairs, problems)

    def _keep(self, place: Place, series: Series | None, found: Variable) -> None:
        name = VariableName.of(place, self.found.spelling, series)
        for control, measured in list(found.profiles.items()):
            if not measured.is_finite:
                found.problems[control] = (
                    "differs from the baseline in its NaNs, infinities or masked cells"
                )
                del found.profiles[control]
                found.unbiased = None
        if name in self.found.variables:
            alike = dict.fromkeys(
                found.profiles, "has two variables of that name, which cannot be told apart"
            )
            found = Variable(found.type, alike)
        self.found.variables[name] = found


def _of_arrays(baseline: Array, sides: Mapping[Control, _Opened], problems: Problems) -> Variable:
    """Stream an array and its controls' block by block, in one pass."""
    found = Variable(baseline.type, dict(problems))
    pairs: dict[Control, tuple[Array, Array]] = {}
    for control, ((reference, other, *_), site) in sides.items():
        if not (isinstance(reference, Array) and isinstance(other, Array)):
            found.problems[control] = "has no array there"
        elif mismatch := incompatibility(reference, other, site.scope.settings):
            found.problems[control] = f"has changed its shape or type: {mismatch[1]}"
        else:
            pairs[control] = reference, other
    # A mesh that is split in another way has other rows at its seams.
    for shape in dict.fromkeys(reference.shape for reference, _ in pairs.values()):
        _measure(found, {control: x for control, x in pairs.items() if x[0].shape == shape})
    return found


def _measure(found: Variable, pairs: Mapping[Control, tuple[Array, Array]]) -> None:
    """Add the profiles of controls whose arrays have one shape."""
    arrays = list(dict.fromkeys(array for pair in pairs.values() for array in pair))
    roundings = [control for control in pairs if control.kind is ControlKind.ROUNDING]

    def part(block: Block, blocks: list[Values]) -> tuple[list[Profile], bool]:
        floats = dict(zip(arrays, map(errors.as_floats, blocks), strict=True))
        moves = {k: errors.differences(floats[r], floats[c]) for k, (r, c) in pairs.items()}
        measured = [(floats[pairs[control][0]], moves[control]) for control in pairs]
        if len(roundings) == 2:
            with np.errstate(all="ignore"):
                mean = (moves[roundings[0]] + moves[roundings[1]]) / 2
            measured.append((floats[pairs[roundings[0]][0]], mean))
        has_fractions = blocks[0].dtype.kind not in "iu"
        printed = found.type == NUMBER and has_fractions
        return [profile.measure(*both, printed=printed) for both in measured], has_fractions

    def add(
        one: tuple[list[Profile], bool], other: tuple[list[Profile], bool]
    ) -> tuple[list[Profile], bool]:
        return [a + b for a, b in zip(one[0], other[0], strict=True)], one[1] or other[1]

    total = blockwise.over_all(arrays, part, add)
    if total:
        profiles, found.has_fractions = total
        found.profiles |= dict(zip(pairs, profiles, strict=False))
        found.unbiased = profiles[-1] if len(roundings) == 2 else found.unbiased


def _of_texts(sides: Mapping[Control, _Opened], problems: Problems) -> dict[Series, Variable]:
    """Profile each series of a text. A control must have just as many lines of its kind."""
    found: dict[Series, Variable] = {}
    for control, ((reference, other, *_), _) in sides.items():
        if not (isinstance(reference, Lines) and isinstance(other, Lines)):
            continue
        unpaired: set[tuple[str, ...]] = set()
        for series, values, has_fractions in _series_of(reference, other, unpaired):
            if series not in found and len(found) < MOST_SERIES:
                found[series] = Variable(NUMBER, dict(problems))
            if one := found.get(series):
                moves = errors.differences(*values)
                measured = profile.measure(values[0], moves, printed=has_fractions)
                one.profiles[control] = one.profiles.get(control, Profile()) + measured
                one.has_fractions |= has_fractions
        for series, one in found.items():
            if series.words in unpaired:
                one.profiles.pop(control, None)
    for one in found.values():
        for control in sides.keys() - one.profiles.keys():
            one.problems[control] = "prints a different number of such lines"
    return found


def _series_of(
    reference: Lines, other: Lines, unpaired: set[tuple[str, ...]]
) -> Iterator[tuple[Series, tuple[Values, Values], bool]]:
    """Yield both sides of each series in parts, and note the kinds of line that lack a partner."""
    for batch in lines.in_batches(reference, other):
        others = [batch.lines(pair) for pair in batch.unlike().tolist()]
        if len(unpaired) < 2 * MOST_SERIES:
            unpaired.update(line.words for pair in others for line in pair if line)
        elif others:
            raise ReadError("too many of its lines differ in their words")
        for series, numbers in batch.numbers().by_series():
            yield series, numbers.as_floats(), not numbers.reference.is_integer.all()
