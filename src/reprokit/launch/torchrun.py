"""Knows torchrun as a launcher: how it is named, and what its ranks are told and are seen to do.

It takes a Python script, not a program, so no recorder can go before the ranks. They are known by
their traces alone.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from reprokit.launch.trace import Process

CHANNEL = "torch"
RUN_ID = "TORCHELASTIC_RUN_ID"
"""Only with this variable do `RANK` and `WORLD_SIZE`, which are common names, tell a rank."""
_COMMAND = r"(?:(?:\S*/)?torchrun|\S*python\S* +-m *torch\.distributed\.(?:run|launch))(?!\S)"


def is_in(launcher: str) -> bool:
    """Say whether a launcher ends in torchrun, also behind another such as `srun`."""
    return bool(re.search(rf"(?<!\S){_COMMAND}", _unquoted(launcher)))


def is_first_in(launcher: str) -> bool:
    """Say whether a launcher is torchrun alone, whose ranks are all its own children."""
    return bool(re.match(rf"\s*{_COMMAND}", _unquoted(launcher)))


def _unquoted(text: str) -> str:
    return re.sub("[\"']", "", text)


def is_rank(variables: Mapping[str, str]) -> bool:
    """Say whether a process with these variables belongs to one of torchrun's ranks."""
    return RUN_ID in variables and variables.get("RANK", "").isdecimal()


def reached_store(trace: Sequence[Process]) -> bool:
    """Say whether a rank connected to the store, as `init_process_group` does first."""
    return any(str(port) == p.variables.get("MASTER_PORT") for p in trace for port in p.ports)


def reached_another(trace: Sequence[Process]) -> bool:
    """Say whether a rank connected elsewhere too, as gloo and NCCL do to reach another rank."""
    return any(str(port) != p.variables.get("MASTER_PORT") for p in trace for port in p.ports)
