"""Starts the MPI ranks that share a comparison, and holds what each of them runs."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from reprokit import own_files
from reprokit.audit.execute.steps import tail
from reprokit.audit.model import ComparisonResources
from reprokit.audit.placeholders import fill
from reprokit.audit.workflow import job_spec
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.launch import environment, process

_AGREED_ON = ("verdict", "groups", "compared", "errors")
"""The keys of a record in which the ranks must agree."""


def start_ranks(output: Path, asked: ComparisonResources, site_launcher: str) -> Json:
    """Run the job with this output on its ranks, and return its record."""
    launcher = asked.launcher
    if launcher is None:
        launcher = site_launcher or environment.DEFAULT_LAUNCHER
    launcher = fill(launcher, {"ranks": str(asked.ranks), "threads": str(asked.threads)})
    answer, log = _answer_of(output), output.with_suffix(".ranks.log")
    for earlier in (answer, log):
        earlier.unlink(missing_ok=True)
    words = [sys.executable, "-P", "-m", "reprokit.audit", "share", str(job_spec.path_of(output))]
    command = f"cd {shlex.quote(os.getcwd())} && {launcher} {shlex.join(words)}"
    variables = environment.for_layout(asked.ranks, asked.threads, None)
    # In a folder of its own, since all that still runs in the name of that folder is ended.
    folder = own_files.draft_of(answer.absolute())
    folder.mkdir(parents=True)
    try:
        problem = process.execute(command, folder, variables, (log, log), None).problem
    finally:
        own_files.discard(folder)
    if problem or not answer.exists():
        last_lines = tail(log)[-500:]
        raise UsageError(
            f"`{launcher}` {problem or 'did not start the comparison'}; check `comparing`: "
            f"{last_lines}"
        )
    record: Json = json.loads(answer.read_bytes())
    answer.unlink()
    return record


def share(output: Path, asked: ComparisonResources, compare: Callable[[], Json]) -> None:
    """Do this rank's part. The first rank leaves the record for `start_ranks`."""
    from reprokit.launch.communicator import WorldCommunicator

    ranks = WorldCommunicator()
    if ranks.size != asked.ranks:
        raise UsageError(f"{asked.ranks} ranks were asked for, but the launcher gave {ranks.size}")
    record = ranks.share(compare, _in_brief, asked.threads)
    if ranks.rank == 0:
        own_files.write(_answer_of(output), json.dumps(record))


def _answer_of(output: Path) -> Path:
    return output.with_suffix(".shared")


def _in_brief(record: Json) -> str:
    return ", ".join(f"{key} {record[key]}" for key in _AGREED_ON if key in record)
