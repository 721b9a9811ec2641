"""What each of the workflow's rules calls. It is not for users."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from pathlib import Path

from reprokit import formats, report
from reprokit.audit import comparing, fingerprints, orders, running
from reprokit.audit.orders import Order
from reprokit.audit.plan import Audit, Comparison, Diff, Run
from reprokit.core import walk
from reprokit.core.errors import UsageError, explain
from reprokit.core.result import Json, Result
from reprokit.report import wording

_LOST = (
    "its job was refused, or killed before it could say why: at its time limit, for its memory, "
    "or with its node; see Snakemake's log, and check `resources`"
)


def main(verb: str, *arguments: str) -> int:
    if verb == "do":
        path, attempt, *launcher = arguments
        _do(orders.load(Path(path)), int(attempt), "".join(launcher))
        return 0

    from reprokit.audit import publishing

    output, *results = map(Path, arguments)
    if verb == "overview":
        publishing.write_overview(output, results)
        return 0
    tokens = {path: orders.load(orders.path_of(path)).token for path in results}
    return publishing.gate(output, {path: orders.product(path, tokens[path]) for path in results})


def _do(order: Order, attempt: int, launcher: str) -> None:
    """A second attempt only records that the first was lost, so that the report is written."""
    try:
        record = _failure(order, _LOST) if attempt > 1 else _carry_out(order, launcher)
    except Exception as error:
        if order.rule == "report":
            raise
        traceback.print_exc()
        record = _failure(order, explain(error))
    report.write(order.product, report.as_json(record | {"order": order.seal}))
    if isinstance(run := order.work, Run):
        title = f"{run.folder.parents[1]}, {wording.settings(run.settings)}"
        print(wording.visible(f"{order.rule} of {title}: {record['problem'] or 'done'}"))


def _carry_out(order: Order, launcher: str) -> Json:
    needs, work = order.load_needs(), order.work
    invocation = os.environ.get(orders.INVOCATION, "")
    match order.rule, work:
        case "run", Run():
            return running.make(work, launcher, order.own) | {"invocation": invocation}
        case "after", Run():
            return running.convert(work, needs[work.folder / "run.json"], order.own)
        case "compare", Comparison(reference=reference, candidate=candidate):
            return comparing.compare(work, needs[reference.run.record], needs[candidate.run.record])
        case "diff", Diff():
            sides = (work.reference, work.candidate)
            prints = fingerprints.take({formats.split_location(side)[0]: False for side in sides})
            reference_tree, candidate_tree = map(formats.locate, sides)
            result = walk.compare(reference_tree, candidate_tree, work.rules)
            return result.to_json() | {"prints": prints}
    assert isinstance(work, Audit | Diff)
    return _report(work, needs, invocation)


def _report(work: Audit | Diff, records: dict[Path, Json], invocation: str) -> Json:
    from reprokit.audit import publishing, results

    for folder in (work.folder, work.folder.parent):
        (folder / orders.PASSED).unlink(missing_ok=True)
    if isinstance(work, Diff):
        result = results.of_diff(work, records[work.record])
    else:
        result, cases = results.of_audit(work, records, invocation)
        for folder, case in cases.items():
            publishing.write_pages(folder, case)
            report.write(folder / "result.json", report.as_json(case))
    publishing.write_pages(work.folder, result)
    return result


def _failure(order: Order, problem: str) -> Json:
    if isinstance(order.work, Run):
        return running.void(problem if order.rule == "run" else f"`after`: {problem}")
    result = Result.error("not_compared", f"the comparison failed: {problem}")
    return result.to_json() if order.rule == "diff" else comparing.summarise(result, {})


def _interrupt_once() -> None:
    """A second Ctrl-C must not break off the ending of the ranks."""
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


if __name__ == "__main__":
    _interrupt_once()
    try:
        sys.exit(main(*sys.argv[1:]))
    except UsageError as error:
        sys.exit(f"reprokit: {error}")
    except KeyboardInterrupt:
        sys.exit("reprokit: interrupted")
