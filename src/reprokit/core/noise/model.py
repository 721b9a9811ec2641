"""Decides, from the surveys of all rounds, what noise each variable has and whether it counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reprokit.core.align.paired_lines import Series
from reprokit.core.diagnosis.growth import SATURATED
from reprokit.core.finding import NoiseStatus
from reprokit.core.noise import levels
from reprokit.core.noise.controls import Control, ControlKind, gives_no_tolerance
from reprokit.core.noise.levels import Levels
from reprokit.core.noise.noise import Noise, Source
from reprokit.core.noise.profile import Profile
from reprokit.core.noise.survey import Survey, Variable, VariableName
from reprokit.core.place import Place
from reprokit.core.tree import NUMBER

REMAINDER = 1e-3
"""What is all noise may be a remainder if it is below this, and this share of the largest value."""

_NO_EFFECT = "changed nothing that is compared"
_UNSTEADY = "it differs between repeats of the baseline"


class NoiseModel:
    """The noise of one baseline, in every round."""

    def __init__(self, controls: Sequence[Control], surveys: Sequence[Survey]) -> None:
        self._controls, self._surveys = controls, surveys

    def in_round(self, position: int) -> RoundNoise:
        return RoundNoise(self, position)

    def idle_controls(self) -> list[str]:
        """Say of each control that gives no tolerance at all why that is."""
        said = []
        for control in self._controls:
            if control.kind is not ControlKind.REPEAT and control not in self._effective:
                measured = any(control in one.profiles for _, one in self._every_variable)
                problems = [one.problems.get(control) for _, one in self._every_variable]
                problems += [survey.problems.get(control) for survey in self._surveys]
                problem = _NO_EFFECT if measured else next(filter(None, problems), _NO_EFFECT)
                said.append(gives_no_tolerance(control, problem))
        return said

    def noise(self, position: int, place: Place, series: Series | None) -> Noise:
        """Return the noise of an array, or of a series in a text."""
        survey = self._surveys[position]
        name = VariableName.of(place, survey.spelling, series)
        found = survey.variables.get(name)
        if found is None:
            return Noise.none(_first_problem(survey.problems) or "the baseline has no such values")
        if self._unsteady_from.get(name, math.inf) <= position:
            return Noise.none(_UNSTEADY, NoiseStatus.UNSTEADY)
        sources = [
            self._source(name, position, control, measured)
            for control, measured in self._levels(name, position).items()
        ]
        if not sources:
            return Noise.none(
                _first_problem(dict.fromkeys(found.profiles, _NO_EFFECT) | found.problems)
            )
        flipped = frozenset[int]().union(*(profile.flipped for profile in found.profiles.values()))
        return Noise(
            tuple(sources), flipped if found.type == NUMBER and found.has_fractions else None
        )

    @cached_property
    def _every_variable(self) -> list[tuple[VariableName, Variable]]:
        return [item for survey in self._surveys for item in survey.variables.items()]

    @cached_property
    def _unsteady_from(self) -> dict[VariableName, int]:
        """The first round in which each variable does not repeat. A race is in the controls too."""
        repeats = [control for control in self._controls if control.kind is ControlKind.REPEAT]
        first: dict[VariableName, int] = {}
        for position, survey in enumerate(self._surveys):
            for name, found in survey.variables.items():
                precision = levels.precision_of(found.type)
                for repeat in map(found.profiles.get, repeats):
                    if repeat is None or not levels.is_steady(repeat, precision):
                        first.setdefault(name, position)
        return first

    @cached_property
    def _effective(self) -> set[Control]:
        """The controls that change anything. A static program, for one, ignores the rounding."""
        return {
            control
            for position, survey in enumerate(self._surveys)
            for name, found in survey.variables.items()
            if position < self._unsteady_from.get(name, math.inf)
            for control, profile in found.profiles.items()
            if profile.has_effect
        }

    @cached_property
    def _unit(self) -> float:
        """The size of the largest value of all, or 1 if that is more."""
        powers = (
            max(profile.deviations, default=-math.inf)
            for _, found in self._every_variable
            if found.has_fractions
            for profile in found.profiles.values()
        )
        return 2.0 ** min(max(powers, default=-math.inf), 0)

    def _levels(self, name: VariableName, position: int) -> dict[str | None, Levels]:
        """Return the noise of rounding under None, and that of each other control by its name."""
        found = self._with_neighbour(name, position)
        precision = levels.precision_of(found.type)
        usable = {control: x for control, x in found.profiles.items() if x.deviations}
        roundings = [control for control in usable if control.kind is ControlKind.ROUNDING]
        measured: dict[str | None, Levels] = {}
        if self._effective.intersection(roundings):
            profiles = [usable[control] for control in roundings]
            unbiased = found.unbiased and found.unbiased + self._unbiased_before(name, position)
            measured[None] = levels.of_roundings(profiles, unbiased, precision, self._unit)
        for control, profile in usable.items():
            if control.kind is ControlKind.USER and control in self._effective:
                measured[control.name] = levels.of_control(profile, precision)
        return measured

    def _unbiased_before(self, name: VariableName, position: int) -> Profile:
        """Return the mean of the two roundings in the round before.

        Where the elements move as one, as in an ill-conditioned fit, it can vanish by chance.
        """
        found = self._surveys[position - 1].variables.get(name) if position else None
        return (found and found.unbiased) or Profile()

    def _with_neighbour(self, name: VariableName, position: int) -> Variable:
        """Return a variable's profiles. Those of a few values take in the round beside."""
        found = self._surveys[position].variables[name]
        if any(profile.moved.total() >= levels.MANY for profile in found.profiles.values()):
            return found
        for beside in (position - 1, position + 1):
            is_steady = 0 <= beside < self._unsteady_from.get(name, len(self._surveys))
            if other := is_steady and self._surveys[beside].variables.get(name):
                profiles = {
                    control: profile + other.profiles.get(control, Profile())
                    for control, profile in found.profiles.items()
                }
                return replace(found, profiles=profiles, unbiased=None)
        return found

    def _source(
        self, name: VariableName, position: int, control: str | None, measured: Levels
    ) -> Source:
        """Decide whether a variable has digits, is a remainder, or is swallowed by its noise.

        A remainder, such as a residual or a divergence, is all noise and tiny. What once had its
        digits at that size is none.
        """
        if _has_digits(measured):
            return Source(control, measured)
        size = max(measured.size, measured.largest)
        earlier = (
            self._levels(name, before).get(control)
            for before in range(position)
            if name in self._surveys[before].variables
        )
        had_digits = any(x and _has_digits(x) and 0 < x.size <= size for x in earlier)
        if size <= REMAINDER * self._unit and not had_digits:
            return Source(control, measured, is_remainder=True)
        precision = levels.precision_of(self._surveys[position].variables[name].type)
        return Source(control, measured.without_chaos(precision), is_swallowed=True)


@dataclass(frozen=True)
class RoundNoise:
    """The noise of one round, as a comparison asks for it."""

    model: NoiseModel
    position: int

    def at(self, place: Place, series: Series | None = None) -> Noise:
        return self.model.noise(self.position, place, series)


def _has_digits(measured: Levels) -> bool:
    return measured.largest <= SATURATED * measured.size


def _first_problem(problems: dict[Control, str]) -> str:
    said = (
        f"the control {control.name} {problem}"
        for control, problem in problems.items()
        if control.kind is not ControlKind.REPEAT
    )
    return next(said, "")
