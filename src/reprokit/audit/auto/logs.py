"""Holds the runs' logs side by side, one kind of line at a time.

Lines are of one kind if they have the same words, and differ only in their values.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from reprokit.audit.auto import bookkeeping, tokens, vocabulary, witnesses
from reprokit.audit.auto.bookkeeping import Ruling, Value
from reprokit.audit.auto.tokens import Form, Kind, Splitter, Token
from reprokit.audit.auto.vocabulary import words_of
from reprokit.audit.auto.witnesses import Witness
from reprokit.core.noise.controls import ControlKind
from reprokit.core.rules import Settings
from reprokit.report.results import Decision, DecisionKind

MOST_KINDS, MOST_OF_A_KIND = 20_000, 2_000
"""Further lines are not looked at. They are compared all the same."""
FEW_ROWS = 20
"""A table in a long log that has no more rows may be something else than results."""
_LONGEST_EXAMPLE = 120
_HEADING_LINES = 3
_KINDS_IN_A_HEADER = 30
_HAS_WORD = re.compile(r"[^\W\d_]")
_OPTION = re.compile(r"(?<!\S)--?[A-Za-z@][\w-]*=?$")
_OVER_RANKS = re.compile(r"(?=.*\b(?:ave|avg|mean)\b)(?=.*\bmax\b)(?=.*\bmin\b)")
_MORE_OFTEN = "lines that some of the runs print more often"
_PER_RANK = "statistics over the ranks"
_A_SHARE = "a percentage beside a timing"
_A_TIE = "the position of a largest or smallest value, which rounding decides if two values tie"


class LineRuling(NamedTuple):
    """A ruling on some values of a kind of line, on the whole of it, or on the lines' order."""

    key: str
    """Of the rule that follows it."""
    expression: str
    reason: str
    kind: DecisionKind
    example: str

    def decision(self, globs: Sequence[str], settings: Settings) -> Decision:
        """Return it as a decision for one text, beside the user's own expressions there."""
        return Decision(
            self.kind,
            self.key,
            match=list(globs),
            value=self.expression or None,
            reason=self.reason,
            example=" ".join(self.example.split())[:_LONGEST_EXAMPLE] or None,
            beside=list(getattr(settings, self.key)) if self.expression else None,
        )


@dataclass
class _Lines:
    """The lines of one kind, in all the runs."""

    example: str
    heading: tuple[str, ...]
    """The lines without values above the table that each of them is a row of."""
    counts: Counter[Witness] = field(default_factory=Counter)
    rows: dict[Witness, list[list[Token]]] = field(default_factory=lambda: defaultdict(list))
    before: dict[Witness, Kind | None] = field(default_factory=dict)
    """The kind of the line above the first."""
    hashes: dict[int, dict[Witness, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each position in the line, a hash of the values for which `rows` had no room."""

    def column(self, position: int) -> dict[Witness, list[Token]]:
        return {witness: [row[position] for row in rows] for witness, rows in self.rows.items()}


class Log:
    """One text, as each run wrote it in all the rounds."""

    def __init__(self, splitter: Splitter, label: str = "") -> None:
        """`label` is read before each line, as the name of a string is."""
        self.values_left = 0
        """How many values were found to be no bookkeeping."""
        self._splitter, self._label = splitter, label
        self._kinds: dict[Kind, _Lines] = {}
        self._order: dict[Witness, list[Kind]] = {}
        self._rulings: dict[Kind, dict[int, Ruling]] = {}
        self._left_unread: dict[Witness, int] = {}
        """A hash of the lines for which there was no room, without the values in `hashes`."""

    def add(self, witness: Witness, lines: Iterable[tuple[int, str]]) -> None:
        """Take in a run's numbered lines. The baseline's must come first."""
        order = self._order.setdefault(witness, [])
        self._left_unread.setdefault(witness, 0)
        heading: list[str] = []
        last_number, is_in_table = 0, False
        for number, text in lines:
            if is_in_table and number > last_number + 1:
                heading, is_in_table = [], False
            last_number = number
            kind, values = self._splitter.split(f"{self._label} {text}")
            if _is_ornament(kind):
                self._keep(witness, kind, values, text, (), order)
                continue
            is_row = bool(values) and not any(map(_HAS_WORD.search, kind.words[1:]))
            if not values:
                heading = [text] if is_in_table else [*heading, text][-_HEADING_LINES:]
            elif not is_row or "=" in kind.words[0]:
                heading = []
            is_in_table = is_row
            if kind in self._kinds or len(self._kinds) < MOST_KINDS:
                self._keep(witness, kind, values, text, tuple(heading), order)
            else:
                self._left_unread[witness] = hash((self._left_unread[witness], text))

    def rulings(self) -> Iterator[LineRuling]:
        """Yield what is to be set aside, and what cannot be judged."""
        for kind in self._kinds:
            self._rulings[kind] = self._judge_values(kind)
        left_out = {kind: why for kind in self._kinds if (why := self._left_out(kind))}
        for kind, lines in self._kinds.items():
            if not witnesses.compared(lines.counts):
                continue
            yield from self._of_values(kind, DecisionKind.BOOKKEEPING)
            if kind in left_out:
                expression = self._expression(kind, ())
                yield LineRuling("ignore_lines", expression, *left_out[kind], lines.example)
                continue
            yield from self._of_values(kind, DecisionKind.DOUBT)
            yield from self._of_values(kind, DecisionKind.LEFTOVER)
            has_hash = any(re.search(r"\d", words) for words in kind.words)
            self.values_left += len(kind.forms) - len(self._settled(kind)) + has_hash
        kept = {w: [k for k in order if k not in left_out] for w, order in self._order.items()}
        counts = {witness: Counter(order) for witness, order in kept.items()}
        if witnesses.differs(kept) and not witnesses.differs(counts):
            yield LineRuling(
                "unordered", "", "the same lines in another order", DecisionKind.DOUBT, ""
            )

    @property
    def is_wordy(self) -> bool:
        """Whether it has more to say than a file of data has in its header."""
        return len(self._kinds) > _KINDS_IN_A_HEADER

    @property
    def has_words(self) -> bool:
        """Whether it says more than its label and its values do."""
        return any(
            _HAS_WORD.search("".join(x.words).removeprefix(self._label)) for x in self._kinds
        )

    def agrees_otherwise(self) -> bool:
        """Say whether the runs have the same lines, but for the values that were ruled on."""
        if witnesses.differs(self._order) or witnesses.differs(self._left_unread):
            return False
        return not any(
            self._value(kind, position).differs
            or witnesses.differs(self._kinds[kind].hashes[position])
            for kind, found in self._rulings.items()
            for position in set(range(len(kind.forms))) - found.keys()
        )

    def _keep(
        self,
        witness: Witness,
        kind: Kind,
        values: list[Token],
        text: str,
        heading: tuple[str, ...],
        order: list[Kind],
    ) -> None:
        """Store one line, or only its hash once enough of its kind are stored."""
        lines = self._kinds.setdefault(kind, _Lines(text.strip(), heading))
        if heading != lines.heading:
            lines.heading = tuple(line for line in lines.heading if line in heading)
        lines.before.setdefault(witness, order[-1] if order else None)
        lines.counts[witness] += 1
        if lines.counts[witness] <= MOST_OF_A_KIND:
            lines.rows[witness].append(values)
            order.append(kind)
            return
        self._left_unread[witness] = hash((self._left_unread[witness], kind))
        for position, value in enumerate(values):
            earlier = lines.hashes[position].get(witness, 0)
            lines.hashes[position][witness] = hash((earlier, value.text))

    def _judge_values(self, kind: Kind) -> dict[int, Ruling]:
        """Return the rulings on the values of one kind of line, by their positions in it."""
        lines, found = self._kinds[kind], {}
        values = [self._value(kind, position) for position in range(len(kind.forms))]
        if not witnesses.compared(lines.counts):
            return {}
        if _is_bare(kind):  # such rows are data, unless a long log has a few of them
            is_aside = self.is_wordy and max(lines.counts.values()) <= FEW_ROWS
            lost = (i for i, x in enumerate(values) if x.differs and bookkeeping.is_swallowed(x))
            return dict.fromkeys(lost, bookkeeping.SWALLOWED) if is_aside else {}
        is_per_rank = self._is_per_rank(kind)
        for position, value in enumerate(values):
            is_profiled = _has_a_share(kind, values, position)
            titled = replace(value, title="timings") if is_profiled else value
            if ruling := bookkeeping.judge(titled):
                found[position] = ruling
            elif is_per_rank and value.differs:
                found[position] = Ruling(_PER_RANK, DecisionKind.DOUBT)
            elif value.differs and value.is_whole and _locates_an_extreme(kind, value):
                found[position] = Ruling(_A_TIE, DecisionKind.DOUBT)
            elif value.unit == "%" and value.differs and _has_a_time(kind, found):
                found |= _of_a_share(position, value, kind, found)
            elif self.is_wordy and (ruling := bookkeeping.leftover(value)):
                found[position] = ruling
        # Counts under one label vary together. One that agrees in these runs may not in the next.
        labels = {values[i].label for i, x in found.items() if x == bookkeeping.OF_THE_LAYOUT}
        along = (i for i, value in enumerate(values) if value.is_whole and value.label in labels)
        return dict(sorted((dict.fromkeys(along, bookkeeping.OF_THE_LAYOUT) | found).items()))

    def _value(self, kind: Kind, position: int) -> Value:
        """Return one of a line's values with its own words. Those of its neighbours are not."""
        lines = self._kinds[kind]
        column, cells = lines.column(position), lines.example.split()
        header = lines.heading[-1].split() if lines.heading else []
        first_value = len(cells) - len(kind.forms)
        if len(header) == len(cells) and len(kind.forms) > 1 and first_value >= 0:
            title = words_of(" ".join(lines.heading[:-1]))
            return Value(column, words_of(header[first_value + position]), title=title)
        label = _words_before(kind, position, next(iter(lines.rows.values()))[0])
        after = _words_after(kind, position, has_unit=_has_unit(column))
        title = words_of(" ".join(lines.heading))
        if len(kind.forms) == 1 and not vocabulary.TIMINGS.search(title):
            title = ""  # a line with one value need not be a row of what stands above it
        is_option = bool(_OPTION.search(kind.words[position]))
        return Value(column, words_of(label), words_of(after), title, is_option=is_option)

    def _is_per_rank(self, kind: Kind) -> bool:
        """Say whether a line gives a least, a mean and a most that are one number on one rank.

        A line of counts right below such a one goes with it.
        """

        def has_statistics(one: Kind | None) -> bool:
            if not one or not _OVER_RANKS.match(words_of(self._kinds[one].example)):
                return False
            rows = (
                row for w, rows in self._kinds[one].rows.items() if w.ranks == 1 for row in rows
            )
            spreads = [{token.number for token in row} for row in rows]
            return bool(spreads) and all(len(x) == 1 and x != {0} for x in spreads)

        rows = (row for rows in self._kinds[kind].rows.values() for row in rows)
        are_counts = len(kind.forms) > 2 and all(x.text.isdigit() for row in rows for x in row)
        above = self._kinds[kind].before.values()
        return has_statistics(kind) or (are_counts and all(map(has_statistics, above)))

    def _left_out(self, kind: Kind) -> Ruling | None:
        """Rule on a kind of line that the runs do not all print equally often."""
        if _is_bare(kind):
            return None
        if reason := self._doubt_about_lines(kind):
            return Ruling(reason, DecisionKind.DOUBT)
        counts = witnesses.compared(
            {witness: self._kinds[kind].counts[witness] for witness in self._order}
        )
        if self.is_wordy and all(counts.values()) and witnesses.differs(counts):
            return Ruling(_MORE_OFTEN, DecisionKind.LEFTOVER)
        return None

    def _doubt_about_lines(self, kind: Kind) -> str | None:
        """Say why the lines of a kind cannot be paired. None if they can, or if that is a fault."""
        lines = self._kinds[kind]
        counts = {witness: lines.counts[witness] for witness in self._order}
        own = witnesses.compared(counts)
        controls = witnesses.with_controls(counts, ControlKind.ROUNDING, ControlKind.USER)
        follows_controls = any(one != other for one, other in controls)
        if not witnesses.differs(counts):
            of_user = witnesses.with_controls(counts, ControlKind.USER)
            positions = set(range(len(kind.forms))) - self._settled(kind)
            differs = any(self._value(kind, i).differs for i in positions if lines.rows)
            is_unmeasured = any(one != other for one, other in of_user)
            if is_unmeasured and differs:
                return "lines that a control run prints more or less often"
            return None
        if _is_ornament(kind):
            return "lines without a word or a number that some of the runs print more often"
        if not all(own.values()):
            return None if self._is_reworded(kind) else "lines that only some of the runs print"
        if len({count / witness.ranks for witness, count in own.items()}) == 1:
            return "lines that each rank prints"
        if follows_controls or self._is_of_the_layout(kind):
            return _MORE_OFTEN
        return None

    def _settled(self, kind: Kind) -> set[int]:
        """Return the positions of the values that are bookkeeping, or in doubt."""
        return {i for i, x in self._rulings[kind].items() if x.kind is not DecisionKind.LEFTOVER}

    def _is_of_the_layout(self, kind: Kind) -> bool:
        lines = self._kinds[kind]
        is_ruled = bool(kind.forms) and len(self._settled(kind)) == len(kind.forms)
        text = words_of(" ".join([lines.example, *lines.heading]))
        return is_ruled or bool(vocabulary.OF_THE_LAYOUT.search(text))

    def _is_reworded(self, kind: Kind) -> bool:
        """Say whether other runs print another line in its place, as `failed` for `passed`."""
        if self._is_of_the_layout(kind):
            return False
        block = [one for one in self._unshared() if self._anchor(one) == self._anchor(kind)]
        is_of_layout = any(map(self._is_of_the_layout, block))
        own, first_word = self._printers(kind), words_of(" ".join(kind.words)).split()[:1]
        return any(
            not is_of_layout or words_of(" ".join(other.words)).split()[:1] == first_word
            for other in block
            if own.isdisjoint(self._printers(other)) and not self._is_of_the_layout(other)
        )

    def _printers(self, kind: Kind) -> set[Witness]:
        """Return the compared runs that print such a line."""
        return set(witnesses.compared(self._kinds[kind].counts))

    def _unshared(self) -> list[Kind]:
        """Return the kinds of worded line that only some of the compared runs print."""
        every = len(witnesses.compared(self._order))
        worded = (kind for kind in self._kinds if not (_is_ornament(kind) or _is_bare(kind)))
        return [kind for kind in worded if 0 < len(self._printers(kind)) < every]

    def _anchor(self, kind: Kind) -> Kind | None:
        """Return the nearest line above that all the runs print."""
        witness = next(iter(witnesses.compared(self._kinds[kind].counts)))
        every, above = len(witnesses.compared(self._order)), self._kinds[kind].before[witness]
        while above and len(self._printers(above)) < every:
            above = self._kinds[above].before[witness]
        return above

    def _of_values(self, kind: Kind, wanted: DecisionKind) -> Iterator[LineRuling]:
        found = {i: ruling for i, ruling in self._rulings[kind].items() if ruling.kind is wanted}
        if found:
            reason = ", ".join(dict.fromkeys(ruling.reason for ruling in found.values()))
            expression = self._expression(kind, found.keys())
            yield LineRuling(
                "ignore_text", expression, reason, wanted, self._example(kind, found.keys())
            )

    def _expression(self, kind: Kind, captured: Iterable[int]) -> str:
        columns = (self._kinds[kind].column(position) for position in range(len(kind.forms)))
        samples = [[token for own in column.values() for token in own] for column in columns]
        words = (kind.words[0].removeprefix(self._label).strip(), *kind.words[1:])
        return tokens.expression(words, samples, set(captured))

    def _example(self, kind: Kind, captured: Collection[int]) -> str:
        """Return one line of a kind. Brackets mark the values that are meant, unless all are."""
        example = self._kinds[kind].example
        return (
            example if len(captured) == len(kind.forms) else self._splitter.mark(example, captured)
        )


def _words_before(kind: Kind, position: int, row: Sequence[Token]) -> str:
    """Return a value's label. Values in a list, as in `grid 2 x 4`, share the first one's."""
    first = position
    while first and not _HAS_WORD.search(re.sub(r"\b(?:by|x)\b", "", kind.words[first])):
        if kind.quantities[first - 1] and not kind.quantities[position]:
            break  # a number without a unit is of another quantity than one with a unit
        first -= 1
    label = re.split(r"[,;|](?=.*[^\W\d_])", kind.words[first])[-1]
    is_unpunctuated = label == kind.words[first] and not label.endswith((":", "="))
    if first and is_unpunctuated and row[first - 1].unit and " " in label:
        return label.partition(" ")[2]  # its first word goes with the value before, as in `2 s CPU`
    return label


def _words_after(kind: Kind, position: int, *, has_unit: bool) -> str:
    """Return the words that follow a value, unless they are the next value's label."""
    last = position + 1
    while last < len(kind.forms) and kind.words[last] in ("by", "x", "|"):
        last += 1
    after = re.split(r"[,;|]", kind.words[last])[0]
    if last == len(kind.forms) or after != kind.words[last]:
        return after
    # In `0.5 s cpu 0.2 s` the word is the next value's, and in `0.5s CPU 0.2s WALL` it is not.
    is_prefix = " " not in words_of(after) and not _HAS_WORD.match(kind.words[last + 1])
    return "" if is_prefix or after.endswith((":", "=")) or not has_unit else after


def _has_a_share(kind: Kind, values: Sequence[Value], position: int) -> bool:
    """Say whether a time is followed by a percentage that varies, as in a profile."""
    if kind.quantities[position : position + 2] != ("time", "%"):
        return False
    return values[position + 1].is_erratic and not _HAS_WORD.search(kind.words[position + 1])


def _has_a_time(kind: Kind, found: Mapping[int, Ruling]) -> bool:
    """Say whether a line has a timing, or a time that is in doubt."""
    return any(x == bookkeeping.TIMING or kind.quantities[i] == "time" for i, x in found.items())


def _of_a_share(
    position: int, value: Value, kind: Kind, found: Mapping[int, Ruling]
) -> dict[int, Ruling]:
    """Rule on a percentage beside a timing. One with a label of its own may be a result."""
    if value.is_computed:
        return {}
    has_label = _HAS_WORD.search(kind.words[position])
    is_sure = bookkeeping.TIMING in found.values() and not (has_label or value.is_steady)
    return {position: bookkeeping.TIMING if is_sure else Ruling(_A_SHARE, DecisionKind.DOUBT)}


def _locates_an_extreme(kind: Kind, value: Value) -> bool:
    is_extreme = vocabulary.EXTREME.search(words_of(" ".join(kind.words)))
    return bool(is_extreme and len(kind.forms) > 1 and vocabulary.LOCATION.search(value.label))


def _is_bare(kind: Kind) -> bool:
    """Say whether a line is a row of nothing but numbers."""
    has_words = any(map(_HAS_WORD.search, kind.words)) or any(kind.quantities)
    return set(kind.forms) == {Form.NUMBER} and not has_words


def _is_ornament(kind: Kind) -> bool:
    """Say whether a line is only a horizontal rule, a bracket or the like."""
    return not kind.forms and not _HAS_WORD.search(kind.words[0])


def _has_unit(column: Mapping[Witness, list[Token]]) -> bool:
    return any(token.unit for own in column.values() for token in own)
