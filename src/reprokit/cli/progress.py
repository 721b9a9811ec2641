"""What is shown on standard error while a command is at work."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from reprokit.core.place import Place, path_of
from reprokit.report import wording

if TYPE_CHECKING:
    from reprokit.audit.model import Plan

PATIENCE = 1.0
"""In seconds. A diff that is over sooner shows no bar."""


@contextmanager
def bar() -> Iterator[Callable[[Place | None, float | None], None]]:
    """For `Workers.progress`. It has no thread of its own, since the walk may fork."""
    due, owner, terminal = time.monotonic() + PATIENCE, os.getpid(), sys.stderr.isatty()
    now: dict[str, Any] = {"place": (), "share": None}
    live: list[Any] = []

    def tell(place: Place | None, share: float | None) -> None:
        nonlocal due
        now.update({"share": share} if place is None else {"place": place, "share": None})
        if time.monotonic() < due or os.getpid() != owner:
            return
        due = time.monotonic() + 0.1
        if not live:
            from rich.console import Console
            from rich.live import Live

            live.append(
                shown.enter_context(
                    Live(console=Console(stderr=True), auto_refresh=False, transient=True)
                )
            )
        live[0].update(_line(**now), refresh=True)

    with ExitStack() as shown:
        yield tell if terminal else lambda place, share: None


def _line(place: Place, share: float | None) -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    line, name = Table.grid(padding=(0, 1)), wording.clipped(path_of(place), 40)
    done = "" if share is None else f"{share:4.0%}"
    line.add_row(
        "comparing", ProgressBar(None if share is None else 1, share or 0, 20), done, Text(name)
    )
    return line


class Runs:
    """Tells of each run as its record appears, wherever it ran."""

    def __init__(self, plan: Plan) -> None:
        self._waiting = {
            run.record: ", ".join(
                filter(None, [audit.name, case.name, wording.settings(run.settings)])
            )
            for audit in plan.audits
            for case in audit.cases
            for run in case.runs
        }
        self._total = len(self._waiting)
        self._stamps = {record: _stamp(record) for record in self._waiting}

    def look(self) -> None:
        from reprokit.audit.records import RunRecord
        from reprokit.audit.workflow import job_spec

        for path in [path for path in self._waiting if _stamp(path) != self._stamps[path]]:
            if output := job_spec.read(path):
                record, title = RunRecord.from_json(output.content), self._waiting.pop(path)
                took = "" if record.seconds is None else f" in {record.seconds:,.1f} s"
                count = f"[{self._total - len(self._waiting)}/{self._total}]"
                line = f"{count} {title}: {record.problem or 'done' + took}"
                print(wording.clipped(line, 300), file=sys.stderr)


def _stamp(path: os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
