"""The entry point that each of the workflow's rules calls. It is not for users.

Each job is a new process, so each verb imports only what it needs.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reprokit.audit.verdict import gate
from reprokit.audit.workflow import job_spec
from reprokit.core.diff_result import Gate
from reprokit.core.errors import UsageError
from reprokit.report import results


def do(spec: str, attempt: str, threads: str, site_launcher: str = "") -> int:
    """Run the job that has this spec."""
    from reprokit.audit.workflow.job import Context, carry_out

    carry_out(Context(job_spec.load(Path(spec)), int(threads), site_launcher), int(attempt))
    return 0


def share(spec_path: str) -> int:
    """Do one rank's part of the comparison that has this spec."""
    from reprokit.audit.workflow import mpi_compare
    from reprokit.audit.workflow.comparison_jobs import ComparingJob
    from reprokit.audit.workflow.job import Context

    spec = job_spec.load(Path(spec_path))
    job = spec.job
    assert isinstance(job, ComparingJob)
    context = Context(spec, job.asked.threads, "")
    mpi_compare.share(job.output, job.asked, partial(job.compare_and_stamp, context))
    return 0


def compare_small(output: str, report_spec: str, attempt: str) -> int:
    """Make those comparisons of a report that are not worth submitting."""
    from reprokit.audit.workflow import small_comparisons

    report = job_spec.load(Path(report_spec)).job
    small_comparisons.make(report, Path(output), is_retry=int(attempt) > 1)
    return 0


def overview(page: str, *paths: str) -> int:
    """Write the page that leads to these results."""
    from reprokit.audit.verdict import reports

    reports.write_overview(Path(page), [reports.read(Path(path)) for path in paths])
    return 0


def keep_gate(passed: str, *paths: str) -> int:
    """Make the file `passed` exist only if all these results passed, and report the verdict."""
    from reprokit.audit.verdict import reports
    from reprokit.report import terminal

    found = {Path(path).parent: results.from_json(job_spec.current(Path(path))) for path in paths}
    case = Path(passed).parent
    if case.parent in found and case not in found and len(found) == 1:  # one case of an audit
        found = {case: reports.read(case / "result.json")}
    for folder, result in found.items():
        gate.mark(folder, Gate(result.exit_status))
        for one in result.cases or ():
            gate.mark(folder / one.folder, one.gate)
    whole = gate.combined(Gate(result.exit_status) for result in found.values())
    Path(passed).unlink(missing_ok=True)  # Snakemake wants it newer than the results
    gate.mark(Path(passed).parent, whole)
    shown = next(iter(found)) if len(found) == 1 else Path(passed).parent
    rows = [*terminal.of_several(list(found.values())), ("report", str(shown / "report.html"))]
    if outcome := os.environ.get(job_spec.OUTCOME):
        with open(outcome, "a") as file:
            print(json.dumps([whole.exit, rows]), file=file)
    else:
        terminal.show(rows)
    return whole.exit


def _interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt, and again each second in case a library swallows it.

    Do nothing while one is being handled, which is when the ranks are being ended.
    """
    signal.alarm(1)
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if not error:
        raise KeyboardInterrupt


def main(verb: str, *arguments: str) -> int:
    verbs: dict[str, Callable[..., int]] = {
        "do": do,
        "share": share,
        "compare_small": compare_small,
        "overview": overview,
        "gate": keep_gate,
    }
    return verbs[verb](*arguments)


if __name__ == "__main__":
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    gc.freeze()  # or each collection, and the exit, would search the imports for garbage
    try:
        sys.exit(main(*sys.argv[1:]))
    except UsageError as error:
        sys.exit(f"reprokit: {error}")
    except KeyboardInterrupt:
        sys.exit("reprokit: interrupted")
