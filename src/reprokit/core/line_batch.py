"""Holds many lines of text in columns, so that their numbers reach the kernel as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from reprokit.core.tree import Line, Lines, Number, Values

Kind = bytes
"""A line's words in UTF-8, with `BETWEEN_WORDS` in place of each number."""
BETWEEN_WORDS = b"\xff"
"""No UTF-8 holds this byte."""
_CHARACTERS_HELD = 200_000


def kind_of(words: Sequence[str]) -> Kind:
    return BETWEEN_WORDS.join([part.encode(errors="surrogatepass") for part in words])


@lru_cache(maxsize=1024)
def words_of(kind: Kind) -> tuple[str, ...]:
    return tuple([part.decode(errors="surrogatepass") for part in kind.split(BETWEEN_WORDS)])


def is_wide(number: Number) -> bool:
    """Tell whether a number needs more than float64 can be trusted to hold."""
    return not (isinstance(number, float) or (isinstance(number, int) and abs(number) <= 2**53))


class Numbers(NamedTuple):
    """Printed numbers, each of which is an integer or a fraction."""

    values: Values
    """float64 or, if that does not hold them all, Python's numbers."""
    is_integer: Values

    @classmethod
    def of(cls, numbers: Sequence[Number]) -> Numbers:
        values = np.array(numbers, object if any(map(is_wide, numbers)) else np.float64)
        return cls(values, np.array([isinstance(number, int) for number in numbers], bool))

    def at(self, chosen: Values | slice) -> Numbers:
        return Numbers(self.values[chosen], self.is_integer[chosen])

    def to_list(self) -> list[Number]:
        pairs = zip(self.values.tolist(), self.is_integer.tolist(), strict=True)
        return [int(value) if is_integer else value for value, is_integer in pairs]

    def are_wide(self) -> Values:
        """Tell for each whether it `is_wide`."""
        if self.values.dtype.kind != "O":
            return np.zeros(len(self.values), bool)
        return np.array(list(map(is_wide, self.values.tolist())), bool)

    def as_type(self, dtype: type) -> Values:
        return np.array(self.to_list(), object) if dtype is object else self.values.astype(dtype)


@dataclass(frozen=True)
class Texts:
    """Lines as they are shown. Few are ever looked at, so they stay in one piece of UTF-8."""

    encoded: bytes
    starts: Values
    sizes: Values

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        pieces = [text.encode(errors="surrogatepass") for text in texts]
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return cls(b"".join(pieces), sizes.cumsum() - sizes, sizes)

    @classmethod
    def joined(cls, parts: Sequence[Texts]) -> Texts:
        offsets = accumulate((len(part.encoded) for part in parts), initial=0)
        starts = [part.starts + offset for part, offset in zip(parts, offsets, strict=False)]
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(b"".join([part.encoded for part in parts]), np.concatenate(starts), sizes)

    def __getitem__(self, row: int) -> str:
        return self._decoded(self.starts.item(row), self.sizes.item(row))

    def __iter__(self) -> Iterator[str]:
        return map(self._decoded, self.starts.tolist(), self.sizes.tolist())

    def after(self, count: int) -> Texts:
        """Return them without the first ones."""
        first = self.starts[count] if count < len(self.starts) else len(self.encoded)
        return Texts(self.encoded[first:], self.starts[count:] - first, self.sizes[count:])

    def _decoded(self, start: int, size: int) -> str:
        return self.encoded[start : start + size].decode(errors="surrogatepass")


@dataclass(frozen=True)
class LineBatch:
    """Consecutive lines of one text."""

    line_numbers: Values
    texts: Texts
    kinds: list[Kind]
    starts: Values
    """Where each line's numbers start among `numbers`, and at last how many there are."""
    numbers: Numbers

    @classmethod
    def of(cls, lines: Sequence[Line]) -> LineBatch:
        return cls(
            np.array([line.number for line in lines], np.int64),
            Texts.of([line.text for line in lines]),
            [kind_of(line.words) for line in lines],
            np.cumsum([0, *(len(line.values) for line in lines)]),
            Numbers.of([value for line in lines for value in line.values]),
        )

    @classmethod
    def joined(cls, batches: Sequence[LineBatch]) -> LineBatch:
        """Return one or more batches end to end."""
        if len(batches) == 1:
            return batches[0]
        texts = Texts.joined([batch.texts for batch in batches])
        kinds: list[Kind] = []
        for batch in batches:
            kinds += batch.kinds
        counts = np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)])
        numbers = Numbers(
            np.concatenate([batch.numbers.values for batch in batches]),
            np.concatenate([batch.numbers.is_integer for batch in batches]),
        )
        line_numbers = np.concatenate([batch.line_numbers for batch in batches])
        return cls(line_numbers, texts, kinds, counts.cumsum(), numbers)

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[Line]:
        numbers = tuple(self.numbers.to_list())
        values = (numbers[start:stop] for start, stop in pairwise(self.starts.tolist()))
        return map(Line, self.line_numbers.tolist(), self.texts, map(words_of, self.kinds), values)

    def line(self, row: int) -> Line:
        values = self.numbers.at(slice(self.starts[row], self.starts[row + 1])).to_list()
        words = words_of(self.kinds[row])
        return Line(self.line_numbers.item(row), self.texts[row], words, tuple(values))

    def after(self, count: int) -> LineBatch:
        """Return the batch without its first lines."""
        first = self.starts[count]
        return LineBatch(
            self.line_numbers[count:],
            self.texts.after(count),
            self.kinds[count:],
            self.starts[count:] - first,
            self.numbers.at(slice(first, None)),
        )


@dataclass(frozen=True)
class InBatches:
    """The `read` of a `Lines` whose reader holds them in batches.

    A view with another `read` does not keep this type, and so its own lines are the ones compared.
    """

    batches: Callable[[], Iterator[LineBatch]]

    def __call__(self) -> Iterator[Line]:
        return chain.from_iterable(self.batches())


def batches_of(text: Lines) -> Iterator[LineBatch]:
    """Yield all the lines of a text, in batches of bounded size."""
    if isinstance(text.read, InBatches):
        yield from text.read.batches()
        return
    lines: list[Line] = []
    held = 0
    for line in text.read():
        lines.append(line)
        held += len(line.text) + 20
        if held >= _CHARACTERS_HELD:
            yield LineBatch.of(lines)
            lines, held = [], 0
    yield LineBatch.of(lines)
