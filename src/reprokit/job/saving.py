"""Writes a round: every rank its own files, then one rename that makes it complete."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.devices import to_host
from reprokit.core.errors import UsageError
from reprokit.core.place import Place, spell
from reprokit.core.result import Json
from reprokit.core.tree import Values
from reprokit.formats.own import checkpoint
from reprokit.job.marks import Constant, Distributed, External, Mark
from reprokit.job.packing import Packed
from reprokit.job.units import Units
from reprokit.job.world import Comm, everywhere, on_first, together


@dataclass
class Saver:
    folder: Path
    comm: Comm
    facts: Json
    """What each manifest says of the job."""
    _constants: dict[str, Json] = field(default_factory=dict)

    def save(self, round: int, state: object, *, recheck: bool) -> None:
        """`recheck` hashes the constants again, to see that they are."""
        draft = self.folder / f".round.{round}.partial"
        on_first(self.comm, lambda: self._begin(draft))
        writer = _Writer(draft, self.comm, self._constants, recheck)
        parts = together(self.comm, lambda: writer.own_files(state))
        _check_shared([part["digests"] for part in parts])

        def finish() -> None:
            for place, link in writer.distributed.items():
                link["pieces"] = [
                    piece for part in parts for piece in part["pieces"].get(place, [])
                ]
                _check_cover(place, link)
            writer.write(checkpoint.SHARED, writer.shared)
            files = {name: seal for part in parts for name, seal in part["files"].items()}
            for name in (name for name in files if name.startswith("../")):
                files[name] = self._constants[name] = writer.sealed_constant(name)
            manifest = {"format": checkpoint.FORMAT, "round": round, **self.facts}
            manifest["files"] = writer.files | files
            manifest["crc32"] = checkpoint.checksum(manifest)
            _write_json(draft / checkpoint.MANIFEST, manifest)
            checkpoint.sync(draft)
            draft.rename(self.folder / f"round.{round}")
            checkpoint.sync(self.folder)

        on_first(self.comm, finish)

    def _begin(self, draft: Path) -> None:
        if not (self.folder / checkpoint.JOB_MARK).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            _write_json(self.folder / checkpoint.JOB_MARK, {"format": checkpoint.FORMAT})
            checkpoint.sync(self.folder.parent)
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir()


def _write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")
    checkpoint.sync(path)


class _Writer:
    """One rank's part of one round."""

    shared: Packed

    def __init__(self, draft: Path, comm: Comm, constants: dict[str, Json], recheck: bool) -> None:
        self._draft, self._comm, self._constants, self._recheck = draft, comm, constants, recheck
        self.files: dict[str, Json] = {}
        self.distributed: dict[str, Json] = {}
        self._pieces: dict[str, list[Json]] = {}
        self._titles: set[str] = set()

    def own_files(self, state: object) -> Json:
        self.shared = Packed(state, self._link)
        digests = self.shared.digests() if self._comm.size > 1 else {}
        return {"files": dict(self.files), "pieces": self._pieces, "digests": digests}

    def write(self, name: str, packed: Packed) -> None:
        self.files[name] = checkpoint.write_file(self._draft / name, packed.datasets())

    def sealed_constant(self, name: str) -> Json:
        return self._constants.get(name) or checkpoint.seal(self._draft / name)

    def _link(self, mark: Mark, place: Place) -> Json:
        link: Json = {"place": spell(place)}
        if isinstance(mark, Units):
            link |= {"units": self._title(place), "count": mark.count}
            for unit in mark:
                content = {"rng": unit.rng, "state": unit.state}
                self.write(checkpoint.unit_file(link, unit.index), Packed(content, self._in_unit))
        elif isinstance(mark, Distributed):
            local = to_host(mark.local)
            link |= {"shape": list(map(int, mark.shape)), "dtype": local.dtype.str}
            self.distributed[spell(place)] = link
            self._write_piece(mark, local, place)
        elif isinstance(mark, External):
            link["external"] = str(mark.digest())
        else:
            return self._constant(mark, place, write=self._comm.rank == 0)
        return link

    def _in_unit(self, mark: Mark, place: Place) -> Json:
        if isinstance(mark, External):
            return {"place": spell(place), "external": str(mark.digest())}
        if not isinstance(mark, Constant):
            raise UsageError(f"{spell(place)} of a unit is spread over ranks; move it to the state")
        return self._constant(mark, place, write=True)

    def _title(self, place: Place) -> str:
        """A name for files that tells what they hold, and is no other's."""
        plain = re.sub(r"[^A-Za-z0-9_]+", "-", spell(place))[-80:]
        titles = (plain + f"-{n}" * (n > 1) for n in itertools.count(1))
        self._titles.add(
            (title := next(t for t in titles if t.lower() not in self._titles)).lower()
        )
        return title

    def _write_piece(self, mark: Distributed, local: Values, place: Place) -> None:
        title = self._title(place)
        if local.ndim != len(mark.shape) or local.dtype.kind not in "biufc" or np.ma.isMA(local):
            raise UsageError(f"{spell(place)} must be plain numbers with {len(mark.shape)} axes")
        if local.size:
            name = f"{title}.at.{'.'.join(map(str, mark.corner))}.h5"
            self.files[name] = checkpoint.write_file(self._draft / name, {"values": local})
            piece = {"file": name, "start": mark.corner, "shape": list(local.shape)}
            self._pieces[spell(place)] = [piece]

    def _constant(self, mark: Constant[Any], place: Place, *, write: bool) -> Json:
        packed = None
        if mark.digest is None or self._recheck:
            digest = (packed := Packed(mark.value, _refuse)).digest()
            if mark.digest not in (None, digest):
                raise UsageError(
                    f"the Constant {spell(place)} has changed; take it out of Constant"
                )
            mark.digest = digest
        path = self._draft / (name := checkpoint.constant_file(mark.digest))
        if write and not path.exists():
            path.parent.mkdir(exist_ok=True)
            draft = self._draft / uuid.uuid4().hex
            checkpoint.write_file(draft, (packed or Packed(mark.value, _refuse)).datasets())
            os.replace(draft, path)
            checkpoint.sync(path.parent)
        self.files[name] = {}  # sealed by rank 0, since several ranks may have written it
        return {"constant": mark.digest}


def _refuse(mark: Mark, place: Place) -> Json:
    raise UsageError(f"a Constant cannot hold a {type(mark).__name__}; move it out")


def _check_shared(digests: list[dict[str, str]]) -> None:
    """Only rank 0's copy is stored, so what the others hold must be the same."""
    for rank, other in enumerate(digests):
        places = sorted({place for place, _ in other.items() ^ digests[0].items()})
        if places:
            raise everywhere(
                UsageError(
                    f"the state's {places[0]} differs between ranks 0 and {rank}; what is not the "
                    "same everywhere belongs in Units, Distributed or NotReproducible"
                )
            )


def _check_cover(place: str, link: Json) -> None:
    shape, pieces = link["shape"], link["pieces"]
    lows = np.array([piece["start"] for piece in pieces], int).reshape(-1, len(shape))
    highs = lows + np.array([piece["shape"] for piece in pieces], int).reshape(lows.shape)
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
