"""What the comparing commands share: the flags for rules and reports, and writing those."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprokit import api, formats, own_files, report
from reprokit.core.errors import UsageError
from reprokit.core.result import Result
from reprokit.core.rules import KEYS
from reprokit.report import terminal

if TYPE_CHECKING:  # a plain diff starts sooner without an audit's records
    from reprokit.report.results import SavedResult

_REPEATABLE = {
    "ignore": "GLOB",
    "only": "GLOB",
    "ignore_lines": "REGEX",
    "ignore_text": "REGEX",
    "extract": "REGEX",
    "key": "NAME",
    "stitch": "PATTERN",
}


def add_reports(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each kind of report."""
    for kind in report.KINDS:
        parser.add_argument(
            f"--{kind}", type=Path, metavar="FILE", help=f"write the result as {kind}"
        )


def add_rules(parser: argparse.ArgumentParser) -> None:
    """Add --rules, and a flag for each key of a rule."""
    group = parser.add_argument_group("rules (r: reference, c: candidate)")
    group.add_argument(
        "--rules",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a YAML list of rules; the flags below apply everywhere",
    )
    for name, key in KEYS.items():
        flag, text = "--" + name.replace("_", "-"), key.metadata["help"]
        if name in _REPEATABLE:
            group.add_argument(flag, action="append", metavar=_REPEATABLE[name], help=text)
        elif key.default is False:
            group.add_argument(flag, action="store_true", default=None, help=text)
        else:
            group.add_argument(flag, help=text)


def parse(
    parser: argparse.ArgumentParser, arguments: Sequence[str], inputs: int, ending: str = ""
) -> argparse.Namespace:
    """Parse a command line. One that is not understood withdraws the reports that it names.

    It does so only if the line also names all its `inputs`, which exist and have this `ending`.
    Otherwise, as in `--json a.json b.json`, what stands for a report may be an input.
    """
    try:
        return parser.parse_args(arguments)
    except SystemExit as refusal:
        lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        add_reports(lenient)
        add_rules(lenient)
        lenient.add_argument("--jobs")  # whose value is no input, even if a file has that name
        with suppress(argparse.ArgumentError, UsageError, OSError):
            options, rest = lenient.parse_known_args(arguments)
            named = [formats.split_location(word)[0] for word in rest]
            found = [path for path in named if os.path.exists(path) and str(path).endswith(ending)]
            named += [word.partition("=")[2] for word in rest if "=" in word]
            if refusal.code and len(found) >= inputs:
                refuse_to_overwrite(options, named)
                withdraw(options, Result.error("usage", "the command was not understood"))
        raise


def rules(options: argparse.Namespace) -> tuple[api.Rules, dict[str, Any]]:
    """Return the rules of the --rules files, and the values of the flags."""
    given = []
    for path in options.rules:
        from reprokit.formats.documents.yaml import load_settings

        listed = load_settings(path)
        if not isinstance(listed, list):
            raise UsageError(f"{path} must hold a list of rules; start each with -")
        given += listed
    return given, {key: getattr(options, key) for key in KEYS}


def refuse_to_overwrite(options: argparse.Namespace, inputs: Iterable[str | Path]) -> None:
    """Raise unless every report has a file of its own, which is no input and not the user's."""
    taken = {Path(path).resolve() for path in (*inputs, *getattr(options, "rules", ()))}
    outputs = set()
    for output in _paths(options).values():
        place = output.resolve()
        is_inside = output.is_file() and any(_reaches(side, place) for side in taken)
        if place in taken or is_inside:
            raise UsageError(f"{output} is an input, and would be overwritten; name another file")
        if place in outputs and not place.is_char_device():
            raise UsageError(f"{output} is named for two reports; give each its own file")
        outputs.add(place)
    try:
        for output in _paths(options).values():
            own_files.check_replaceable(output)
    except UsageError as error:
        withdraw(options, Result.error("usage", str(error)))
        raise


def _reaches(folder: Path, file: Path) -> bool:
    """Say whether a file lies in a folder, or in what a link there leads to."""
    pending, entered = [folder], set()
    while pending:
        here = pending.pop()
        if file.is_relative_to(here):
            return True
        if here.is_dir() and here not in entered:
            entered.add(here)
            with suppress(OSError), os.scandir(here) as entries:
                onward = (entry for entry in entries if entry.is_symlink() or entry.is_dir())
                pending += [Path(os.path.realpath(entry)) for entry in onward]
    return False


def conclude(options: argparse.Namespace, work: Callable[[], Result]) -> int:
    """Do the work, write the reports that were asked for, and give the exit status."""
    sides = options.reference, options.candidate
    withdraw(options, Result.error("not_compared", "the comparison has not finished"))
    try:
        result = work()
    except UsageError as error:
        write(options, replace(Result.error("usage", str(error)), sides=sides).diagnosed())
        raise
    if _paths(options):
        write(options, replace(result, sides=sides).diagnosed())
    show(options, terminal.rows(result.abridged(terminal.FINDINGS_SHOWN)))
    return result.verdict.exit_status


def show(options: argparse.Namespace, rows: Iterable[terminal.Row]) -> None:
    """Print rows. If a report has standard output they go to standard error, to keep it clean."""
    terminal.show(rows, sys.stderr if takes_standard_output(options) else sys.stdout)


def takes_standard_output(options: argparse.Namespace) -> bool:
    """Say whether a report is to go to standard output."""
    return any(own_files.standard_stream(path) == 1 for path in _paths(options).values())


def write(options: argparse.Namespace, result: SavedResult) -> None:
    """Write the reports that were asked for."""
    _write(_paths(options), result)


def withdraw(options: argparse.Namespace, error: Result) -> None:
    """Replace an earlier run's reports with an error.

    They must not be taken for this run's, even if it is killed.
    """
    own = {kind: path for kind, path in _paths(options).items() if _is_own_file(path)}
    earlier = {kind: path for kind, path in own.items() if not own_files.standard_stream(path)}
    if earlier:
        _write(earlier, error.diagnosed())


def _is_own_file(path: Path) -> bool:
    return path.is_file() and not own_files.is_foreign(path)


def _write(paths: dict[str, Path], result: SavedResult) -> None:
    """Write each report, even if another cannot be written, so that none is left from before."""
    with ExitStack() as pending:
        for kind, path in reversed(paths.items()):
            pending.callback(own_files.write, path, report.render(kind, result))


def _paths(options: argparse.Namespace) -> dict[str, Path]:
    """Return the file of each report that was asked for, by its kind."""
    return {kind: getattr(options, kind) for kind in report.KINDS if getattr(options, kind)}
