"""Finds the stretches of a log in which no table can start, so that they are read in bulk."""

from __future__ import annotations

import numpy as np

from reprokit.core.numerics import extension
from reprokit.core.tree import Values
from reprokit.formats.text.c_lines import Scan, Trait
from reprokit.formats.text.log_rows import MOST_STRAY_LINES
from reprokit.formats.text.prose import Prose
from reprokit.formats.text.text_files import Bookmark, WantedLines

FIRST_BYTES, MOST_BYTES = 1 << 13, 1 << 20
FEWEST_LINES = 16
"""A shorter stretch is not worth the search."""
_LONGEST_WAIT = 1024
_ANYTHING = int(~Trait.BLANK)


class Stretches:
    """Looks for stretches. Success makes it look further ahead, and failure less often."""

    def __init__(self, lines: WantedLines) -> None:
        self._lines = lines
        self._size = FIRST_BYTES
        self._wait = self._lines_left = FEWEST_LINES

    def is_due(self) -> bool:
        """Count a line of prose that was read by itself, and tell whether it is time to look."""
        self._lines_left -= 1
        return extension.enabled and self._lines_left <= 0

    def move_to(self, prose: Prose, start: Bookmark) -> bool:
        """Write the stretch at a bookmark, and go on after it. Return False if there is none."""
        passage = self._lines.passage(start, self._size)
        count = size = 0
        if passage:
            scan = Scan(passage.text)
            count = _length_of_stretch(scan)
        if passage and count:
            size = scan.size_of(count)
            prose.write_passage(passage, scan, count)
            self._lines.go_on_after(start, passage, count)
        if not passage or 2 * size > len(passage.text):
            self._size = min(4 * self._size, MOST_BYTES) if passage else FIRST_BYTES
        else:
            self._size = max(2 * size, FIRST_BYTES)
        self._wait = 1 if count >= FEWEST_LINES else min(2 * self._wait, _LONGEST_WAIT)
        self._lines_left = self._wait
        return count > 0


def _length_of_stretch(scan: Scan) -> int:
    """Count the first lines that surely are prose, and are followed by two more that have words."""
    rows = np.flatnonzero(~_has(scan.traits, Trait.BLANK))
    sure = rows[: _may_start_table(scan.traits[rows], scan.cells[rows]).argmax()]
    worded = sure[~_has(scan.traits[sure], Trait.RULE)]
    return int(worded[-2]) if len(worded) > 1 else 0


def _may_start_table(traits: Values, cells: Values) -> Values:
    """Tell for each line whether `logs` might start a table there. At least the last one might.

    An odd line may be anything, and so may those beyond the end.
    """
    is_unknown = np.append(_has(traits, Trait.ODD), [True, True])
    traits = np.where(is_unknown, _ANYTHING, np.append(traits, [0, 0]))
    cells = np.append(cells, [0, 0])
    only_numbers, mostly = _has(traits, Trait.ONLY_NUMBERS), _has(traits, Trait.MOSTLY_NUMBERS)
    is_repeated = _below(mostly) & ((cells == _below(cells)) | _below(is_unknown))
    needs_no_title = only_numbers | (mostly & is_repeated)

    # The first row is the next line that does not stand aside.
    own, last = np.arange(len(traits)), len(traits) - 1
    stays = np.where(_has(traits, Trait.ASIDE), last, own)
    farthest = np.minimum(
        _below(np.minimum.accumulate(stays[::-1])[::-1]), own + MOST_STRAY_LINES + 1
    )

    def comes_next(is_first_row: Values) -> Values:
        totals = is_first_row.cumsum()
        found: Values = totals[farthest] > totals
        return found

    starts: Values = (
        is_unknown
        | (only_numbers & _below(only_numbers))
        | (_has(traits, Trait.HEADER) & comes_next(needs_no_title))
        | (_has(traits, Trait.TITLED) & comes_next(_has(traits, Trait.ROW)))
    )
    return starts


def _has(traits: Values, trait: Trait) -> Values:
    found: Values = traits & int(trait) != 0
    return found


def _below(values: Values) -> Values:
    """Return for each line the value of the next one. The last keeps its own."""
    return np.append(values[1:], values[-1])
