"""The tree of a series of meshes in time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from reprokit.core import arrays
from reprokit.core.place import Name
from reprokit.core.tree import Group, Node, Tree


def step(time: float | None, children: Mapping[Name, Tree]) -> Group:
    """Return one step: its time, if it has one, and its meshes."""
    own: dict[Name, Tree] = {} if time is None else {"time": arrays.in_memory(np.array(time))}
    return Group(children={**own, **children}, own_rows=True)


def in_steps(
    steps: Sequence[Group], lasting: Mapping[Name, Tree] | None = None, skipped: str | None = None
) -> Group:
    """Return a series, whose steps are numbered from 0. As a round, each has what is lasting."""
    lasting = lasting or {}
    children: dict[Name, Tree] = {f"step {number}": tree for number, tree in enumerate(steps)}
    if taken := lasting.keys() & {*children, *(name for one in steps for name in one.children)}:
        lasting = {f"{n} (lasting)" if n in taken else n: tree for n, tree in lasting.items()}
    rounds = [replace(one, children={**one.children, **lasting}, skipped=skipped) for one in steps]
    return Group(children={**children, **lasting}, steps=rounds, own_rows=True, skipped=skipped)


def with_steps(group: Group, series: Callable[[], Node]) -> Group:
    """Give a group the steps of another view of its file, which is made only if they are used."""
    return replace(group, steps=_StepsOf(series))


class _StepsOf(Sequence[Tree]):
    def __init__(self, series: Callable[[], Node]) -> None:
        self._steps = cache(lambda: getattr(series(), "steps", ()))

    def __len__(self) -> int:
        return len(self._steps())

    def __getitem__(self, number: Any) -> Any:
        return self._steps()[number]
