"""Makes arrays of the values that many records or elements of a document have in one place."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from reprokit.core.blocks import Index, Shape
from reprokit.core.tree import NUMBER, TEXT, Array, Values
from reprokit.formats.text import numerals

_NUMERALS = re.compile(rf"(?:\s*+{numerals.NUMERAL}(?!\S))*+\s*", re.ASCII)


class Axes(NamedTuple):
    """The shape of an array, and what its indices mean."""

    shape: Shape = ()
    names: tuple[str, ...] = ()
    """What repeats along each axis. Without that, two ways to nest the same values would meet."""
    label: Callable[[Index], str] | None = None


def are_numerals(text: str) -> bool:
    """Tell whether a text holds nothing but numbers with blanks between them."""
    return bool(_NUMERALS.fullmatch(text))


def numbers(tokens: Sequence[str | None], axes: Axes) -> Array:
    """Return numerals as an array, in which None is masked."""
    present = [token for token in tokens if token is not None]
    values, digits = numerals.parse_column(present)
    if len(present) < len(tokens):
        mask = np.array([token is None for token in tokens])
        spread = np.zeros(len(tokens), values.dtype)
        spread[~mask] = values
        values = np.ma.array(spread, mask=mask)
    return held(values, axes, NUMBER, digits)


def texts(items: Sequence[str | None], axes: Axes, type: str = TEXT) -> Array:
    """Return strings as an array, in which None is masked."""
    values: Values = np.array([item or "" for item in items], dtype=object)
    if None in items:
        values = np.ma.array(values, mask=[item is None for item in items])
    return held(values, axes, type)


def held(values: Values, axes: Axes, type: str, digits: int = 0) -> Array:
    """Return flat values in memory as an array with these axes."""
    shaped = values.reshape(axes.shape)
    return Array(
        axes.shape,
        type,
        lambda block: shaped[block.slices] if axes.shape else values,
        dimensions=axes.names,
        label=axes.label,
        digits=digits or None,
    )
