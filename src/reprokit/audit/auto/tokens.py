"""Splits a line into its words and its values, and writes the expression that finds it again."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

RUN_PATH = r"(?<![\w./~-])[\w./~-]*?r\d+t\d+-[0-9a-f]{12}-\w+"
"""A path up to the name of a run's folder, wherever the project lies."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
CLOCK = (
    r"(\d{1,2})(?:: ?(\d{1,2}): ?\d{1,2}(?:[.,]\d+)?|:(\d\d)(?!\.)|h(\d\d)(?:m\d\ds)?)"
    r"(?: ?[ap]m\b)?"
)
"""Its groups that match are the hour and the minute."""
_DATE = (
    r"\d{4}[-/.] ?\d{1,2}[-/.] ?\d{1,2}|\d{1,2}[-/.] ?\d{1,2}[-/.]\d{4}|\d\d/\d\d/\d\d"
    rf"|\d{{1,2}}[-. ]{{0,2}}{_MONTH}[-. ]{{0,2}}\d{{4}}"
    rf"|{_MONTH}\.? +\d{{1,2}}(?!\.?\d)(?:,? +\d{{4}})?"
)
_MOMENT = (
    rf"(?<![\w.])(?:{_WEEKDAY}[,.]? +)?"
    rf"(?:(?:{_DATE})(?:[ T,_]+(?:at +)?{CLOCK}(?:(?: [a-z]{{3,4}})? \d{{4}}(?![\d.]))?)?|{CLOCK})"
    r"(?:z\b|[-+]\d\d:?\d\d)?(?!\d)"
)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?"
_IN_WORDS = r"(?:\d+ +[dh][a-z]*,? +){0,2}\d+ +min[a-z]*,? +[\d.]+ +s[a-z]*"
"""A duration such as `1 h, 2 min, 3.5 sec`."""
_DURATION = r"(?:\d+h ?)?(?:\d+m ?)?[\d.]+ ?(?:[mnu]?s|sec[a-z]*|min[a-z]*|m|h[a-z]*)"
_UNIT = (
    r"[mnuµ]?s/(?:step|it|iter|op|call|loop|epoch|batch|sample)|"
    r"[mnuµ]?s|secs?|(?:milli|micro)?seconds?|mins?|minutes?|hours?|%|[kmgt]i?b|[kmg]?bytes?"
    r"|(?:mpi |openmp )?(?:process(?:es|ors?)?|(?:proc|rank|thread|task|core|cpu|worker)s?)"
)
SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "mi": 60, "ho": 3600}
SECONDS |= dict.fromkeys(("s", "se", "s/"), 1)
"""By the first two letters of a unit of time."""
_SHORT = {"millisecond": "ms", "microsecond": "us"}
_PARTS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Form(StrEnum):
    """What a value looks like."""

    RUN = auto()
    HOST = auto()
    MOMENT = auto()
    """A date, a time of day, or both."""
    NUMBER = auto()


class Token(NamedTuple):
    """One value in a line."""

    text: str
    form: Form
    number: float = 0.0
    unit: str = ""
    """In lower case, if it is one of time, memory or workers."""


class Kind(NamedTuple):
    """What the lines of one kind have in common."""

    words: tuple[str, ...]
    """What stands before, between and after the values."""
    forms: tuple[Form, ...]
    quantities: tuple[str, ...]
    """What the unit of each value measures."""


class Splitter:
    """Splits lines, given the hosts on which the runs were."""

    def __init__(self, hosts: Collection[str]) -> None:
        names = sorted({name for host in hosts for name in (host, host.partition(".")[0])})
        host = "|".join(map(re.escape, reversed(names))) or "(?!)"
        self._value = re.compile(
            rf"(?P<run>{RUN_PATH})|(?P<host>(?<![\w.-])(?-i:{host})(?![\w-]))"
            rf"|(?P<span>(?<![\w.])(?:\d+h ?\d+m(?: ?[\d.]+s)?|\d+m ?[\d.]+s|{_IN_WORDS})\b)"
            rf"|(?P<moment>{_MOMENT})"
            rf"|(?P<number>(?:(?=[-+])|(?<![\w.]))(?>{_NUMBER})(?!\.\d)|(?<=[a-z_])\d{{3,}}\b)"
            rf"(?:(?: {{0,2}}| +(?=sec))(?P<unit>{_UNIT})(?![\w/]))?",
            re.IGNORECASE,
        )

    def split(self, line: str) -> tuple[Kind, list[Token]]:
        """Return a line's kind and its values."""
        words, tokens, position = [], [], 0
        for found in self._value.finditer(line):
            words.append(" ".join(line[position : found.start()].split()))
            tokens.append(_token(found))
            position = found.end()
        words.append(" ".join(line[position:].split()))
        forms, quantities = tuple(x.form for x in tokens), tuple(_quantity(x.unit) for x in tokens)
        return Kind(tuple(words), forms, quantities), tokens

    def mark(self, line: str, positions: Collection[int]) -> str:
        """Put brackets around some of a line's values."""
        count = itertools.count()
        return self._value.sub(lambda x: f"[{x[0]}]" if next(count) in positions else x[0], line)


def is_of_memory(unit: str) -> bool:
    return unit.endswith(("b", "byte", "bytes"))


def is_of_time(unit: str) -> bool:
    return unit[:2] in SECONDS and not is_of_memory(unit)  # `mib` starts as `min` does


def _quantity(unit: str) -> str:
    """Return the same text for `ms` and `s`, for `kB` and `MB`, and for `rank` and `ranks`."""
    if is_of_time(unit):
        return "time"
    return "memory" if is_of_memory(unit) else re.sub(r"(ss)?e?s?$", "", unit)


def _token(found: re.Match[str]) -> Token:
    if found["number"]:
        number = float(found["number"].lower().replace("d", "e"))
        unit = (found["unit"] or "").lower()
        return Token(found[0], Form.NUMBER, number, _SHORT.get(unit.removesuffix("s"), unit))
    if found["span"]:
        parts = re.findall(r"(\d+(?:\.\d*)?) *([dhms])", found[0].lower())
        seconds = sum(float(x) * _PARTS[unit] for x, unit in parts)
        return Token(found[0], Form.NUMBER, seconds, "s")
    if found["run"]:
        return Token(found[0], Form.RUN)
    return Token(found[0], Form.HOST if found["host"] else Form.MOMENT)


def expression(
    words: Sequence[str], values: Sequence[Sequence[Token]], captured: Collection[int]
) -> str:
    """Write a regular expression for a kind of line, with groups for the values that are captured.

    `values` are samples of each. The expression holds all the line's words, so it meets no other.
    """
    parts = ["^"]
    for position, between in enumerate(words):
        if between:
            parts += [r"\s*", r"\s+".join(map(_escaped, between.split()))]
        if position < len(values):
            shape = _shape(values[position], may_change=position in captured, has_words=any(words))
            parts += [r"\s*", f"({shape})" if position in captured else shape]
    return "".join([*parts, r"\s*$"])


def _escaped(word: str) -> str:
    return re.sub(r"[][(){}?*+|^$\\.]", r"\\\g<0>", word)


def _shape(samples: Sequence[Token], *, may_change: bool, has_words: bool) -> str:
    """Write an expression for values like these. Its digits never backtrack, so it is quick."""
    form, texts = samples[0].form, {sample.text for sample in samples}
    if form is Form.RUN:
        return RUN_PATH
    if form is Form.HOST and has_words:
        return r"[\w.-]+"
    if form is Form.HOST:
        return _one_of(re.sub(r"\d+", r"\\d++", _escaped(text)) for text in texts)
    if form is Form.MOMENT:
        return _one_of(map(_shape_of_moment, texts))
    parts = [re.match(rf"({_NUMBER})\s*(.*)", text, re.IGNORECASE) for text in texts]
    numbers, units = ({part[i] for part in parts if part} for i in (1, 2))
    if all(re.fullmatch(_IN_WORDS, text) for text in texts):
        return _IN_WORDS
    if any(re.search(r"\d", unit) for unit in units):
        return _DURATION
    shape = r"[\d.]++"
    if may_change or not all(re.fullmatch(r"[\d.]+", number) for number in numbers):
        shape = r"[-+]?[\d.]++(?:[eEdD][-+]?\d++)?"
    return shape if units == {""} else rf"{shape}\s*{_one_of(map(_escaped, units))}"


def _one_of(shapes: Iterable[str]) -> str:
    longest_first = sorted(set(shapes), reverse=True)
    return longest_first[0] if len(longest_first) == 1 else f"(?:{'|'.join(longest_first)})"


def _shape_of_moment(text: str) -> str:
    """Write an expression for dates and times like this one.

    Without a time of day its words must be months or weekdays, or `Dec 29` would match `errors 3`.
    """
    word = "[A-Za-z]+" if re.search(CLOCK, text) else f"(?i:{_WEEKDAY}|{_MONTH})"
    shapes = []
    for part in re.findall(r"\d+|[^\W\d_]+| ?[^\w\s]|_", text):
        if part.isdigit():
            shapes.append(r"\s*\d++")
        elif part.isalpha():
            shapes.append(rf"\s*{word}")
        else:
            shapes.append(_escaped(part).replace(" ", r"\s*"))
    return "".join(shapes).removeprefix(r"\s*")
