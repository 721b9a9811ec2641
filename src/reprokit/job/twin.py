"""Checks a job by running its script again, serially, and comparing the checkpoints."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from reprokit import api
from reprokit.core.errors import UsageError
from reprokit.core.result import Result
from reprokit.formats import at
from reprokit.launch import environment, handshake, trace

_STARTED_IN = os.getcwd()


class TwinMismatch(api.Mismatch):
    """Raised when a job differs from its serial twin, or that from a second one."""

    def __init__(self, result: Result, story: str) -> None:
        super().__init__(result)
        self.args = (result, story)

    def __str__(self) -> str:
        return f"{self.args[1]}\n{super().__str__()}"


def check(folder: Path, last: int, rules: api.Rules) -> None:
    """Raise unless every round up to `last` is as the serial twin has it."""
    mark = folder / f"round.{last}" / "checked"
    if mark.exists():
        return
    twin = _run(folder, "twin")
    result = _compare(twin, folder, last, rules)
    if result.passed:
        mark.touch()
        shutil.rmtree(twin)
        return
    again = _run(folder, "twin2")
    serial = _compare(twin, again, last, rules)
    if serial.passed:
        other = folder
        story = (
            "the job differs from its serial twin (this script on one rank and one thread), which "
            "repeats itself exactly"
        )
    else:
        result, other = serial, again
        story = (
            "two serial runs differ from each other, so the ranks and threads are not to blame: "
            "look for an unseeded random generator, or a time that should be marked "
            "NotReproducible"
        )
    first = next(f for f in result.findings if f.verdict in ("different", "error"))
    round = first.path.split("/")[0]
    loads = "\n".join(
        f"  {side} = reprokit.job.load({str(path / round)!r})"
        for side, path in (("reference", twin), ("candidate", other))
    )
    raise TwinMismatch(
        result, f"{story}.\nIt begins at {first.path}. To load both values:\n{loads}"
    )


def _compare(reference: Path, candidate: Path, last: int, rules: api.Rules) -> Result:
    names = [f"round.{round}" for round in range(last + 1)]
    sides = ({name: at(side / name) for name in names} for side in (reference, candidate))
    return api.diff(*sides, rules=rules)


def _run(folder: Path, name: str) -> Path:
    """Run this script on one rank and one thread, and return the folder of its checkpoints."""
    if handshake.TWIN_OF in os.environ:
        raise UsageError(
            "the script gave Job another `folder` when it was run again as the serial twin; give "
            "the same in every run"
        )
    twin = folder / f".{name}"
    if twin.exists():
        shutil.rmtree(twin)
    twin.mkdir()
    variables: Mapping[str, str] = environment.outside_mpi(environment.for_layout(1, 1, None)) | {
        handshake.TWIN_OF: str(folder),
        handshake.TWIN_IN: str(twin),
        trace.VARIABLE: os.environ.get(trace.VARIABLE, ""),
    }
    log = twin / "log"
    with log.open("wb") as output:
        ended = subprocess.run(
            [sys.executable, *sys.orig_argv[1:]],
            cwd=_STARTED_IN,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=False,
        )
    if ended.returncode:
        end = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        raise UsageError(
            f"the serial twin exited with status {ended.returncode}; {log} ends:\n{end}"
        )
    return twin
