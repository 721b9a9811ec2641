"""`reprokit report`, which renders a saved result again."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from jinja2 import UndefinedError

from reprokit import report
from reprokit.cli import reporting, subparser
from reprokit.core.errors import UsageError, explain
from reprokit.report import saved, terminal


def main(arguments: Sequence[str]) -> int:
    parser = subparser("report", "reprokit report results/melt/result.json --markdown summary.md")
    parser.add_argument(
        "result",
        type=Path,
        metavar="RESULT.json",
        help="a saved result; without a report option, RESULT.html is written beside it",
    )
    reporting.add_reports(parser)
    options = parser.parse_args(arguments)
    if not any(getattr(options, kind) for kind in report.KINDS):
        options.html = options.result.parent / f"{options.result.stem}.html"
    reporting.refuse_to_overwrite(options, [options.result])
    result = saved.load(options.result)
    try:
        rows = list(terminal.rows(result))
        reporting.write(options, result)
    except (LookupError, TypeError, ValueError, UndefinedError) as error:
        raise UsageError(
            f"{options.result} is damaged ({explain(error)}); write it again"
        ) from None
    if options.html:
        rows.append(("report", str(options.html)))
    reporting.show(options, rows)
    return result.exit_status
