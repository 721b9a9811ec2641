"""What a checkpoint's file holds in place of a part of the state that is stored elsewhere.

A link is stored as the JSON of its fields. Its `place` is where the part lies in the state.
"""

from __future__ import annotations

from dataclasses import dataclass

from reprokit.core.result import Json

CONSTANTS = "constants"
"""The folder, beside the rounds' own, that holds each constant once."""


@dataclass(frozen=True)
class UnitsLink:
    """Stands for units, each of which has a file of its own."""

    place: str
    units: str
    """What the names of those files start with."""
    count: int

    def file(self, index: int) -> str:
        """Return the name of one unit's file."""
        return f"{self.units}.{index}.h5"


@dataclass(frozen=True)
class ConstantLink:
    """Stands for a constant, by its hash."""

    constant: str

    @property
    def file(self) -> str:
        """The path of the constant's file from the round's folder."""
        return f"../{CONSTANTS}/{self.constant}.h5"


@dataclass(frozen=True)
class ExternalLink:
    """Stands for state in another process, of which only the hash is stored."""

    place: str
    external: str


@dataclass(frozen=True)
class StoredBox:
    """One rank's box of a distributed array."""

    file: str
    start: list[int]
    shape: list[int]


@dataclass(frozen=True)
class DistributedLink:
    """Stands for a distributed array."""

    place: str
    shape: list[int]
    dtype: str
    pieces: list[StoredBox]


Link = UnitsLink | ConstantLink | ExternalLink | DistributedLink


def parse_link(stored: Json) -> Link:
    """Return the link that was stored as this JSON."""
    if "units" in stored:
        return UnitsLink(stored["place"], stored["units"], stored["count"])
    if "constant" in stored:
        return ConstantLink(stored["constant"])
    if "external" in stored:
        return ExternalLink(stored["place"], stored["external"])
    pieces = [StoredBox(**piece) for piece in stored["pieces"]]
    return DistributedLink(stored["place"], stored["shape"], stored["dtype"], pieces)
