"""The parts of a diagnosis's sentences."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from reprokit.core.diagnosis.rounds import RoundFindings, clues_of
from reprokit.core.finding import Finding
from reprokit.core.stored import to_json

_BANDS_SHOWN = 6
_MANY_FOR_A_STREAM = 16
_ENSEMBLE = "compare the runs' statistics with `ensemble`."
_MANY_ELEMENTS = 100
_SHORTEST_BLOCK = 4
"""Along an axis with fewer cells for each rank, any cell lies near a seam."""


def times(factor: float) -> str:
    """Write a factor to two digits, as in "0.7 times" and "40,000 times"."""
    if math.isinf(factor):
        return "more than any multiple of"
    rounded = float(f"{factor:.2g}")
    return f"{rounded:,.0f} times" if 10 <= rounded < 1e9 else f"{rounded:g} times"


def when(rounds: Sequence[RoundFindings], position: int) -> str:
    """Return the opening of a sentence about a round. It is empty where there are no rounds."""
    round = rounds[position].round
    if round is not None:
        return f"At round {round}, "
    return "In the final outputs, " if len(rounds) > 1 else ""


def subject(rounds: Sequence[RoundFindings], position: int, finding: Finding) -> str:
    """Return the opening of a sentence about a finding."""
    opening = when(rounds, position)
    if finding.path != ".":
        return opening + finding.path
    return f"{opening}it" if opening else "It"


def parted(rounds: Sequence[RoundFindings], horizon: int) -> str:
    """Return the sentence, to be added to another, that says when the runs have parted."""
    return f". {when(rounds, horizon)}the runs have diverged, so a later fault cannot be seen"


def would_have_failed(size: float) -> str:
    """Say how large a fault a pass would have seen."""
    return f"A fault above {size:.2g} of a variable's scale would have been seen"


def where_to_look(has_rounds: bool) -> str:
    moment = " in that round," if has_rounds else ""
    return f"Look at what the program does{moment} in the places named."


def is_prose(line: str) -> bool:
    """Tell a line that says something from a row of a field, which has at most a short label."""
    return len(re.findall(r"[^\W\d_]{3,}", line)) >= 1 and len(re.findall(r"\d\.\d", line)) < 3


def where(finding: Finding, ranks: int) -> str:
    """Return a clause that says where in its array the large errors lie, if that tells anything."""
    clues = clues_of(finding)
    if clues.at_seams:
        return "; it lies at the seams between the mesh's pieces"
    if clues.elements == 1:
        return f"; it lies in one element, {to_json(finding.max_abs_index)}"
    if not (clues.bands and clues.length):
        return ""
    spans = [f"{low}" if high == low + 1 else f"{low} to {high - 1}" for low, high in clues.bands]
    if len(spans) > _BANDS_SHOWN:
        spans = [*spans[:_BANDS_SHOWN], "..."]
    place = f"{', '.join(spans)} along axis {clues.axis}"
    if _lies_at_seams(finding, ranks):
        return f"; it lies at the seams between the ranks' blocks, {place}"
    if len(clues.bands) > _BANDS_SHOWN:  # many bands that are no seams tell nothing
        return ""
    return f"; it lies in {'a slab' if len(clues.bands) == 1 else 'slabs'}, {place}"


def is_local(finding: Finding, ranks: int) -> bool:
    """Whether the large errors lie at the seams or in one element of many, as no noise does."""
    is_alone = clues_of(finding).elements == 1 and (finding.count or 0) >= _MANY_ELEMENTS
    return is_alone or bool(clues_of(finding).at_seams) or _lies_at_seams(finding, ranks)


def _lies_at_seams(finding: Finding, ranks: int) -> bool:
    """Whether the large errors lie only where the ranks would cut an axis into equal parts.

    Each band must have a seam near its middle, since one that merely holds it proves nothing.
    """
    bands, length = clues_of(finding).bands, clues_of(finding).length
    if not (bands and length):
        return False
    for parts in range(2, ranks + 1):
        if ranks % parts or len(bands) >= 2 * parts or length < _SHORTEST_BLOCK * parts:
            continue
        seams = [length * k / parts for k in range(1, parts)]
        slack = min(parts, length / parts / _SHORTEST_BLOCK)
        near = [
            [abs(seam - (low + high) / 2) <= slack + (high - low) / 4 for seam in seams]
            for low, high in bands
        ]
        if all(map(any, near)) and all(map(any, zip(*near, strict=True))):
            return True
    return False


def other_stream(finding: Finding) -> str:
    """Return a sentence that points to ensembles, if values could come from another random stream.

    Nearly all then differ, by far more than their overall size does. A few values cannot show that.
    """
    count, change = finding.count or 0, abs(finding.log_energy_ratio or 0)
    if not (finding.l2 and (finding.differing or 0) >= 0.9 * count):
        return ""
    if count >= _MANY_FOR_A_STREAM and finding.l2 > 0.05 and change < finding.l2:
        return (
            f" It looks like different random numbers, or chaos. If that is intended, {_ENSEMBLE}"
        )
    is_an_estimate = count < _MANY_FOR_A_STREAM and 1e-4 < finding.l2 < 1
    return f" If the two runs draw different random numbers, {_ENSEMBLE}" if is_an_estimate else ""
