"""Rules: ordered globs with settings. `Settings` lists every key, for rules and flags alike."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

import numpy as np

from reprokit.core.errors import UsageError, suggest

_LIMITS = ("atol", "rtol", "ulp", "scaled", "noise", "l2", "log_energy_ratio")
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")

READERS = 4
"""Rises when a reader gives a file other places. Those of release 0.1.0 were generation 1."""

_NO_REASON = "by a rule"

NOISE_FACTOR = 10.0
"""What `noise: true` stands for."""


def _parse_limit(value: object) -> float:
    try:
        # Strings, since flags give them and YAML 1.1 reads 1e-6 as one.
        usable = isinstance(value, str | Real) and not isinstance(value, bool)
        size = float(value) if usable else math.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        size = math.nan
    if not 0 <= size < math.inf:
        raise UsageError("a finite number that is not negative, such as 1e-9")
    return size


def _parse_period(value: object) -> float:
    with suppress(UsageError):
        if period := _parse_limit(value):
            return period
    raise UsageError("a finite number above 0, such as 360")


def _parse_count(value: object) -> int:
    try:
        size = _parse_limit(value)
        if size.is_integer() and size <= 2**63:
            return int(str(value)) if str(value).isdecimal() else int(size)
    except UsageError:
        pass
    raise UsageError("a whole number that is not negative, such as 4")


def _parse_bool(value: object) -> bool:
    if str(value).lower() not in _YES + _NO:
        raise UsageError("true or false")
    return str(value).lower() in _YES


def _parse_noise(value: object) -> float | None:
    if str(value).lower() in _YES + _NO:
        return NOISE_FACTOR if _parse_bool(value) else None
    with suppress(UsageError):
        if factor := _parse_limit(value):
            return factor
    raise UsageError("true, false or a factor above 0, such as 20")


def _parse_text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError("text that is not empty (in YAML, put it in quotes)")
    return value


def _parse_texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise UsageError("at least one entry")
    return tuple(map(_parse_text, items))


def _parse_regexes(value: object) -> tuple[str, ...]:
    expressions = _parse_texts(value)
    for expression in expressions:
        try:
            re.compile(expression)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"a regular expression ({error})") from None
    return expressions


def _parse_dtype(value: object) -> str:
    try:
        dtype = np.dtype(_parse_text(value))
        if dtype.itemsize and not dtype.hasobject:
            return str(value)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise UsageError("a NumPy type such as float64, or '>f4' for big-endian")


def _parse_reason(value: object) -> str | None:
    if str(value).lower() in _YES + _NO:
        return _NO_REASON if _parse_bool(value) else None
    return _parse_text(value)


def _parse_axis(value: object) -> int:
    if not re.fullmatch(r"-?[0-9]{1,2}", str(value)):
        raise UsageError("an axis's number, such as 0 for the first or -1 for the last")
    return int(str(value))


PIECE = re.compile(r"\{(?!round\})\w+\}")
"""A placeholder for a piece's number, such as `{rank}`."""


@dataclass(frozen=True)
class Stitch:
    """One value of the rule `stitch`: which pieces to join, and how."""

    pattern: str
    """The name of a piece, with one placeholder for each of the axes."""
    axes: tuple[int | str, ...]
    halos: tuple[int, ...]


def _parse_stitches(value: object) -> tuple[Stitch, ...]:
    return tuple(map(_parse_stitch, value if isinstance(value, list | tuple) else [value]))


def _parse_stitch(value: object) -> Stitch:
    given = value if isinstance(value, Mapping) else {"pattern": value}
    if "pattern" not in given or given.keys() - {"pattern", "axis", "halo"}:
        raise UsageError("a pattern, or the keys pattern, axis and halo")
    names = [name for name in _parse_text(given["pattern"]).split("/") if PIECE.search(name)]
    if len(names) != 1:
        raise UsageError("a pattern that numbers the pieces in one name, such as 'u.{rank}.npy'")
    count = len(PIECE.findall(names[0]))
    axis, halo = given.get("axis", list(range(count))), given.get("halo", 0)
    axes = axis if isinstance(axis, list | tuple) else [axis]
    halos = halo if isinstance(halo, list | tuple) else [halo] * count
    if len(axes) != count or len(halos) != count:
        raise UsageError(f"given one axis and one halo for each of its {count} placeholders")
    named = [a if isinstance(a, str) and a[:1].isalpha() else _parse_axis(a) for a in axes]
    return Stitch(names[0], tuple(named), tuple(map(_parse_count, halos)))


@dataclass(frozen=True)
class Extract:
    """One value of the rule `extract`: a regular expression with named groups."""

    pattern: str
    last: bool = False
    """Whether only its last match counts."""


def _parse_extracts(value: object) -> tuple[Extract, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise UsageError("at least one entry")
    return tuple(dict.fromkeys(map(_parse_extract, items)))


def _parse_extract(value: object) -> Extract:
    given = value if isinstance(value, Mapping) else {"pattern": value}
    if "pattern" not in given or given.keys() - {"pattern", "last"}:
        raise UsageError("a regular expression, or the keys pattern and last")
    (pattern,) = _parse_regexes(_parse_text(given["pattern"]))
    if not re.compile(pattern).groupindex:
        raise UsageError(r"a regular expression with a named group, such as 'E = (?P<energy>\S+)'")
    return Extract(pattern, _parse_bool(given.get("last", False)))


def _key(default: object, parse: Callable[[object], object], help: str) -> Any:
    """Declare a key of the rules, with its parser and the help text of its flag."""
    return field(default=default, metadata={"parse": parse, "help": help})


@dataclass(frozen=True)
class Settings:
    """What the rules say of one place."""

    atol: float | None = _key(None, _parse_limit, "an element passes if |c-r| <= ATOL")
    rtol: float | None = _key(None, _parse_limit, "... or if |c-r| <= RTOL * max(|r|, |c|)")
    ulp: int | None = _key(None, _parse_count, "... or if at most ULP representable values apart")
    scaled: float | None = _key(
        None, _parse_limit, "... or if |c-r| <= SCALED * its array's largest |r|"
    )
    noise: float | None = _key(
        None,
        _parse_noise,
        "... or if within NOISE times the noise that control runs measure; true means 10",
    )
    l2: float | None = _key(None, _parse_limit, "an array must have norm(c-r) <= L2 * norm(r)")
    log_energy_ratio: float | None = _key(
        None, _parse_limit, "an array must have |ln(sum c^2 / sum r^2)| at most this"
    )
    bitwise: bool = _key(False, _parse_bool, "bits must be equal, whatever the tolerances")
    integers: bool = _key(False, _parse_bool, "tolerances apply to integers too")
    any_dtype: bool = _key(False, _parse_bool, "judge numbers of different types by value")
    ignore: str | None = _key(None, _parse_reason, "set aside what matches this glob")
    only: tuple[str, ...] = _key(
        (), _parse_texts, "compare just what matches, and show its figures"
    )
    ignore_lines: tuple[str, ...] = _key(
        (), _parse_regexes, "set aside lines of text that match this regular expression"
    )
    ignore_text: tuple[str, ...] = _key(
        (), _parse_regexes, "set aside what this regular expression captures, but not its line"
    )
    extract: tuple[Extract, ...] = _key(
        (), _parse_extracts, "compare only what this regular expression's named groups capture"
    )
    unordered: bool = _key(False, _parse_bool, "lines, rows and records may come in any order")
    key: tuple[str, ...] = _key((), _parse_texts, "match rows on this column, whatever their order")
    stitch: tuple[Stitch, ...] = _key((), _parse_stitches, "join pieces such as 'u.{rank}.npy'")
    mesh: bool = _key(False, _parse_bool, "match a mesh's points by position, and merge its pieces")
    where: str | None = _key(
        None,
        _parse_text,
        "compare only the cells where this mask, an array beside them in the reference, is not "
        "zero",
    )
    period: float | None = _key(None, _parse_period, "compare values modulo this")
    sign_axis: int | None = _key(
        None, _parse_axis, "vectors run along this axis, and may flip their sign"
    )
    follow_links: bool = _key(False, _parse_bool, "compare what HDF5 links lead to")
    all_attributes: bool = _key(False, _parse_bool, "compare attributes such as `history` too")
    reader: str | None = _key(
        None, _parse_text, "the reader to use, if a file's name and content do not show its format"
    )
    dtype: str | None = _key(
        None, _parse_dtype, "the elements' type, for the readers raw and fortran"
    )
    text_places: frozenset[str] = frozenset()
    """No key: which of `text`, `table` and `column` some glob names right below this place."""
    readers: int = READERS
    """No key: the generation of readers to use. A stored fingerprint may ask for an earlier one."""
    keeps_lines: bool = False
    """No key: whether a log's lines with words in them all stay in `text`, and join no table."""

    @property
    def first_readers(self) -> bool:
        """Whether to read files as release 0.1.0 did."""
        return self.readers == 1

    @property
    def judges_elements(self) -> bool:
        """True if each element must pass by itself, and False if only a norm was asked for."""
        norms = (self.l2, self.log_energy_ratio)
        singles = (self.atol, self.rtol, self.ulp, self.scaled)
        return all(limit is None for limit in norms) or any(limit is not None for limit in singles)

    @property
    def allowed(self) -> dict[str, float]:
        """The tolerances in force, by their keys."""
        if self.bitwise:
            return {"bitwise": True}
        limits = {name: getattr(self, name) for name in _LIMITS}
        return {name: limit for name, limit in limits.items() if limit is not None}


Setting = tuple[str, Hashable]
"""A field of `Settings`, and a value for it."""

TOLERANCES = frozenset({*_LIMITS, "bitwise"})
KEYS = {key.name: key for key in fields(Settings) if key.metadata}


@dataclass(frozen=True)
class Rule:
    """Settings, and the places at which they hold."""

    match: tuple[str, ...]
    """Globs; none means everywhere."""
    settings: tuple[tuple[str, Any], ...]

    def get(self, key: str, default: Any = None) -> Any:
        return dict(self.settings).get(key, default)


def parse_rules(entries: object) -> tuple[Rule, ...]:
    """Check the list of rules that a user wrote, and convert it."""
    if isinstance(entries, str) or not isinstance(entries, Sequence):
        raise UsageError("rules must be a list, such as [{rtol: 1e-9}]; in YAML start each with -")
    rules = []
    for position, entry in enumerate(entries, 1):
        try:
            rules.append(parse_rule(entry))
        except UsageError as error:
            raise UsageError(f"rule {position}: {error}") from None
    return tuple(rules)


def parse_rule(entry: object) -> Rule:
    """Check one rule that a user wrote, and convert it."""
    if not isinstance(entry, Mapping):
        raise UsageError(f"found {entry!r}; write keys with values, such as {{rtol: 1e-9}}")
    settings = {key: _parse_value(key, value) for key, value in entry.items()}
    match = settings.pop("match", ())
    if not settings:
        raise UsageError("it sets nothing; add a key such as rtol or ignore")
    if match and settings.get("ignore") in (_NO_REASON, "asked to ignore"):
        settings["ignore"] += f" ({', '.join(match)})"
    return Rule(match, tuple(settings.items()))


def _parse_value(key: str, value: object) -> Any:
    if key == "when":
        raise UsageError("'when' has a meaning only in an audit's rules; remove it here")
    if key != "match" and key not in KEYS:
        raise UsageError(f"unknown key {key!r}; {suggest(key, [*KEYS, 'match'])}")
    if value is None and key == "ignore":
        raise UsageError("ignore is empty; give the reason, or false to compare it after all")
    if value is None and key != "match":
        return KEYS[key].default
    try:
        return _parse_texts(value) if key == "match" else KEYS[key].metadata["parse"](value)
    except UsageError as error:
        raise UsageError(f"{key} is {value!r}, but must be {error}") from None


def everywhere(options: Mapping[str, Any]) -> tuple[list[Rule], list[Rule]]:
    """Turn flags or keyword arguments into rules: the general one, and one for `ignore` globs."""
    rest = {key: value for key, value in options.items() if value is not None or key not in KEYS}
    globs = rest.pop("ignore", [])
    return (
        [parse_rule(rest)] if rest else [],
        [parse_rule({"match": globs, "ignore": "asked to ignore"})] if globs else [],
    )
