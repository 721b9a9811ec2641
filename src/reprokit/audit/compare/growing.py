"""Cuts an output that grows with each round, such as a log, down to the part that a restart wrote.

The unbroken run's output also holds the rounds before the restart. Those are set aside, but only
where their share shows them to be that: any other output that is too short differs.
"""

from __future__ import annotations

import math
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from reprokit import formats
from reprokit.core.blocks import Block
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import LIST, Array, Deferred, Group, Node, Tree, Values, opened
from reprokit.formats.io import compression
from reprokit.formats.text import numerals
from reprokit.formats.text.text_files import LONGEST_LINE, WantedLines, looks_like_text

_DOCUMENTS = (".json", ".toml", ".yaml", ".yml")
"""Text that is no longer valid once lines are taken out."""
_BEFORE = "from before the restart"
_LEAST_SHARE = 0.75
"""Of what equal rounds would give, on either side of the restart."""
_PIECE = 1 << 20


@dataclass(frozen=True)
class Cut:
    """Where a restart took over, for one output."""

    earlier: Sequence[Decimal | str]
    """The rounds up to the one at which it resumed."""
    later: Sequence[Decimal | str]
    was_open: bool
    """Whether the unbroken run had begun to write the output by then."""

    def fits(self, whole: int, part: int) -> bool:
        """Say whether `part` of `whole` records is just the share of the later rounds."""
        later, rounds = len(self.later), len(self.earlier) + len(self.later)
        # The first round may have a record or none, and the restart may repeat its own first.
        least, most = math.ceil(whole * later / rounds), whole * later / (rounds - 1) + 1
        if whole <= rounds:
            return least <= part < whole
        return self.was_open and least <= part <= most and part < whole

    def explains(self, whole: int, part: int) -> bool:
        """Say whether it is about that share, in an output to which some rounds add more."""
        rounds = len(self.earlier) + len(self.later)
        share = whole * len(self.later) / rounds
        is_near = _LEAST_SHARE * share <= part <= whole - _LEAST_SHARE * (whole - share)
        return self.fits(whole, part) or (self.was_open and whole > rounds and is_near)


def sides(reference: Path, candidate: Path, cut: Cut) -> tuple[Tree, Tree]:
    """Return the two files as trees, without what they hold of the rounds before the restart."""
    return (
        Deferred(partial(_reference, reference, candidate, cut)),
        Deferred(partial(_candidate, reference, candidate, cut)),
    )


def _reference(
    reference: Path, candidate: Path, cut: Cut, settings: Settings, resources: ExitStack
) -> Tree:
    texts = _as_text(reference, candidate, settings, resources)
    if not texts:
        return _end_of(formats.at(reference), formats.at(candidate), cut, settings, resources)
    earlier, copied = _earlier_lines(texts[0], texts[1], cut)
    return _without(texts[0], earlier, _by_lines(settings, earlier or copied), resources)


def _candidate(
    reference: Path, candidate: Path, cut: Cut, settings: Settings, resources: ExitStack
) -> Tree:
    texts = _as_text(reference, candidate, settings, resources)
    if not texts:
        return formats.at(candidate)
    earlier, copied = _earlier_lines(texts[0], texts[1], cut)
    return _without(texts[1], copied, _by_lines(settings, earlier or copied), resources)


def _by_lines(settings: Settings, blanked: Collection[int]) -> Settings:
    """Have XML and its like read as text if lines are taken out, which leaves it malformed."""
    return replace(settings, text_places=settings.text_places | {"text"}) if blanked else settings


def _as_text(one: Path, other: Path, settings: Settings, resources: ExitStack) -> list[Path]:
    """Return both files unpacked, if they are lines of text."""
    if settings.reader not in (None, "text", "csv") or not (one.is_file() and other.is_file()):
        return []
    paths = [compression.unpacked(path, resources) for path in (one, other)]
    with paths[0].open("rb") as file:
        is_text = looks_like_text(file.read(8192))
    return paths if is_text and paths[0].suffix.lower() not in _DOCUMENTS else []


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    return enumerate(WantedLines(path, ()).all(LONGEST_LINE))


def _kinds(path: Path, first: int = 0) -> Iterator[tuple[int, str, str]]:
    """Yield each line's position, its words without the numbers, and its first number."""
    for position, line in _lines(path):
        if position >= first and not line.isspace():
            pieces = numerals.IN_TEXT.split(line)
            yield position, " ".join("#".join(pieces[::2]).split()), "".join(pieces[1:2])


def _earlier_lines(reference: Path, candidate: Path, cut: Cut) -> tuple[set[int], range]:
    """Return the positions of the lines from before the restart, in each file."""
    # A restart that appends to a copy of the unbroken run's log has all of that in front.
    copied = sum(1 for _ in _lines(reference)) if _extends(candidate, reference) else 0
    whole = Counter(kind for _, kind, _ in _kinds(reference))
    part = Counter(kind for _, kind, _ in _kinds(candidate, copied))
    surplus = whole - part
    kinds = sorted((kind for kind in surplus if part[kind]), key=surplus.__getitem__, reverse=True)
    # A kind of line that each round writes alike tells best where the restart begins.
    fitting = [kind for kind in kinds if cut.fits(whole[kind], part[kind])]
    growing = next(iter(fitting + kinds), None)
    if growing is None or not cut.explains(whole[growing], part[growing]):
        return set(), range(0)
    earlier, numbers = set(), defaultdict(list)
    for position, kind, number in _kinds(reference):
        if kind == growing and not surplus[kind]:
            break
        if surplus[kind]:
            surplus[kind] -= 1
            earlier.add(position)
            numbers[kind].append(number)
    if any(_count_past(cut, of_a_kind) for of_a_kind in numbers.values()):
        return set(), range(0)
    return earlier, range(copied)


def _count_past(cut: Cut, numbers: Sequence[str]) -> bool:
    """Say whether these lines' numbers are rounds that go on past the restart, which lost some."""
    rounds = [Decimal(number) for number in numbers if re.fullmatch(r"[0-9]*\.?[0-9]+", number)]
    return cut.earlier[-1] in rounds and rounds[-1] in cut.later and rounds == sorted(rounds)


def _extends(longer: Path, start: Path) -> bool:
    """Say whether a file begins with all of another, and has more."""
    with longer.open("rb") as one, start.open("rb") as other:
        while piece := other.read(_PIECE):
            if one.read(len(piece)) != piece:
                return False
        return bool(one.read(1))


def _without(
    path: Path, unwanted: set[int] | range, settings: Settings, resources: ExitStack
) -> Tree:
    """Blank those lines in a copy, so that the others keep their numbers."""
    if not unwanted:
        return opened(formats.at(path), settings, resources)
    copy = Path(resources.enter_context(tempfile.TemporaryDirectory()), path.name)
    with copy.open("w", encoding="utf-8") as file:
        file.writelines("\n" if position in unwanted else line for position, line in _lines(path))
    blanked = opened(formats.at(copy, original=path), settings, resources)
    return _with_skipped(blanked, f"the lines {_BEFORE}")


def _end_of(
    reference: Tree, candidate: Tree, cut: Cut, settings: Settings, resources: ExitStack
) -> Tree:
    """Cut the reference's arrays, lists and numbered groups down to what the candidate has."""
    whole, part = opened(reference, settings, resources), opened(candidate, settings, resources)
    if isinstance(whole, Array) and isinstance(part, Array):
        whole = _last_records(whole, part, cut)
    elif isinstance(whole, Group) and isinstance(part, Group):
        whole = _last_items(whole, part, cut) if whole.type == LIST else _later(whole, part, cut)
    children = {
        name: Deferred(partial(_end_of, child, part.children[name], cut))
        if name in part.children and not isinstance(name, Attribute)
        else child
        for name, child in whole.children.items()
    }
    return replace(whole, children=children)


def _last_records(whole: Array, part: Array, cut: Cut) -> Array:
    """Return the reference's last records, if the restart explains why it has more."""
    lengths = list(zip(whole.shape, part.shape, strict=False))
    axes = [axis for axis, (one, other) in enumerate(lengths) if one != other]
    if len(whole.shape) != len(part.shape) or len(axes) != 1 or not cut.explains(*lengths[axes[0]]):
        return whole
    offsets = [one - other for one, other in lengths]

    def read(block: Block) -> Values:
        moved = zip(block.slices, offsets, strict=True)
        return whole.box(tuple(slice(s.start + n, s.stop + n) for s, n in moved))

    return replace(whole, shape=part.shape, read=read, label=None, skipped=f"the records {_BEFORE}")


def _last_items(whole: Group, part: Group, cut: Cut) -> Node:
    """Return the reference's last items, if the restart explains why it has more."""
    count, kept = len(whole.children), len(part.children)
    if not cut.explains(count, kept):
        return whole
    items: dict[Name, Tree] = {str(i): whole.children[str(count - kept + i)] for i in range(kept)}
    return _with_skipped(replace(whole, children=items), f"the items {_BEFORE}")


def _later(whole: Group, part: Group, cut: Cut) -> Node:
    """Leave out the members that are named after an earlier round, as `step_10` is."""
    families = {_family(name) for name in part.children if _round_of(name) in cut.later}
    earlier = {
        name
        for name in whole.children.keys() - part.children.keys()
        if _family(name) in families and _round_of(name) in cut.earlier
    }
    if not earlier:
        return whole
    children = {name: child for name, child in whole.children.items() if name not in earlier}
    return _with_skipped(replace(whole, children=children), f"the members {_BEFORE}")


def _family(name: Name) -> str:
    """Return a name with `#` in place of its numbers."""
    return re.sub(r"[0-9]+", "#", str(name))


def _round_of(name: Name) -> Decimal | None:
    """Return the last number in a name."""
    numbers = re.findall(r"[0-9]+(?:\.[0-9]+)?", str(name))
    return Decimal(numbers[-1]) if numbers else None


def _with_skipped(node: Node, what: str) -> Node:
    """Return a node that lists something more as skipped."""
    return replace(node, skipped="; ".join(filter(None, [what, node.skipped])))
