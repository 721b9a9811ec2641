"""The axes of `vary` and `cases`, and the points that they span."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reprokit.audit.config.placeholders import text
from reprokit.core.errors import UsageError
from reprokit.core.result import Json

LAID_OVER = ("env", "resources", "software", "launcher", "timeout", "expect")
"""The audit's keys that a named value may set."""
RESERVED = (
    *("from", "launcher", "prefix", "root", "round", "until"),
    *("golden", "repeat", "replay", "restart"),
)


@dataclass(frozen=True, eq=False)
class Value:
    axis: str
    label: str | int | float
    names: Mapping[str, str]
    """The placeholders that it fills."""
    settings: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.axis}={self.label}"


Axes = Mapping[str, Sequence[Value]]
Point = tuple[Value, ...]
"""One value of each axis."""


def parse(written: Mapping[str, Any]) -> Axes:
    axes = {}
    for axis, values in written.items():
        if isinstance(values, Mapping):
            axes[axis] = [_named(axis, name, carried) for name, carried in values.items()]
        else:
            axes[axis] = [_named(axis, value, value) for value in values]
        labels = [text(value.label) for value in axes[axis]]
        if twice := next((label for label in labels if labels.count(label) > 1), None):
            raise UsageError(f"{axis} lists {twice} twice; `repeats` is what runs a value again")
    return axes


def _named(axis: str, name: object, carried: object) -> Value:
    given = carried if isinstance(carried, Mapping) else {} if carried is None else {axis: carried}
    settings = {key: value for key, value in given.items() if key in LAID_OVER and key != axis}
    names = {axis: text(name)}
    names |= {key: text(value) for key, value in given.items() if key not in settings}
    for key, value in names.items():
        if key in RESERVED:
            fix = "put it in named values" if key in LAID_OVER else "choose another"
            raise UsageError(f"{key!r} cannot name an axis or a placeholder; {fix}")
        if key in ("ranks", "threads") and not re.fullmatch(r"[1-9][0-9]{0,8}", value):
            raise UsageError(f"{key} is {value!r}, but must be a whole number from 1 up")
    return Value(axis, _label(name), names, settings)


def _label(name: object) -> str | int | float:
    """A number only where JSON would spell it as the config did: 3.10 stays text."""
    for kind in (int, float):
        if isinstance(name, kind) and text(name) == repr(kind(name)) and name - name == 0:
            return kind(name)
    return text(name)


def number(round: str) -> str | int | float:
    """A round as results show it."""
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", round):
        return round
    return float(round) if "." in round else int(round)


def product(axes: Axes) -> list[Point]:
    return list(itertools.product(*axes.values()))


def one_at_a_time(axes: Axes) -> list[Point]:
    baseline = tuple(values[0] for values in axes.values())
    others = (value for values in axes.values() for value in values[1:])
    return [baseline, *(moved(baseline, value) for value in others)]


def previous(point: Point, axes: Axes) -> Iterator[Point]:
    """The points one step back along each axis."""
    for value in point:
        if position := axes[value.axis].index(value):
            yield moved(point, axes[value.axis][position - 1])


def departures(point: Point, axes: Axes) -> Json:
    return {value.axis: value.label for value in point if value is not axes[value.axis][0]}


def moved(point: Point, new: Value) -> Point:
    return tuple(new if value.axis == new.axis else value for value in point)
