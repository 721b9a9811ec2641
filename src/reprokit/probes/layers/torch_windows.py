"""Lines up the tensors of two sides of which one got only a part of the other's inputs.

That part is a row of a batch, or the last token of a text. Inner tensors do not say what their axes
mean, so an axis is known by the two lengths that it has on the two sides.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from reprokit.core.errors import UsageError
from reprokit.probes.layers import torch_values

Shape = Sequence[int]

_UNLIKE = 0.05
"""Parts that differ by more than this share of their norm are not taken for the same part."""


class Window:
    """Says where the shorter side lies along each axis of the longer one."""

    def __init__(self) -> None:
        """Make the window of two sides with the same inputs."""
        self._positions: dict[tuple[int, int], Any] = {}
        """The positions in the longer axis, by the shorter and the longer length."""
        self._batch: tuple[int, int] | None = None
        self.description = ""
        self.is_ambiguous = False

    @classmethod
    def between(cls, reference: Any, candidate: Any) -> Window:
        """Find one side's inputs in the other's, by the tensor that fits in the fewest places."""
        ours, theirs = torch_values.tensors(reference), torch_values.tensors(candidate)
        pairs = [
            sorted((x.cpu(), theirs[path].cpu()), key=torch.numel)
            for path, x in ours.items()
            if path in theirs and x.shape != theirs[path].shape and x.ndim == theirs[path].ndim
        ]
        window = cls()
        if not pairs:
            return window
        fitting = [(_starts(part, whole), part, whole) for part, whole in pairs]
        fitting = [fit for fit in fitting if fit[0]]
        if not fitting:
            raise UsageError(
                "neither side's inputs are a part of the other's; give one side a slice such as "
                "x[:1] or x[:, -1:], in the same position or under the same keyword"
            )
        starts, part, whole = min(fitting, key=lambda fit: len(fit[0]))
        window._place(part.shape, whole.shape, starts[-1])
        window.is_ambiguous = len(starts) > 1
        return window

    def _place(self, part: Shape, whole: Shape, starts: Shape) -> None:
        axes = list(zip(part, whole, starts, strict=True))
        ranges = [torch.arange(start, start + short) for short, _, start in axes]
        for (short, long, _), positions in zip(axes, ranges, strict=True):
            if not self._positions.setdefault((short, long), positions).equal(positions):
                raise UsageError(
                    f"two axes of the inputs both have length {short} on one side and {long} on "
                    "the other, so they cannot be told apart; change the length of one"
                )
        if len(axes) > 1:  # some layers join the axes of the batch and the tokens
            joined = (ranges[0][:, None] * whole[1] + ranges[1]).flatten()
            self._positions.setdefault((part[0] * part[1], whole[0] * whole[1]), joined)
        for short, long, start in axes[1:]:  # a cache holds all up to the end of the part
            self._positions.setdefault((start + short, long), torch.arange(start + short))
        self._batch = (part[0], whole[0]) if part[0] != whole[0] else None
        self.description = f"[{', '.join(f'{at}:{at + short}' for short, _, at in axes)}]"

    def _along(self, one: int, other: int) -> Any:
        """Return the positions of the shorter of two axes in the longer one, or None."""
        short, long = sorted((one, other))
        if (short, long) in self._positions:
            return self._positions[short, long]
        if self._batch:  # the batch, joined with an axis such as the heads
            inner = short // self._batch[0]
            if (short, long) == (inner * self._batch[0], inner * self._batch[1]):
                rows = self._positions[self._batch]
                return (rows[:, None] * inner + torch.arange(inner)).flatten()
        return None

    def lines_up(self, one: Any, other: Any) -> bool:
        """Whether two tensors have the same shape, or one is known to be a part of the other."""
        return one.ndim == other.ndim and all(
            a == b or self._along(a, b) is not None
            for a, b in zip(one.shape, other.shape, strict=True)
        )

    def is_belied(self, one: Any, other: Any) -> bool:
        """Whether two tensors' lengths suggest a common part, but its values are far apart.

        That happens where a layer gets the tokens in another order, as sorted by their experts.
        """
        if one.shape == other.shape or not one.is_floating_point() or torch_values.is_mask(one):
            return False
        ours, theirs = self.cut(one, other).double(), self.cut(other, one).double()
        return bool((ours - theirs).norm() > _UNLIKE * ours.norm())

    def cut(self, tensor: Any, other: Any) -> Any:
        """Return the part of a tensor that the other has too, or all of it if that is unknown."""
        if self.lines_up(tensor, other):
            for axis, (own, length) in enumerate(zip(tensor.shape, other.shape, strict=True)):
                if own > length:
                    tensor = tensor.index_select(axis, self._along(own, length).to(tensor.device))
        return tensor

    def pasted(self, own: Any, wanted: Any) -> Any:
        """Return a copy of a tensor, in its own type, with the wanted values where it has them."""
        values = torch_values.cast(self.cut(wanted, own), own.dtype).to(own.device)
        copy = own.detach().clone()
        if values.shape == own.shape:
            return copy.copy_(values)
        axes = [
            torch.arange(length) if length == part else self._along(length, part)
            for length, part in zip(own.shape, values.shape, strict=True)
        ]
        copy[torch.meshgrid(*axes, indexing="ij")] = values
        return copy


def _starts(part: Any, whole: Any) -> list[tuple[int, ...]]:
    """Return each index in the whole at which a copy of the part begins."""
    part = part.to(whole.dtype) if part.element_size() > whole.element_size() else part
    whole = whole.to(part.dtype)
    ranges = [range(long - short + 1) for short, long in zip(part.shape, whole.shape, strict=True)]

    def slice_at(starts: Shape) -> Any:
        return whole[tuple(slice(i, i + n) for i, n in zip(starts, part.shape, strict=True))]

    return [starts for starts in itertools.product(*ranges) if slice_at(starts).equal(part)]
