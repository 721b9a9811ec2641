"""The C extension, from `src/native/`. Arrays must be contiguous, aligned and in native order."""

from collections.abc import Callable

from reprokit.core.tree import Values

def largest(values: Values, /) -> float:
    """The largest absolute value among float64, or NaN if there is one."""

def on_grid(values: Values, coarse: float, fine: float, /) -> tuple[int, int]:
    """The coarse and the fine steps in the sum of at most 2^15 float64."""

def measure(
    reference: Values,
    candidate: Values,
    width: int,
    ends: list[int],
    limits: tuple[float, float, int, bool],
    bins: tuple[bytes, bytes],
    /,
) -> list[bytes]:
    """For each stretch of float32 or float64, the record that `core/fused.py` unpacks.

    `limits` are atol, rtol, ulp and bitwise. An empty record leaves it to NumPy.
    """

def unshuffle(planes: bytes | bytearray, values: Values, width: int, /) -> None:
    """Fill `values` with elements of `width` bytes, which `planes` holds byte by byte."""

def read_rows(
    text: bytes | memoryview, delimiter: bytes, powers: bytes, values: Values, columns: Values, /
) -> tuple[int, int]:
    """Fill `values` from the first lines that hold only plain numerals. Gives lines and bytes.

    `columns` gets two bytes for each: its most digits, and the marks of `c_numerals`.
    """

def parse_numeral(powers: bytes, otherwise: Callable[[str], object], token: str, /) -> object:
    """Return a plain numeral as an int or a float, and what `otherwise` makes of any other."""

def scan_lines(text: bytes, powers: bytes, /) -> tuple[bytes, bytes, bytes, bytes, bytes]:
    """Split whole lines of UTF-8 into words and numbers, for `formats/text/c_lines.py` to unpack.

    Gives the lines' records, their kinds, the values, which of those are integers, and the
    numerals that it has left to Python.
    """
