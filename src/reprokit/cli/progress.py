"""Shows progress on standard error: a diff's bar, and a line for each run of an audit."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from reprokit.core.place import Place, path_of
from reprokit.report import wording

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

    from reprokit.audit.model import Plan

PATIENCE = 1.0
"""In seconds. A diff that is over sooner shows no bar."""


@contextmanager
def bar() -> Iterator[Callable[[Place | None, float | None], None]]:
    """Give a callback for `Workers.progress` that draws a bar, if standard error is a terminal."""
    with ExitStack() as resources:
        yield _Bar(resources).update if sys.stderr.isatty() else lambda place, share: None


class _Bar:
    """A progress bar. It has no thread of its own, since the walk may fork."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._owner = os.getpid()
        self._due = time.monotonic() + PATIENCE
        self._place: Place = ()
        self._live: Live | None = None

    def update(self, place: Place | None, share: float | None) -> None:
        """Take note of a new place, or of the share of it that is done, and draw if that is due."""
        if place is not None:
            self._place, share = place, None
        if time.monotonic() < self._due or os.getpid() != self._owner:
            return
        self._due = time.monotonic() + 0.1
        if self._live is None:
            from rich.console import Console
            from rich.live import Live

            live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._live = self._resources.enter_context(live)
        self._live.update(_line(self._place, share), refresh=True)


def _line(place: Place, share: float | None) -> Table:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    line, name = Table.grid(padding=(0, 1)), wording.clipped(path_of(place), 40)
    done = "" if share is None else f"{share:4.0%}"
    gauge = ProgressBar(total=None if share is None else 1, completed=share or 0, width=20)
    line.add_row("comparing", gauge, done, Text(name))
    return line


class RunProgress:
    """Prints a line for each run as its record appears, wherever it ran."""

    def __init__(self, plan: Plan) -> None:
        self._waiting = {
            run.record: ", ".join(
                filter(None, [audit.name, case.name, wording.settings(run.settings)])
            )
            for audit in plan.audits
            for case in audit.cases
            for run in case.runs
        }
        self._waiting |= {
            one.run.record: f"{pipeline.name}, {wording.settings(one.run.settings)}"
            for pipeline in plan.pipelines
            for one in (pipeline.reference, *pipeline.candidates)
        }
        self._total = len(self._waiting)
        self._times = {record: _modified(record) for record in self._waiting}

    def print_ended(self) -> None:
        """Print the runs that have ended since the last call."""
        from reprokit.audit.records import RunRecord
        from reprokit.audit.workflow import job_spec

        for path in [path for path in self._waiting if _modified(path) != self._times[path]]:
            if output := job_spec.read(path):
                record, title = RunRecord.from_json(output.content), self._waiting.pop(path)
                took = "" if record.seconds is None else f" in {record.seconds:,.1f} s"
                count = f"[{self._total - len(self._waiting)}/{self._total}]"
                line = f"{count} {title}: {record.problem or 'done' + took}"
                print(wording.clipped(line, 300), file=sys.stderr)


def _modified(path: os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
