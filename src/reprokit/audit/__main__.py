"""What each of the workflow's rules calls. It is not for users."""

from __future__ import annotations

import gc
import os
import signal
import sys
import traceback
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.compare.summary import summarise
from reprokit.audit.execute import building, resuming, running
from reprokit.audit.model import Agreement, Audit, Comparison, Diff, Run, Software
from reprokit.audit.outputs import run_folder
from reprokit.audit.workflow import job_spec, mpi_compare
from reprokit.audit.workflow.job_spec import Order
from reprokit.core.errors import UsageError, explain
from reprokit.core.result import Json, Result
from reprokit.report import wording

_LOST = (
    "its job was refused, or killed before it could say why: at its time limit, for its memory, "
    "or with its node; see Snakemake's log, and check `resources`"
)


def main(verb: str, *arguments: str) -> int:
    if verb == "do":
        path, attempt, threads, *launcher = arguments
        _do(job_spec.load(Path(path)), int(attempt), int(threads), "".join(launcher))
        return 0
    if verb == "share":
        return mpi_compare.share(*map(Path, arguments))

    from reprokit.audit.verdict import reports

    output, *results = map(Path, arguments)
    if verb == "overview":
        reports.write_overview(output, results)
        return 0
    return reports.gate(output, {path: job_spec.current(path) for path in results})


def _do(order: Order, attempt: int, threads: int, launcher: str) -> None:
    """A second attempt only records that the first was lost, so that the report is written."""
    try:
        record = _failure(order, _LOST) if attempt > 1 else _carry_out(order, threads, launcher)
    except Exception as error:
        if order.rule == "report":
            raise
        traceback.print_exc()
        record = _failure(order, explain(error))
    own_files.write(order.product, report.as_json(record | {"order": order.seal}))
    if isinstance(work := order.work, Run):
        title = f"{work.folder.parents[1]}, {wording.settings(work.settings)}"
        print(wording.visible(f"{order.rule} of {title}: {record['problem'] or 'done'}"))
    elif isinstance(work, Software):
        print(wording.visible(f"{order.rule} of {work.folder}: {record['problem'] or 'done'}"))


def _carry_out(order: Order, threads: int, launcher: str) -> Json:
    if isinstance(order.work, Comparison | Agreement | Diff) and order.rule != "report":
        return mpi_compare.compare(order, order.work.crew, launcher, threads)
    if isinstance(order.work, Software):
        return _provide(order, order.work)
    needs = order.load_needs()
    invocation = os.environ.get(job_spec.INVOCATION, "")
    match work := order.work:
        case Run() if order.rule == "after":
            run_folder.claim(work)
            return running.convert(work, needs[work.folder / "run.json"], order.own)
        case Run():
            return _run(work, needs, launcher, order) | {"invocation": invocation}
    assert isinstance(work, Audit | Diff)
    return _report(work, needs, invocation)


def _provide(order: Order, software: Software) -> Json:
    """Fetch or build the software. A build fetches too if the importer left out that rule."""
    if order.rule == "fetch" or not software.built:
        fetched = building.fetch(software, order.own)
        return fetched if order.rule == "fetch" else building.build(software, fetched, order.own)
    fetching = job_spec.load(job_spec.path_of(software.fetch_record))
    if (job_spec.read(fetching.product) or {}).get("order") != fetching.seal:
        _do(fetching, 1, 1, "")
    return building.build(software, order.load_needs()[fetching.product], order.own)


def _run(run: Run, needs: dict[Path, Json], launcher: str, order: Order) -> Json:
    built = needs[software.record] if (software := run.recipe.software) else {}
    if built.get("problem"):
        return running.void(built["problem"]) | {"log": built.get("log")}
    setup = running.Setup.of(run, launcher, built.get("activation", ""), order.own)
    if not run.resume:
        return running.make(setup)
    go_on = resuming.replay if run.replays else resuming.restart
    return go_on(setup, run.resume, needs[run.resume.source.record])


def _report(work: Audit | Diff, records: dict[Path, Json], invocation: str) -> Json:
    from reprokit.audit.verdict import reports, results

    for folder in (work.folder, work.folder.parent):
        (folder / job_spec.PASSED).unlink(missing_ok=True)
    if isinstance(work, Diff):
        result = results.of_diff(work, records[work.record])
    else:
        result, cases = results.of_audit(work, records, invocation)
        for folder, case in cases.items():
            reports.write_pages(folder, case)
            own_files.write(folder / "result.json", report.as_json(case))
    reports.write_pages(work.folder, result)
    return result


def _failure(order: Order, problem: str) -> Json:
    result = Result.error("not_compared", f"the comparison failed: {problem}")
    match order.work:
        case Software():
            return {"problem": f"its software could not be built: {problem}", "installed": {}}
        case Run():
            return running.void(f"`after`: {problem}" if order.rule == "after" else problem)
        case Agreement(runs=runs):
            return {"groups": [None] * len(runs), "errors": len(runs)}
        case Comparison():
            return summarise(result, {}, {})
    return result.to_json()


def _interrupt(*_: object) -> None:
    """Every second from then on, should a library swallow it; but never while the ranks are
    being ended."""
    signal.alarm(1)
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if not error:
        raise KeyboardInterrupt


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
