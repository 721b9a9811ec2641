"""Makes one pass over arrays of one shape, block by block, shared among the workers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

from reprokit.core import blocks
from reprokit.core.blocks import Block, grid, whole
from reprokit.core.errors import ReadError, explain
from reprokit.core.parallel import workers
from reprokit.core.place import SIDES
from reprokit.core.tree import Array, Values

T = TypeVar("T")
Part = Callable[[Block, Values, Values], T]


def over(
    reference: Array,
    candidate: Array,
    part: Part[T],
    add: Callable[[T, T], T],
    wanted: Callable[[Block], bool] | None = None,
) -> T | None:
    """Add up `part` of every wanted block, in any order. Return None if there is no block."""
    return over_all([reference, candidate], lambda block, both: part(block, *both), add, wanted)


def over_all(
    arrays: Sequence[Array],
    part: Callable[[Block, list[Values]], T],
    add: Callable[[T, T], T],
    wanted: Callable[[Block], bool] | None = None,
) -> T | None:
    """Do as `over` does, for a reference and any number of other arrays of its shape."""
    shape, size = arrays[0].shape, arrays[0].size
    if not size:
        return None
    if size <= blocks.BLOCK_SIZE:
        block = whole(shape)
        return part(block, [_read(array, block, side) for side, array in enumerate(arrays)])
    communicator = workers.current().communicator
    if not communicator:
        return _sum_in_threads(arrays, filter(wanted, grid(shape)), part, add)
    own = filter(wanted, grid(shape, part=communicator.rank, parts=communicator.size))
    outcome: tuple[T | None, str | None]
    try:
        outcome = _sum_in_threads(arrays, own, part, add), None
    except Exception as error:
        outcome = None, explain(error)
    outcomes = communicator.exchange(f"an array of {size:,} values", outcome)
    totals, problems = zip(*outcomes, strict=True)
    if problem := next(filter(None, problems), None):
        raise ReadError(problem)
    total: T = reduce(add, [total for total in totals if total is not None])
    return total


def _sum_in_threads(
    sides: Sequence[Array],
    own: Iterator[Block],
    part: Callable[[Block, list[Values]], T],
    add: Callable[[T, T], T],
) -> T | None:
    totals: dict[int, T] = {}

    def fetch(block: Block, side: int) -> Callable[[], Values]:
        """Read a block now if the order matters, or else in the thread that takes it."""
        if workers.is_concurrent(sides[side].read):
            return partial(_read, sides[side], block, side)
        values = _read(sides[side], block, side)
        return lambda: values

    def work(item: tuple[Block, list[Callable[[], Values]]]) -> None:
        block, readers = item
        found, thread = part(block, [read() for read in readers]), threading.get_ident()
        totals[thread] = add(totals[thread], found) if thread in totals else found

    def items() -> Iterator[tuple[Block, list[Callable[[], Values]]]]:
        for block in own:
            workers.current().progress(None, block.start / sides[0].size)
            yield block, [fetch(block, side) for side in range(len(sides))]

    workers.run_in_threads(items(), work, most=sides[0].size // blocks.BLOCK_SIZE // 2)
    return reduce(add, totals.values()) if totals else None


def _read(array: Array, block: Block, side: int) -> Values:
    try:
        return array.flat(block)
    except Exception as error:
        raise ReadError(f"cannot read the {SIDES[min(side, 1)]}: {explain(error)}") from error
