"""Finds the bookkeeping among values that have names, and the files of unknown format."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from reprokit.audit.auto import bookkeeping, vocabulary, witnesses
from reprokit.audit.auto.bookkeeping import Ruling, Value
from reprokit.audit.auto.logs import FEW_ROWS, Log
from reprokit.audit.auto.tokens import Form, Splitter, Token
from reprokit.audit.auto.vocabulary import words_of
from reprokit.audit.auto.walking import Globs, Visit
from reprokit.audit.auto.witnesses import Witness
from reprokit.core.blocks import grid, whole
from reprokit.core.place import Place, in_attribute
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Array, Lines, Node, Values, is_masked
from reprokit.report.results import Decision, DecisionKind

MOST_VALUES = 10_000
"""Bookkeeping is sought in arrays of up to so many values, and in so many of all the rounds'."""
_DOCUMENTS = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".xml")
"""In the strings of these, `ignore_text` can set a value aside and leave the words around it."""
_UNKNOWN_FORMAT = (
    "a file of unknown format that differs; if it holds results, name its `reader` and `dtype`"
)


@dataclass
class _Numbers:
    place: Place
    is_in_log: bool
    tokens: dict[Witness, list[Token]] = field(default_factory=lambda: defaultdict(list))


class Leaves:
    """The named values of all the runs, in all the rounds."""

    def __init__(self, splitter: Splitter) -> None:
        self.values_left = 0
        """How many leaves were found to be no bookkeeping."""
        self._splitter = splitter
        self._numbers: dict[Globs, _Numbers] = {}
        self._strings: dict[Globs, Log] = {}
        self._in_documents: dict[Globs, Settings] = {}
        self._unknown: dict[Globs, bool] = {}
        """Each file of unknown format, with whether it differs."""
        self._sorts: dict[Globs, set[str]] = defaultdict(set)
        """The sorts of value that each glob meets. One glob stands for all the items of a list."""

    def add(self, visit: Visit, *, is_in_log: bool) -> None:
        """Take in one place, if it is a leaf and no log's text."""
        baseline = next(iter(visit.nodes.values()))
        if getattr(baseline, "type", None) != "NoneType":
            self._sorts[visit.globs].add(_sort_of(baseline))
        with suppress(Exception):  # the comparison will say what cannot be read
            if isinstance(baseline, Array) and baseline.type == "byte" and visit.is_file:
                self._add_bytes(visit)
            elif isinstance(baseline, Lines):
                self._add_strings(visit)
            elif isinstance(baseline, Array) and (
                baseline.size > MOST_VALUES or _is_same_long_column(visit)
            ):
                self.values_left += 1
            elif isinstance(baseline, Array) and baseline.type == TEXT:
                self._add_strings(visit)
            elif isinstance(baseline, Array) and baseline.numeric:
                self._add_numbers(visit, is_in_log)
            elif isinstance(baseline, Array):
                self.values_left += 1

    def decisions(self) -> Iterator[Decision]:
        """Yield the leaves that are to be set aside, and those that cannot be judged."""
        for globs, differs in self._unknown.items():
            if differs:
                yield _whole(globs, Ruling(_UNKNOWN_FORMAT, DecisionKind.DOUBT))
            else:
                self.values_left += 1
        for globs, numbers in self._numbers.items():
            ruling = _of_numbers(numbers)
            if ruling and self._is_uniform(globs):
                yield _whole(globs, ruling)
            elif not in_attribute(numbers.place):
                self.values_left += 1
        for globs, log in self._strings.items():
            found = list(log.rulings())
            is_only_values = all(
                one.key == "ignore_text" and one.kind is DecisionKind.BOOKKEEPING for one in found
            )
            is_uniform = self._is_uniform(globs)
            is_split = globs in self._in_documents and (log.has_words or not is_uniform)
            if found and is_only_values and is_split:
                yield from (one.decision(globs, self._in_documents[globs]) for one in found)
                self.values_left += log.values_left
            elif found and is_only_values and is_uniform and log.agrees_otherwise():
                yield _whole(globs, Ruling(", ".join(dict.fromkeys(one.reason for one in found))))
            else:
                self.values_left += log.values_left

    def _is_uniform(self, globs: Globs) -> bool:
        """Say whether a glob meets one sort of value, so that ignoring it hides no other."""
        return len(self._sorts[globs]) == 1

    def _add_bytes(self, visit: Visit) -> None:
        if not visit.settings.reader:
            hashes = {w: _hash_of(node) for w, node in witnesses.compared(visit.nodes).items()}
            self._unknown[visit.globs] = self._unknown.get(visit.globs) or witnesses.differs(hashes)

    def _add_strings(self, visit: Visit) -> None:
        name = str(visit.place[-1]).removeprefix("@") if visit.place else ""
        log = self._strings.setdefault(
            visit.globs, Log(self._splitter, f"{words_of(name)}:".strip())
        )
        if any(str(name).lower().endswith(_DOCUMENTS) for name in visit.place):
            self._in_documents[visit.globs] = visit.settings
        for witness, node in visit.nodes.items():
            if isinstance(node, Lines):
                texts = [line.text for line in node.read()]
            else:
                texts = [line for text in _values_of(node) for line in str(text).splitlines()]
            log.add(witness, enumerate(texts))

    def _add_numbers(self, visit: Visit, is_in_log: bool) -> None:
        numbers = self._numbers.setdefault(visit.globs, _Numbers(visit.place, is_in_log))
        size = getattr(next(iter(visit.nodes.values())), "size", 0)
        if not (size <= (FEW_ROWS if is_in_log else 1) or _is_named_as_bookkeeping(visit)):
            self._sorts[visit.globs].add("other")
            return
        for witness, node in visit.nodes.items():
            own = numbers.tokens[witness]
            if len(own) < MOST_VALUES:
                own += [Token(str(x), Form.NUMBER, float(x)) for x in _values_of(node)]


def _sort_of(node: Node) -> str:
    """Return which values a node is judged together with. `other` is never set aside."""
    if isinstance(node, Lines):
        return "strings"
    if not isinstance(node, Array) or node.size > MOST_VALUES:
        return "other"
    if node.type == TEXT:
        return "strings"
    return "numbers" if node.numeric else "other"


def _whole(globs: Globs, ruling: Ruling) -> Decision:
    return Decision(ruling.kind, "ignore", match=list(globs), reason=ruling.reason)


def _is_same_long_column(visit: Visit) -> bool:
    """Say whether all the runs have the same many strings, as a BAM file's reads are."""
    if not all(isinstance(x, Array) and x.type == TEXT for x in visit.nodes.values()):
        return False
    first, *others = map(_values_of, visit.nodes.values())
    return len(first) > FEW_ROWS and all(other == first for other in others)


def _is_named_as_bookkeeping(visit: Visit) -> bool:
    return bool(vocabulary.OF_ANY_BOOKKEEPING.search(" ".join(_label_and_title(visit.place))))


def _of_numbers(numbers: _Numbers) -> Ruling | None:
    tokens = {witness: own for witness, own in numbers.tokens.items() if own}
    if not witnesses.compared(tokens):
        return None
    label, title = _label_and_title(numbers.place)
    value = Value(tokens, label, title=title, is_in_log=numbers.is_in_log)
    return bookkeeping.judge(value) or (bookkeeping.leftover(value) if numbers.is_in_log else None)


def _label_and_title(place: Place) -> tuple[str, str]:
    """Return the words of a leaf's name, and those of the two groups or the file above it."""
    names = [name for name in (words_of(str(name).rsplit(".", 1)[0]) for name in place) if name]
    return " ".join(names[-1:]), " ".join(names[-3:-1])


def _values_of(node: Node) -> list[float]:
    if not (isinstance(node, Array) and 0 < node.size <= MOST_VALUES):
        return []
    values: Values = node.flat(whole(node.shape))
    shown: list[float] = (values.compressed() if is_masked(values) else values).tolist()  # type: ignore[attr-defined]
    return shown


def _hash_of(node: Node) -> bytes:
    found = hashlib.sha256()
    if isinstance(node, Array):
        for block in grid(node.shape):
            found.update(node.flat(block).tobytes())
    return found.digest()
