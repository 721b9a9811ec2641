"""Writes a round: every rank its own files, then one rename that makes it complete."""

from __future__ import annotations

import json
import math
import os
import re
import shutil
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.devices import to_host
from reprokit.core.errors import UsageError
from reprokit.core.place import Place, path_of
from reprokit.core.result import Json
from reprokit.core.tree import Values
from reprokit.formats.own import checkpoint
from reprokit.formats.own.links import (
    ConstantLink,
    DistributedLink,
    ExternalLink,
    StoredBox,
    UnitsLink,
)
from reprokit.formats.own.manifest import FORMAT, FileChecksum, Manifest
from reprokit.job.marks import Constant, Distributed, External, Mark
from reprokit.job.packing import Packed
from reprokit.job.units import Units
from reprokit.job.world import Comm, on_all_ranks, on_root, raised_on_all_ranks


@dataclass
class Saver:
    """Writes a job's checkpoints into its folder."""

    folder: Path
    comm: Comm
    seed: int
    _constants: dict[str, FileChecksum] = field(default_factory=dict)

    def save(self, round: int, state: object, *, checked: int | None, recheck: bool) -> None:
        """Write the state as the checkpoint of a round. Every rank must call it.

        `checked` goes into the manifest. With `recheck` the constants are hashed again, to see
        that they have not changed.
        """
        draft = self.folder / f".round.{round}.partial"
        on_root(self.comm, lambda: self._begin(draft))
        writer = _RankWriter(draft, self.comm, recheck)
        parts = on_all_ranks(self.comm, lambda: writer.write_own_files(state))
        _check_shared([part.digests for part in parts])

        def finish() -> None:
            files = {name: checksum for part in parts for name, checksum in part.files.items()}
            files[checkpoint.SHARED] = writer.write_shared(parts)
            # Only now, since several ranks may have written the same constant.
            for name in {name for part in parts for name in part.constants}:
                if name not in self._constants:
                    self._constants[name] = FileChecksum.of(draft / name)
                files[name] = self._constants[name]
            manifest = Manifest(round=round, seed=self.seed, checked=checked, files=files)
            _write_json(draft / checkpoint.MANIFEST, manifest.to_json())
            checkpoint.sync(draft)
            draft.rename(self.folder / f"round.{round}")
            checkpoint.sync(self.folder)

        on_root(self.comm, finish)

    def _begin(self, draft: Path) -> None:
        """Make an empty folder in which a round is written until it is complete."""
        if not (self.folder / checkpoint.JOB_MARK).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            _write_json(self.folder / checkpoint.JOB_MARK, {"format": FORMAT})
            checkpoint.sync(self.folder.parent)
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir()


def _write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")
    checkpoint.sync(path)


@dataclass(frozen=True)
class _RankPart:
    """What one rank has written of a round, as it tells the others."""

    files: dict[str, FileChecksum]
    constants: set[str]
    """The files of the constants that it refers to."""
    boxes: dict[str, StoredBox]
    """Its box of each distributed array, by the array's place."""
    digests: dict[str, str]
    """The hashes of the state that all ranks share, by place."""


class _RankWriter:
    """Writes one rank's part of one round."""

    _shared: Packed

    def __init__(self, draft: Path, comm: Comm, recheck: bool) -> None:
        self._draft, self._comm, self._recheck = draft, comm, recheck
        self._files: dict[str, FileChecksum] = {}
        self._constants: set[str] = set()
        self._boxes: dict[str, StoredBox] = {}
        self._distributed: dict[str, tuple[DistributedLink, Json]] = {}
        """Each such link, and its JSON in the shared state, which still lacks the pieces."""
        self._titles: set[str] = set()

    def write_own_files(self, state: object) -> _RankPart:
        """Write this rank's units, boxes and constants, and pack the rest of the state."""
        self._shared = Packed(state, self._link)
        digests = self._shared.digests() if self._comm.size > 1 else {}
        return _RankPart(self._files, self._constants, self._boxes, digests)

    def write_shared(self, parts: list[_RankPart]) -> FileChecksum:
        """Write the state that all ranks share, with links to every rank's boxes."""
        for place, (link, stored) in self._distributed.items():
            boxes = [part.boxes[place] for part in parts if place in part.boxes]
            _check_cover(place, link.shape, boxes)
            stored["pieces"] = list(map(asdict, boxes))
        return checkpoint.write_file(self._draft / checkpoint.SHARED, self._shared.datasets())

    def _link(self, mark: Mark, place: Place) -> Json:
        """Write a marked part of the shared state, and return the link that stands for it."""
        if isinstance(mark, Units):
            return self._units(mark, place)
        if isinstance(mark, Distributed):
            local = to_host(mark.local)
            link = DistributedLink(path_of(place), list(map(int, mark.shape)), local.dtype.str, [])
            stored = asdict(link)
            self._distributed[link.place] = link, stored
            self._write_box(mark, local, place)
            return stored
        if isinstance(mark, External):
            return asdict(ExternalLink(path_of(place), str(mark.digest())))
        return self._constant(mark, place, write=self._comm.rank == 0)

    def _link_in_unit(self, mark: Mark, place: Place) -> Json:
        """Do as `_link` does, for a marked part of a unit's state."""
        if isinstance(mark, External):
            return self._link(mark, place)
        if not isinstance(mark, Constant):
            raise UsageError(
                f"{path_of(place)} of a unit is spread over ranks, but a unit lives on one rank; "
                "move it to the job's own state"
            )
        return self._constant(mark, place, write=True)

    def _units(self, mark: Units[Any], place: Place) -> Json:
        link = UnitsLink(path_of(place), self._title(place), mark.count)
        for unit in mark:
            packed = Packed({"rng": unit.rng, "state": unit.state}, self._link_in_unit)
            name = link.file(unit.index)
            self._files[name] = checkpoint.write_file(self._draft / name, packed.datasets())
        return asdict(link)

    def _title(self, place: Place) -> str:
        """Return a start for file names that tells what they hold, and that no others have."""
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", path_of(place))[-80:]
        title, number = plain, 1
        while title.lower() in self._titles:
            number += 1
            title = f"{plain}-{number}"
        self._titles.add(title.lower())
        return title

    def _write_box(self, mark: Distributed, local: Values, place: Place) -> None:
        title = self._title(place)
        if local.ndim != len(mark.shape) or local.dtype.kind not in "biufc" or np.ma.isMA(local):
            raise UsageError(f"{path_of(place)} must be plain numbers with {len(mark.shape)} axes")
        if local.size:
            name = f"{title}.at.{'.'.join(map(str, mark.corner))}.h5"
            self._files[name] = checkpoint.write_file(self._draft / name, {"values": local})
            self._boxes[path_of(place)] = StoredBox(name, mark.corner, list(local.shape))

    def _constant(self, mark: Constant[Any], place: Place, *, write: bool) -> Json:
        """Return the link to a constant. With `write`, store it unless it is stored."""
        packed = None
        if mark.digest is None or self._recheck:
            packed = Packed(mark.value, _refuse)
            digest = packed.digest()
            if mark.digest not in (None, digest):
                raise UsageError(
                    f"the Constant {path_of(place)} has changed; take it out of Constant"
                )
            mark.digest = digest
        link = ConstantLink(mark.digest)
        path = self._draft / link.file
        if write and not path.exists():
            path.parent.mkdir(exist_ok=True)
            draft = self._draft / uuid.uuid4().hex
            checkpoint.write_file(draft, (packed or Packed(mark.value, _refuse)).datasets())
            os.replace(draft, path)
            checkpoint.sync(path.parent)
        self._constants.add(link.file)
        return asdict(link)


def _refuse(mark: Mark, place: Place) -> Json:
    raise UsageError(f"a Constant cannot hold a {type(mark).__name__}; move it out")


def _check_shared(digests: list[dict[str, str]]) -> None:
    """Raise unless all ranks hold the same shared state, since only rank 0's is stored."""
    for rank, other in enumerate(digests):
        places = sorted({place for place, _ in other.items() ^ digests[0].items()})
        if places:
            raise raised_on_all_ranks(
                UsageError(
                    f"the state's {places[0]} differs between ranks 0 and {rank}; what is not the "
                    "same everywhere belongs in Units, Distributed or NotReproducible"
                )
            )


def _check_cover(place: str, shape: list[int], pieces: list[StoredBox]) -> None:
    """Raise unless the ranks' boxes cover a distributed array exactly once."""
    lows = np.array([piece.start for piece in pieces], int).reshape(-1, len(shape))
    highs = lows + np.array([piece.shape for piece in pieces], int).reshape(lows.shape)
    overlaps = (
        ((low < highs) & (lows < high)).all(axis=1).sum()
        for low, high in zip(lows, highs, strict=True)
    )
    inside = (lows >= 0).all() and (highs <= shape).all()
    if (
        not inside
        or any(n > 1 for n in overlaps)
        or (highs - lows).prod(1).sum() != math.prod(shape)
    ):
        raise UsageError(
            f"the ranks' boxes of {place} do not cover its shape {tuple(shape)} exactly once; "
            "leave the halos out of `local`, and check `start`"
        )
