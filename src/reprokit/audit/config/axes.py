"""The axes of `vary` and `cases`, and the points that they span."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from reprokit.audit.config import overrides
from reprokit.audit.config.overrides import Overrides
from reprokit.audit.model import Label
from reprokit.audit.placeholders import as_text
from reprokit.core.errors import UsageError

RESERVED = (
    *("from", "launcher", "prefix", "root", "round", "until"),
    *("golden", "repeat", "replay", "restart"),
)


@dataclass(frozen=True, eq=False)
class Value:
    """One value of an axis."""

    axis: str
    label: Label
    names: Mapping[str, str]
    """The placeholders that it fills."""
    overrides: Overrides

    def __str__(self) -> str:
        return f"{self.axis}={self.label}"


Axes = Mapping[str, Sequence[Value]]
Point = tuple[Value, ...]
"""One value of each axis."""


def parse(written: Mapping[str, Mapping[str, object] | Sequence[object]]) -> Axes:
    """Return the values of each axis in a config's `vary` or `cases`."""
    axes = {}
    for axis, values in written.items():
        if isinstance(values, Mapping):
            axes[axis] = [_value(axis, name, content) for name, content in values.items()]
        else:
            axes[axis] = [_value(axis, value, value) for value in values]
        labels = [as_text(value.label) for value in axes[axis]]
        for label in labels:
            if labels.count(label) > 1:
                raise UsageError(
                    f"{axis} lists {label} twice; list it once, and use `repeats` to run it "
                    "several times"
                )
    return axes


def _value(axis: str, name: object, content: object) -> Value:
    """Make a value from its name and what stands under it: nothing, a scalar or a mapping."""
    if isinstance(content, Mapping):
        given = dict(content)
    else:
        given = {} if content is None else {axis: content}
    changed = {key: value for key, value in given.items() if key in overrides.KEYS and key != axis}
    names = {axis: as_text(name)}
    names |= {key: as_text(value) for key, value in given.items() if key not in changed}
    for key, value in names.items():
        if key in RESERVED:
            fix = "reprokit uses that name itself, so choose another"
            if key in overrides.KEYS:
                fix = f"set it under a named value instead, as in AXIS: {{NAME: {{{key}: ...}}}}"
            raise UsageError(f"{key!r} cannot name an axis or a placeholder; {fix}")
        if key in ("ranks", "threads") and not re.fullmatch(r"[1-9][0-9]{0,8}", value):
            raise UsageError(f"{key} is {value!r}, but must be a whole number from 1 up")
    return Value(axis, _label(name), names, Overrides.parse(changed))


def _label(name: object) -> Label:
    """Return a value's label: a number if JSON writes it as the config did, so 3.10 stays text."""
    if isinstance(name, int) and as_text(name) == repr(int(name)):
        return int(name)
    if isinstance(name, float) and as_text(name) == repr(float(name)) and math.isfinite(name):
        return float(name)
    return as_text(name)


def round_label(round: str) -> Label:
    """Return a round as results show it."""
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", round):
        return round
    return float(round) if "." in round else int(round)


def product(axes: Axes) -> list[Point]:
    """Return every combination of values, with the baseline first."""
    return list(itertools.product(*axes.values()))


def first(axes: Axes) -> Point:
    """Return the baseline: the first value of each axis."""
    return tuple(values[0] for values in axes.values())


def one_at_a_time(axes: Axes) -> list[Point]:
    """Return the baseline, and the points that differ from it along one axis."""
    baseline = first(axes)
    others = (value for values in axes.values() for value in values[1:])
    return [baseline, *(moved(baseline, value) for value in others)]


def previous(point: Point, axes: Axes) -> Iterator[Point]:
    """Yield the points one step back along each axis."""
    for value in point:
        position = axes[value.axis].index(value)
        if position > 0:
            yield moved(point, axes[value.axis][position - 1])


def departures(point: Point, axes: Axes) -> dict[str, Label]:
    """Return the values of a point that are not the baseline's."""
    return {value.axis: value.label for value in point if value is not axes[value.axis][0]}


def moved(point: Point, new: Value) -> Point:
    """Return the point with another value on one axis."""
    return tuple(new if value.axis == new.axis else value for value in point)
