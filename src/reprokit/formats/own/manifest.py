"""The manifest of a checkpoint round: which round it is, and a checksum of each of its files."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from reprokit.core.result import Json

FORMAT = 1


@dataclass(frozen=True)
class FileChecksum:
    """A file's size and CRC-32."""

    size: int
    crc32: int

    @classmethod
    def of(cls, path: Path) -> FileChecksum:
        """Read a file through and return its checksum."""
        running, buffer = 0, memoryview(bytearray(1 << 20))
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                running = zlib.crc32(buffer[:count], running)
            return cls(file.tell(), running)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What `reprokit-round.json` says."""

    round: int
    seed: int
    checked: int | None
    """The round up to which the job has agreed with its serial twin, once it has."""
    files: Mapping[str, FileChecksum]
    """By their paths from the round's folder."""

    def to_json(self) -> Json:
        """Return the manifest as it is stored, with the format's version and its own checksum."""
        stored = asdict(self) | {"format": FORMAT}
        if self.checked is None:
            del stored["checked"]
        return stored | {"crc32": own_checksum(stored)}

    @classmethod
    def from_json(cls, stored: Json) -> Manifest:
        """Read a stored manifest whose version and checksum are known to be right."""
        return cls(
            round=stored["round"],
            seed=stored["seed"],
            checked=stored.get("checked"),
            files={name: FileChecksum(**entry) for name, entry in stored["files"].items()},
        )


def own_checksum(stored: Json) -> int:
    """Return the CRC-32 of all that a stored manifest says, apart from that checksum itself."""
    content = {key: value for key, value in stored.items() if key != "crc32"}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
