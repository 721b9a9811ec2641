"""The rule `ignore_text`: puts a mark in place of what regular expressions capture."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

MARK = "<ignored>"
"""Stands for captured text of any length. In a table it is a masked cell."""

_MARKS = re.compile(rf"(?: *{MARK} *)+")


class IgnoredText:
    """Masks lines of text, and counts the pieces that it has set aside."""

    def __init__(self, expressions: Sequence[str]) -> None:
        self.expressions = [re.compile(expression) for expression in expressions]
        self.count = 0
        self.used: set[str] = set()
        """The expressions that have matched."""

    def in_line(self, line: str) -> str:
        """Return a line with `MARK`, between blanks, in place of each piece that is captured."""
        kept: list[str] = []
        position = 0
        last = None
        for start, stop in sorted(self._spans(line.removesuffix("\n")), key=_outer_first):
            if start >= position and (start, stop) != last:
                kept.append(line[position:start])
            position, last = max(position, stop), (start, stop)
        self.count += len(kept)
        return f" {MARK} ".join([*kept, line[position:]])

    def in_string(self, text: str) -> str:
        """Mask each line of a document's string. The blanks around a piece go with it."""
        lines = [self.in_line(line) for line in text.split("\n")]
        masked = "\n".join(lines)
        return text if masked == text else with_single_marks(masked)

    @property
    def note(self) -> str | None:
        """A note on how many pieces were set aside, or None if none were."""
        if not self.count:
            return None
        noun = "piece" if self.count == 1 else "pieces"
        used = "; ".join(f"'{x.pattern}'" for x in self.expressions if x.pattern in self.used)
        return f"{self.count:,} {noun} of text set aside by ignore_text ({used})"

    def _spans(self, line: str) -> Iterator[tuple[int, int]]:
        """Yield where each group captures, or each match lies if there is no group."""
        for expression in self.expressions:
            groups = range(1, expression.groups + 1)
            for match in expression.finditer(line):
                self.used.add(expression.pattern)
                if groups:
                    yield from (match.span(group) for group in groups if match[group] is not None)
                elif match[0]:
                    yield match.span()


def with_single_marks(text: str) -> str:
    """Join the marks that follow each other, so that their number does not count."""
    return _MARKS.sub(f" {MARK} ", text) if MARK in text else text


def _outer_first(span: tuple[int, int]) -> tuple[int, int]:
    return span[0], -span[1]
