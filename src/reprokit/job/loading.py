"""Turns a round's files back into the objects that were saved. This unpickles them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.devices import to_device, to_host
from reprokit.core.errors import UsageError
from reprokit.formats.own import checkpoint
from reprokit.formats.own.links import ConstantLink, DistributedLink, ExternalLink, Link, UnitsLink
from reprokit.job.marks import Constant, Distributed, External, Mark
from reprokit.job.packing import marks_in, unpack
from reprokit.job.units import Unit, Units


def load(folder: str | os.PathLike[str]) -> Any:
    """Return the state of one round, such as `checkpoints/round.3`, to look at in one process.

    Units come as a list, a distributed array whole, and external state as its hash.
    """
    round = checkpoint.StoredRound(Path(folder))
    round.check_sizes()

    def read(name: str) -> Any:
        with round.open(name) as file:
            return unpack(file, follow, lenient=True)

    def follow(link: Link) -> object:
        if isinstance(link, UnitsLink):
            return [Unit(i, **read(link.file(i))) for i in range(link.count)]
        if isinstance(link, ConstantLink):
            return Constant(read(link.file), link.constant)
        if isinstance(link, ExternalLink):
            return link.external
        values = np.empty(link.shape, link.dtype)
        round.fill(values, [0] * values.ndim, link)
        return values

    return read(checkpoint.SHARED)


def restore(round: checkpoint.StoredRound, fresh: object) -> Any:
    """Return this rank's saved state. The marks in `fresh` say which parts are its own.

    Those marks are filled in place.
    """
    constants: dict[str, Constant[Any]] = {}

    def read(name: str, marks: Mapping[str, Mark]) -> Any:
        with round.open(name) as file:
            return unpack(file, partial(follow, marks), lenient=False)

    def follow(marks: Mapping[str, Mark], link: Link) -> object:
        if isinstance(link, ConstantLink):
            if link.constant not in constants:
                constants[link.constant] = Constant(read(link.file, {}), link.constant)
            return constants[link.constant]
        mark = marks.get(link.place)
        if isinstance(mark, Units) and isinstance(link, UnitsLink) and mark.count == link.count:
            for unit in mark:
                saved = read(link.file(unit.index), marks_in({"state": unit.state}))
                unit.rng, unit.state = saved["rng"], saved["state"]
        elif (
            isinstance(mark, Distributed)
            and isinstance(link, DistributedLink)
            and _fits(mark, link)
        ):
            values = to_host(mark.local)
            round.fill(values, mark.corner, link)
            if not isinstance(mark.local, np.ndarray):
                mark.local = to_device(values, mark.local)
        elif isinstance(mark, External) and isinstance(link, ExternalLink):
            _restore_external(mark, link, round.manifest.round)
        else:
            raise UsageError(
                f"{link.place} in {round.folder} does not match this job's state in kind, "
                "count, shape or type; resume with the same settings, or use another folder"
            )
        return mark

    return read(checkpoint.SHARED, marks_in(fresh))


def _fits(mark: Distributed, link: DistributedLink) -> bool:
    return list(mark.shape) == link.shape and to_host(mark.local).dtype == link.dtype


def _restore_external(mark: External, link: ExternalLink, round: int) -> None:
    """Bring external state back to a round, and raise unless its hash is as it was."""
    if mark.restore:
        mark.restore(round)
    if str(mark.digest()) != link.external:
        raise UsageError(
            f"the external state {link.place} is not as it was at round {round}; give it a "
            "`restore` that brings it back, or start anew in another folder"
        )
