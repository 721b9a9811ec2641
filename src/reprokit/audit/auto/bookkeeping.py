"""Tells bookkeeping from results: by how a value differs between runs, and by what it is called.

A label alone never decides, and neither does variation alone. What is left in doubt is no
bookkeeping, and the user is asked about it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from reprokit.audit.auto import vocabulary, witnesses
from reprokit.audit.auto.tokens import CLOCK, SECONDS, Form, Token, is_of_memory, is_of_time
from reprokit.audit.auto.witnesses import SCATTER, Witness
from reprokit.core.diagnosis.growth import SATURATED
from reprokit.core.noise.controls import ControlKind
from reprokit.core.noise.model import REMAINDER
from reprokit.report.results import DecisionKind

_SLACK = 2
"""In seconds, on either side of a run."""
_STAMPS = ("%Y%m%d%H%M", "%y%m%d%H%M", "%m%d%y%H%M", "%d%m%y%H%M")
_MANY = 100
_FEW_DIGITS = 3
"""A timing with no more digits than this may come out the same in several runs."""
_MANY_DIGITS = 5
"""A timing with more digits than this does not come out the same even in two runs."""


class Ruling(NamedTuple):
    """What a value is, as a phrase such as "a wall time"."""

    reason: str
    kind: DecisionKind = DecisionKind.BOOKKEEPING


TIMING = Ruling("a wall or CPU time")
OF_THE_LAYOUT = Ruling(
    "a number that may only describe how the work was split, or what it cost", DecisionKind.DOUBT
)
SWALLOWED = Ruling(
    "a number that rounding alone changes even in its leading digits", DecisionKind.DOUBT
)


@dataclass(frozen=True)
class Value:
    """One value as each run has it, perhaps several times, with the words around it."""

    tokens: Mapping[Witness, Sequence[Token]]
    label: str
    """The words before it, or its name."""
    after: str = ""
    title: str = ""
    """That of its table, or the names of the groups above it."""
    is_in_log: bool = True
    is_option: bool = False
    """Whether it follows a flag such as `-t`, as in a command line."""

    @cached_property
    def every(self) -> list[tuple[Witness, Token]]:
        return [(witness, token) for witness, own in self.tokens.items() for token in own]

    @cached_property
    def numbers(self) -> dict[Witness, list[float]]:
        return {witness: [token.number for token in own] for witness, own in self.tokens.items()}

    @property
    def unit(self) -> str:
        return self.every[0][1].unit

    @cached_property
    def differs(self) -> bool:
        return witnesses.differs({w: [x.text for x in own] for w, own in self.tokens.items()})

    @cached_property
    def scatters(self) -> bool:
        """Whether it varies from run to run, as nothing that is computed without a race does."""
        return witnesses.are_apart(witnesses.repeats(self.numbers), SCATTER)

    @cached_property
    def follows_rounding(self) -> bool:
        """Whether it repeats, and a control that rounds otherwise changes it: it is computed."""
        rounded = witnesses.with_controls(self.numbers, ControlKind.ROUNDING)
        return not self.scatters and witnesses.are_apart(rounded, 0)

    @cached_property
    def is_steady(self) -> bool:
        """Whether the baseline's runs agree on it, in at least half the rows that are not zero.

        A race shows only where there are several threads. A timing varies in the baseline too.
        """
        baseline = next(iter(witnesses.compared(self.numbers)))
        repeats = [x for w, x in self.numbers.items() if w.layout == baseline.layout]
        rounded = [x for _, x in witnesses.with_controls(self.numbers, ControlKind.ROUNDING)]
        steady = [
            all(other[row : row + 1] == [number] for other in repeats)
            and (
                not _has_at_most(_MANY_DIGITS, number)
                or not witnesses.are_apart([([number], x[row:]) for x in rounded], SCATTER)
            )
            for row, number in enumerate(self.numbers[baseline])
            if number
        ]
        return len(repeats) > 1 and 2 * sum(steady) >= len(steady) > 0

    @property
    def is_computed(self) -> bool:
        """Whether it is steady in more digits than a clock repeats by chance."""
        return self.is_steady and not self.has_few_digits

    @property
    def is_a_race(self) -> bool:
        """Whether it repeats in the baseline, and not in some other layout."""
        return self.scatters and self.is_computed

    @property
    def is_erratic(self) -> bool:
        """Whether it varies from run to run, and not only where a race could make it."""
        return self.scatters and not self.is_steady

    @property
    def is_whole(self) -> bool:
        return all(token.number.is_integer() for _, token in self.every)

    @property
    def looks_computed(self) -> bool:
        """Whether it repeats, and is no mere count or rough figure."""
        return not (self.scatters or self.is_whole or self.has_few_digits)

    @property
    def has_few_digits(self) -> bool:
        return all(_has_at_most(_FEW_DIGITS, token.number) for _, token in self.every)


def _has_at_most(digits: int, number: float) -> bool:
    """Say whether a number has at most so many digits, apart from float32's rounding error."""
    return math.isclose(float(f"{number:.{digits}g}"), number, rel_tol=1e-7)


def judge(value: Value) -> Ruling | None:
    """Say what a value is if it is bookkeeping, or may be. None for what is to be compared."""
    form = value.every[0][1].form
    if form is Form.RUN:
        return Ruling("the run's own path")
    if form is Form.HOST:
        is_named = value.differs or vocabulary.HOST.search(value.label)
        return Ruling("a host") if is_named else None
    if form is Form.MOMENT:
        return _of_moment(value)
    for reason, is_so in (
        ("a date", _is_stamp),
        ("a process id", _is_process_id),
        ("the count of ranks or threads", _is_count_of_workers),
        ("memory", _is_memory),
        (TIMING.reason, _is_timing),
        ("a rate", _is_rate),
    ):
        if is_so(value):
            return Ruling(reason)
    if _is_a_time_of_zero(value):
        return Ruling("a time that is zero in these runs", DecisionKind.DOUBT)
    doubt = _doubt(value) if value.differs else None
    return Ruling(doubt, DecisionKind.DOUBT) if doubt else None


def leftover(value: Value) -> Ruling | None:
    """Rule on a value in a long log that differs, and is neither bookkeeping nor in doubt."""
    if not value.differs or value.looks_computed or value.is_a_race:
        return None
    what = (
        "varies from run to run" if value.scatters else "differs, and is a count or has few digits"
    )
    return Ruling(f"a number that {what}", DecisionKind.LEFTOVER)


def _of_moment(value: Value) -> Ruling | None:
    if all(_is_now(token.text, witness) for witness, token in value.every):
        return Ruling("a date")
    if value.differs and vocabulary.BUILT.search(value.label):
        return Ruling("the date of a build")
    if not all(re.fullmatch(r"[\d: ]+(\.\d+)?", token.text) for _, token in value.every):
        return None
    spans = {w: [_as_seconds(token) for token in own] for w, own in value.tokens.items()}
    return TIMING if _is_timing(replace(value, tokens=spans)) else None


def _as_seconds(token: Token) -> Token:
    parts = reversed(token.text.split(":"))
    return Token(token.text, Form.NUMBER, sum(float(x) * 60**i for i, x in enumerate(parts)), "s")


def _moments(witness: Witness) -> Iterator[datetime]:
    """Yield each minute of a run, in local time and in UTC."""
    first, last = (int(time // 60) for time in (witness.started - _SLACK, witness.ended + _SLACK))
    for minute in range(first, last + 1):
        yield datetime.fromtimestamp(60 * minute)
        yield datetime.fromtimestamp(60 * minute, UTC)


def _is_now(text: str, witness: Witness) -> bool:
    """Say whether a date or a time of day lies within a run. A simulated one hardly does."""
    clock = re.search(CLOCK, text, re.IGNORECASE)
    date = text.replace(clock[0], " ") if clock else text
    numbers = set(
        map(int, re.findall(r"\d+", re.sub(r"[-+]\d\d:?\d\d$", "", date) if clock else date))
    )
    for now in _moments(witness):
        is_today = not numbers or (
            now.day in numbers and numbers <= {now.day, now.month, now.year, now.year % 100}
        )
        if is_today and not clock:
            return True
        if is_today and clock:
            hour, minute = map(int, filter(None, clock.groups()))
            if minute == now.minute and hour in (now.hour, now.hour % 12 or 12):
                return True
    return False


def _is_stamp(value: Value) -> bool:
    """Say whether a number is the run's time: since 1970, or with its digits run together."""

    def is_now(witness: Witness, token: Token) -> bool:
        start, end = witness.started - _SLACK, witness.ended + _SLACK
        if any(start <= token.number / unit <= end for unit in (1, 1e3, 1e6, 1e9)):
            return True
        digits = token.text.partition(".")[0]
        if len(digits) == len("hhmmss") and value.differs:
            return any(digits.startswith(f"{now:%H%M}") for now in _moments(witness))
        return len(digits) >= len("yyyymmdd") and any(
            digits == f"{now:%Y%m%d}" or digits.startswith(tuple(map(now.strftime, _STAMPS)))
            for now in _moments(witness)
        )

    return all(is_now(*pair) for pair in value.every)


def _is_process_id(value: Value) -> bool:
    if not (value.is_whole and value.differs):
        return False
    was_seen = all(token.number in witness.process_ids for witness, token in value.every)
    never_repeats = all(one != other for one, other in witnesses.repeats(value.numbers))
    is_named = vocabulary.PROCESS_ID.search(value.label)
    return bool(witnesses.repeats(value.numbers)) and never_repeats and bool(was_seen or is_named)


def _is_count_of_workers(value: Value) -> bool:
    if not (value.is_whole and value.differs):
        return False
    near = " ".join([*value.label.split()[-3:], value.unit, *value.after.split()[:2]])
    as_asked = [
        (x.number == w.ranks, x.number == w.threads, x.number == w.ranks * w.threads)
        for w, x in value.every
    ]
    is_named = value.is_option or vocabulary.WORKERS.search(near)
    if is_named and any(map(all, zip(*as_asked, strict=True))):
        return True
    is_grid = vocabulary.GRID.search(
        f"{near} {value.after} {'' if value.is_in_log else value.title}"
    )
    return bool(is_grid) and all(
        token.number > 0 and (witness.ranks * witness.threads) % token.number == 0
        for witness, token in value.every
    )


def _is_memory(value: Value) -> bool:
    if is_of_memory(value.unit):
        is_named = vocabulary.MEMORY.search(f"{value.label} {' '.join(value.after.split()[:2])}")
        varies = len({tuple(numbers) for numbers in value.numbers.values()}) > 1
        return varies and bool(is_named)
    if value.is_whole and vocabulary.MOST_BYTES.fullmatch(value.label):
        return True  # it may agree in these runs, and not in the next
    if value.unit or not value.differs or not vocabulary.MEMORY_ITSELF.search(value.label):
        return False
    is_in_use = vocabulary.IN_USE.search(value.label) or (value.is_whole and not value.is_steady)
    return bool(is_in_use) and (value.is_whole or not value.follows_rounding)


def _is_timing(value: Value) -> bool:
    label = value.label
    if value.is_computed or (value.unit == "%" and value.is_steady and not value.scatters):
        return False
    if value.unit == "%" and vocabulary.TIME.search(" ".join(value.after.split()[:6])):
        is_of_the_run = vocabulary.OF_THE_LAYOUT.search(value.after)
        return bool(is_of_the_run) and (value.scatters or (value.has_few_digits and value.differs))
    is_coarse = value.has_few_digits and (value.unit == "%" or _fits_the_run(value))
    if _is_from_a_clock(value):
        return value.scatters or is_coarse or (value.differs and _fits_the_run(value))
    is_listed = vocabulary.TIMINGS.search(value.title) and (
        _has_unit_of_time(value) or not value.is_whole
    )
    if not value.unit and vocabulary.CLOCK.search(label):
        return value.is_erratic or (is_coarse and not (value.is_steady and value.differs))
    if is_listed and not vocabulary.SIMULATED.search(label):
        return value.is_erratic or (
            is_coarse and (_varies_like_a_timing(value) or not value.differs)
        )
    is_simulated = vocabulary.SIMULATED.search(" ".join(label.split()[-3:]))
    if is_simulated and not vocabulary.TOOK.search(label):
        return False
    return _is_time_for_work(value) and (_varies_like_a_timing(value) or _is_a_time_of_zero(value))


def _is_from_a_clock(value: Value) -> bool:
    """Say whether a value's label leaves no doubt, as `wall time` or `0.2 s CPU` do."""
    next_word = value.after.partition(" ")[0]
    if is_of_time(value.unit):
        return any(map(vocabulary.CLOCK_BESIDE_A_UNIT.search, (value.label, next_word)))
    if value.unit == "%":
        return any(map(vocabulary.CLOCK.search, (value.label, next_word)))
    is_clock = vocabulary.CLOCK.search(value.label)
    has_unit = vocabulary.UNIT_OF_TIME.search(value.label)
    return bool(
        not value.unit and is_clock and (has_unit or vocabulary.CLOCK_IN_FULL.search(value.label))
    )


def _has_unit_of_time(value: Value) -> bool:
    is_in_label = not value.unit and vocabulary.UNIT_OF_TIME.search(value.label)
    return is_of_time(value.unit) or bool(is_in_label)


def _is_time_for_work(value: Value) -> bool:
    """Say whether a value is labelled as the time that some work took, and not as any time."""
    label = value.label
    is_named = vocabulary.WORK_TIME.search(label) or vocabulary.ELAPSED.search(label)
    if _has_unit_of_time(value):
        is_work = vocabulary.WORK.search(label) or vocabulary.ELAPSED.search(
            f"{label} {value.after}"
        )
        return bool(
            is_work or is_named or "/" in value.unit or vocabulary.ONLY_A_TIME.fullmatch(label)
        )
    return bool(is_named) and not value.unit


def _varies_like_a_timing(value: Value) -> bool:
    """Say whether a value is no longer than its run, and never settles to one value."""
    rounded = witnesses.with_controls(value.numbers, ControlKind.ROUNDING)
    by_chance = value.has_few_digits and witnesses.are_apart(rounded, SCATTER)
    return (value.is_erratic or by_chance) and _fits_the_run(value)


def _fits_the_run(value: Value) -> bool:
    """Say whether a value, as a time, is no more than all of its run's cores had together."""
    named = next((word for word in value.label.split()[-1:] if word in SECONDS), "s")
    return all(
        0
        <= token.number * SECONDS.get(token.unit[:2] or named, 1)
        <= 1.2 * (witness.ended - witness.started) * witness.ranks * witness.threads
        for witness, token in value.every
    )


def _is_rate(value: Value) -> bool:
    beside = f"{value.unit} {value.after}".strip()
    is_named = (
        vocabulary.WORK_PER_TIME.match(beside)
        or vocabulary.WORK_PER_TIME.search(" ".join(value.label.split()[-4:]))
        or vocabulary.SPEED.search(value.label)
        or vocabulary.SPEED.match(" ".join(beside.split()[:1]))
    )
    return bool(is_named) and value.is_erratic


def _doubt(value: Value) -> str | None:
    """Say why a value that differs, and is no bookkeeping, cannot be called a result either."""
    controls = witnesses.with_controls(value.numbers, ControlKind.ROUNDING, ControlKind.USER)
    is_count = all(re.fullmatch(r"[-+]?\d+", token.text) for _, token in value.every)
    may_flip = value.is_in_log or vocabulary.ITERATIONS.search(value.label)
    if is_count and may_flip and not value.scatters and witnesses.are_apart(controls, 0):
        return "a count, such as of iterations, that also changes in a control run"
    if value.is_in_log and is_swallowed(value):
        return SWALLOWED.reason
    if _is_wrapped(value):
        return "positions that differ by a whole period, as in a periodic box"
    if value.is_a_race:
        return None
    if vocabulary.COST.search(value.title):
        return OF_THE_LAYOUT.reason
    if value.follows_rounding and not is_of_memory(value.unit):
        return None
    is_bare = "/" not in value.unit and vocabulary.ONLY_A_TIME.fullmatch(value.label)
    is_work = _is_time_for_work(value) and not (is_bare or vocabulary.SIMULATED.search(value.label))
    if is_work and value.has_few_digits and _fits_the_run(value):
        return "a time with too few digits to tell whether it is a timing"
    if value.scatters:
        if _is_a_time(value):
            return "a time that varies from run to run: a timing, or else a race"
        if vocabulary.PER_TIME.search(f"{value.label} {value.after}"):
            return "a rate that varies from run to run: the program's speed, or else a race"
    near = " ".join([*value.label.split()[-2:], *value.after.split()[:1]])
    is_own = (value.is_whole or value.unit) and vocabulary.OF_THE_LAYOUT.search(
        f"{near} {value.unit}"
    )
    if is_own or vocabulary.OF_THE_LAYOUT.search(value.title):
        return OF_THE_LAYOUT.reason
    return None


def _is_a_time(value: Value) -> bool:
    label = value.label
    words = (vocabulary.SPAN, vocabulary.ELAPSED, vocabulary.CLOCK)
    is_time = _has_unit_of_time(value) or any(word.search(label) for word in words)
    return is_time and not vocabulary.SIMULATED.search(label)


def _is_a_time_of_zero(value: Value) -> bool:
    """Say whether a time is too short for its clock. The next run may well print another."""
    is_zero = not any(token.number for witness, token in value.every if not witness.control)
    return is_zero and value.label.endswith(" time") and _is_a_time(value)


def is_swallowed(value: Value) -> bool:
    """Say whether rounding changes a number's leading digits, and it is no tiny residual.

    Only its first change counts. A number that chaos changes that much later needs a replay.
    """
    rounded = witnesses.with_controls(value.numbers, ControlKind.ROUNDING)
    moves = (
        next((abs(x - y) for x, y in zip(one, other, strict=False) if x != y), 0)
        for one, other in rounded
    )
    size = max(abs(token.number) for _, token in value.every)
    return value.follows_rounding and size > REMAINDER / 2 and max(moves) > SATURATED * size


def _is_wrapped(value: Value) -> bool:
    """Say whether a few values are off by about the whole range of them, and the others hardly."""
    baseline, *others = witnesses.compared(value.numbers).values()
    span = max(baseline) - min(baseline)
    if len(baseline) < _MANY or any(len(other) != len(baseline) for other in others):
        return False
    moves = [abs(x - y) for other in others for x, y in zip(baseline, other, strict=True)]
    far = [move for move in moves if move > SATURATED * span]
    is_one_period = len(far) > 2 and max(far) - min(far) < SATURATED * span < min(far) - 0.8 * span
    return is_one_period and len(far) < len(moves) / 5 and not (value.is_whole or value.scatters)
