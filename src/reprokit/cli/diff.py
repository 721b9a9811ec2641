"""`reprokit diff`, which compares two files or folders."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from reprokit import api, formats
from reprokit.cli import count, progress, reporting, subparser
from reprokit.core.compare.comparer import compare
from reprokit.core.errors import UsageError
from reprokit.core.parallel import workers
from reprokit.core.parallel.workers import Workers
from reprokit.core.result import Result, Verdict


def main(arguments: Sequence[str]) -> int:
    parser = subparser("diff", "reprokit diff serial/ parallel/ --rtol 1e-9 --html report.html")
    parser.add_argument("reference", help="a file, a folder, or a place such as state.h5::/T")
    parser.add_argument(
        "candidate", help="what to compare with the reference; it may be of another format"
    )
    parser.add_argument(
        "--control",
        action="append",
        default=[],
        metavar="PATH",
        help="the output of a run like the reference's but for a harmless change; --noise "
        "measures how far the two are apart",
    )
    reporting.add_reports(parser)
    parser.add_argument(
        "--jobs", type=count, metavar="N", help="use N cores; by default all that it may use"
    )
    parser.add_argument(
        "--mpi",
        action="store_true",
        help="share the work among MPI ranks; start it with `mpiexec -n N`",
    )
    reporting.add_rules(parser)
    options = reporting.parse(parser, arguments, inputs=2)
    sides = options.reference, options.candidate, *options.control
    reporting.refuse_to_overwrite(options, (formats.split_location(side)[0] for side in sides))
    if options.mpi:
        return _over_mpi(options)
    return reporting.conclude(options, partial(_in_this_process, options))


def _in_this_process(options: argparse.Namespace) -> Result:
    with progress.bar() as update:
        pool = Workers(options.jobs or workers.cores(), sys.platform == "linux", progress=update)
        with workers.using(pool):
            return _compare(options)


def _over_mpi(options: argparse.Namespace) -> int:
    """Share the comparison among the ranks. The first reports, and all exit with its status."""
    from reprokit.launch import communicator

    try:
        ranks = communicator.WorldCommunicator()
    except UsageError as error:
        reporting.write(options, Result.error("usage", str(error)).diagnosed())
        raise
    work = partial(ranks.share, partial(_compare, options), communicator.in_brief, options.jobs)
    status = Verdict.ERROR.exit_status
    try:
        if ranks.rank == 0:
            status = reporting.conclude(options, work)
            sys.stdout.flush()
        else:
            with suppress(UsageError):  # the first rank reports it
                work()
    finally:
        status = ranks.agree(status)
    return status


def _compare(options: argparse.Namespace) -> Result:
    rules = api.rules_of(*reporting.rules(options), has_controls=bool(options.control))
    reference, candidate = formats.locate(options.reference), formats.locate(options.candidate)
    return compare(reference, candidate, rules, api.as_controls(options.control, options.candidate))
