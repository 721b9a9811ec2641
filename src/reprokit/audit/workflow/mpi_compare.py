"""Makes a comparison in its job's threads, or starts the MPI ranks that share it."""

from __future__ import annotations

import json
import os
import shlex
import sys
from functools import partial
from pathlib import Path

from reprokit import formats, own_files
from reprokit.audit.compare import comparing
from reprokit.audit.config.placeholders import fill
from reprokit.audit.execute import running
from reprokit.audit.model import Agreement, Comparison, Crew, Diff
from reprokit.audit.tracking import file_stamps
from reprokit.audit.workflow import job_spec
from reprokit.audit.workflow.job_spec import Order
from reprokit.core.compare import comparer
from reprokit.core.errors import UsageError
from reprokit.core.parallel import workers
from reprokit.core.result import Json
from reprokit.launch import environment, process


def compare(order: Order, crew: Crew, site_launcher: str, threads: int) -> Json:
    if crew.ranks == 1:
        with workers.using(workers.Workers(threads)):
            return _record(order)
    written = site_launcher or environment.DEFAULT_LAUNCHER
    layout = {"ranks": str(crew.ranks), "threads": str(crew.threads)}
    launcher = fill(written if crew.launcher is None else crew.launcher, layout)
    answer, log = (order.product.with_suffix(suffix) for suffix in (".shared", ".ranks.log"))
    for earlier in (answer, log):
        earlier.unlink(missing_ok=True)
    words = [
        sys.executable,
        "-P",
        "-m",
        "reprokit.audit",
        "share",
        job_spec.path_of(order.product),
        answer,
    ]
    command = f"{launcher} {shlex.join(map(str, words))}"
    variables = environment.for_layout(crew.ranks, crew.threads, None)
    # In a folder of its own, since all that still runs in the name of that folder is ended.
    (folder := own_files.draft_of(answer.absolute())).mkdir()
    try:
        command = f"cd {shlex.quote(os.getcwd())} && {command}"
        problem = process.execute(command, folder, variables, (log, log), None).problem
    finally:
        own_files.discard(folder)
    if problem or not answer.exists():
        said = running.tail(log)[-500:]
        raise UsageError(f"`{launcher}` {problem or 'did not start it'}; check `comparing`: {said}")
    record: Json = json.loads(answer.read_bytes())
    answer.unlink()
    return record


def share(order_path: Path, answer: Path) -> int:
    """What each rank runs."""
    from reprokit.launch.team import Ranks

    order, ranks = job_spec.load(order_path), Ranks()
    assert isinstance(order.work, Comparison | Agreement | Diff)
    if ranks.size != (crew := order.work.crew).ranks:
        raise UsageError(f"{crew.ranks} ranks were asked for, but the launcher gave {ranks.size}")
    record = ranks.share(partial(_record, order), _gist, crew.threads)
    if not ranks.rank:
        own_files.write(answer, json.dumps(record))
    return 0


def _record(order: Order) -> Json:
    work, needs = order.work, order.load_needs()
    if isinstance(work, Agreement):
        return comparing.agree(work, needs)
    if isinstance(work, Comparison):
        with file_stamps.of_reading(filter(None, [work.golden])) as prints:
            record = comparing.compare(work, needs)
    else:
        assert isinstance(work, Diff)
        with file_stamps.of_reading(formats.split_location(x)[0] for x in work.sides) as prints:
            record = _of_diff(work)
    team = workers.current().team
    seen = team.exchange("the files that were read", prints) if team else [prints]
    return record | {"prints": {path: one[path] for one in seen for path in one}}


def _of_diff(diff: Diff) -> Json:
    if diff.candidate:
        reference, candidate = map(formats.locate, diff.sides)
        sides = {"reference": diff.reference, "candidate": diff.candidate}
        return comparer.compare(reference, candidate, diff.rules).to_json() | sides
    from reprokit.report import saved

    if (result := saved.load(Path(diff.reference)))["kind"] == "audit":
        raise UsageError(f"{diff.reference} is an audit's result, which has a gate of its own")
    return result


def _gist(record: Json) -> str:
    names = ("verdict", "groups", "compared", "errors")
    return ", ".join(f"{name} {record[name]}" for name in names if name in record)
