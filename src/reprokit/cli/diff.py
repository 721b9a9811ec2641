"""`reprokit diff`"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from reprokit import api, formats, report
from reprokit.cli import subparser
from reprokit.core import workers
from reprokit.core.comparison import compare
from reprokit.core.errors import UsageError
from reprokit.core.result import Result
from reprokit.core.rules import KEYS
from reprokit.core.workers import Workers
from reprokit.report import terminal

_REPEATABLE = {
    "ignore": "GLOB",
    "only": "GLOB",
    "ignore_lines": "REGEX",
    "key": "NAME",
    "stitch": "PATTERN",
}


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    _refuse_to_overwrite(options)
    if options.mpi:
        return _over_mpi(options)
    with workers.using(Workers(options.jobs or workers.cores(), may_fork=sys.platform == "linux")):
        return _report(options, partial(_compare, options))


def _over_mpi(options: argparse.Namespace) -> int:
    from reprokit.launch import team

    try:
        ranks, status = team.Ranks(), 2
    except UsageError as error:
        _write_reports(options, Result.error("usage", str(error)))
        raise
    work = partial(ranks.share, partial(_compare, options), team.gist, options.jobs)
    try:
        if ranks.rank == 0:
            status = _report(options, work)
            sys.stdout.flush()
        else:
            with suppress(UsageError):  # the first rank tells it
                work()
    finally:
        status = ranks.agree(status)
    return status


def _compare(options: argparse.Namespace) -> Result:
    given = [rule for path in options.rules for rule in _load_rules(path)]
    rules = api.rules_of(given, {key: getattr(options, key) for key in KEYS})
    return compare(formats.locate(options.reference), formats.locate(options.candidate), rules)


def _report(options: argparse.Namespace, work: Callable[[], Result]) -> int:
    try:
        result = work()
    except UsageError as error:
        # An earlier run's reports must not be taken for this one's.
        _write_reports(options, Result.error("usage", str(error)))
        raise
    _write_reports(options, result)
    terminal.show(terminal.rows(result.abridged(terminal.FINDINGS_SHOWN)))
    return result.verdict.exit_status


def _parser() -> argparse.ArgumentParser:
    parser = subparser("diff", "reprokit diff serial/ parallel/ --rtol 1e-9 --html report.html")
    parser.add_argument("reference", help="a file, a folder, or a place such as state.h5::/T")
    parser.add_argument("candidate", help="likewise; it may be of another format")
    for name in ("json", "html", "junit"):
        parser.add_argument(
            f"--{name}", type=Path, metavar="FILE", help=f"write the result as {name}"
        )
    parser.add_argument(
        "--rules",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a YAML list of rules",
    )
    parser.add_argument(
        "--jobs", type=_count, metavar="N", help="use N cores; by default all that it may use"
    )
    parser.add_argument(
        "--mpi", action="store_true", help="share the work among the ranks of `mpiexec -n N`"
    )
    group = parser.add_argument_group("rules that apply everywhere (r: reference, c: candidate)")
    for name, key in KEYS.items():
        flag, text = "--" + name.replace("_", "-"), key.metadata["help"]
        if name in _REPEATABLE:
            group.add_argument(flag, action="append", metavar=_REPEATABLE[name], help=text)
        elif key.default is False:
            group.add_argument(flag, action="store_true", default=None, help=text)
        else:
            group.add_argument(flag, help=text)
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _refuse_to_overwrite(options: argparse.Namespace) -> None:
    sides = [formats.split_location(side)[0] for side in (options.reference, options.candidate)]
    inputs = {Path(path).resolve() for path in (*sides, *options.rules)}
    for output in filter(None, (options.json, options.html, options.junit)):
        if output.resolve() in inputs:
            raise UsageError(f"{output} is an input, and would be overwritten; name another file")


def _load_rules(path: Path) -> api.Rules:
    from reprokit.formats.yaml import load_settings

    if not isinstance(rules := load_settings(path), list):
        raise UsageError(f"{path} must hold a list of rules; start each with -")
    return rules


def _write_reports(options: argparse.Namespace, result: Result) -> None:
    if not (options.json or options.html or options.junit):
        return
    data = result.to_json() | {"reference": options.reference, "candidate": options.candidate}
    if options.json:
        report.write(options.json, report.as_json(data))
    if options.html:
        from reprokit.report import html

        report.write(options.html, html.render(data))
    if options.junit:
        from reprokit.report import junit

        report.write(options.junit, junit.render(data))
