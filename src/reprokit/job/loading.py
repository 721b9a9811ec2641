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
from reprokit.core.result import Json
from reprokit.formats.own import checkpoint
from reprokit.job.marks import Constant, Distributed, External, Mark
from reprokit.job.packing import marks_in, unpack
from reprokit.job.units import Unit, Units


def load(folder: str | os.PathLike[str]) -> Any:
    """The state of one round, such as `checkpoints/round.3`, to look at in one process.

    Units come as a list, a distributed array whole, and external state as its hash.
    """
    round = checkpoint.Round(Path(folder))
    round.check_sizes()

    def read(name: str) -> Any:
        with round.open(name) as file:
            return unpack(file, follow, lenient=True)

    def follow(link: Json) -> object:
        if "units" in link:
            return [Unit(i, **read(checkpoint.unit_file(link, i))) for i in range(link["count"])]
        if "constant" in link:
            return Constant(read(checkpoint.constant_file(link["constant"])), link["constant"])
        if "external" in link:
            return link["external"]
        values = np.empty(link["shape"], link["dtype"])
        round.fill(values, [0] * values.ndim, link)
        return values

    return read(checkpoint.SHARED)


def restore(round: checkpoint.Round, fresh: object) -> Any:
    """This rank's state. The marks in `fresh` say which parts are its own, and are filled."""
    constants: dict[str, Constant[Any]] = {}

    def read(name: str, marks: Mapping[str, Mark]) -> Any:
        with round.open(name) as file:
            return unpack(file, partial(follow, marks), lenient=False)

    def follow(marks: Mapping[str, Mark], link: Json) -> object:
        if digest := link.get("constant"):
            if digest not in constants:
                constants[digest] = Constant(read(checkpoint.constant_file(digest), {}), digest)
            return constants[digest]
        mark = marks.get(link["place"])
        if isinstance(mark, Units) and mark.count == link.get("count"):
            for unit in mark:
                own = marks_in({"state": unit.state})
                vars(unit).update(read(checkpoint.unit_file(link, unit.index), own))
        elif isinstance(mark, Distributed) and _fits(mark, link):
            round.fill(values := to_host(mark.local), mark.corner, link)
            if not isinstance(mark.local, np.ndarray):
                mark.local = to_device(values, mark.local)
        elif isinstance(mark, External) and "external" in link:
            _restore_external(mark, link, round.manifest["round"])
        else:
            raise UsageError(
                f"{link['place']} in {round.folder} is not what this job has there, in kind, "
                "count, shape or type; resume with the same settings, or use another folder"
            )
        return mark

    return read(checkpoint.SHARED, marks_in(fresh))


def _fits(mark: Distributed, link: Json) -> bool:
    return list(mark.shape) == link.get("shape") and to_host(mark.local).dtype == link["dtype"]


def _restore_external(mark: External, link: Json, round: int) -> None:
    if mark.restore:
        mark.restore(round)
    if str(mark.digest()) != link["external"]:
        raise UsageError(
            f"the external state {link['place']} is not as it was at round {round}; give it a "
            "`restore` that brings it back, or start anew in another folder"
        )
