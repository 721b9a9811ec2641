"""The C extension, from `src/native/`. Arrays must be contiguous, aligned and in native order."""

from reprokit.core.tree import Values

def largest(values: Values, /) -> float:
    """The largest absolute value among float64, or NaN if there is one."""

def on_grid(values: Values, coarse: float, fine: float, /) -> tuple[int, int]:
    """The coarse and the fine steps in the sum of at most 2^15 float64."""
