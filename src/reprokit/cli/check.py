"""`reprokit check`, which writes a config for one command and audits it."""

from __future__ import annotations

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import yaml

from reprokit import api, own_files
from reprokit.audit.verdict import reports
from reprokit.audit.verdict.results import ONLY_STDOUT
from reprokit.audit.workflow import results_folder
from reprokit.cli import audit, count, reporting, subparser, surroundings
from reprokit.cli.surroundings import Command
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.report import terminal
from reprokit.report.results import AuditResult

NAME = "check"
_RESULTS = Path("results")
_LAUNCHERS = ("mpiexec", "mpirun", "srun", "aprun", "jsrun", "ibrun")
_MARK = "# Written anew by each `reprokit check`."
_STDIN = f"{NAME}.stdin"
_UNCHECKED = f"{NAME}.unvetted"
"""Marks runs that wrote outside their folders, or may have. Reusing them would hide that."""


def main(arguments: Sequence[str]) -> int:
    try:
        options, words = _parse(arguments)
    except SystemExit as refusal:
        if refusal.code:
            _withdraw(_results_named(arguments))
        raise
    with results_folder.in_charge(options.results):
        return _check(options, words)


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, Sequence[str]]:
    """Return the options, and the words of the command."""
    parser = _parser()
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, stray = parser.parse_known_args(arguments[:split])
    words = arguments[split + 1 :]
    if words and stray and stray[0].startswith("-"):
        parser.error(f"unknown option {stray[0]}")
    if stray or not words:
        parser.error("put the command after --, as in: reprokit check --ranks 1,2 -- ./solver")
    return options, words


def _results_named(arguments: Sequence[str]) -> Path:
    """Return the `--results` of a command line that is not understood otherwise."""
    lenient = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    lenient.add_argument("--results", type=Path, nargs="?", default=_RESULTS, const=_RESULTS)
    results: Path = lenient.parse_known_args(arguments)[0].results
    return results


def _withdraw(results: Path) -> None:
    """Delete whatever says that an earlier check passed."""
    results_folder.withdraw_refused(results, {"audits": {NAME: {}}}, [results / f"{NAME}.yaml"])


def _check(options: argparse.Namespace, words: Sequence[str]) -> int:
    """Write the config, run its audit, and return the exit status."""
    results = options.results
    try:
        _check_own_files(results)
        command = Command(words, results)
        stdin = surroundings.standard_input()
        path = _write(results, _audit(options, command, has_stdin=bool(stdin)))
        if stdin:
            own_files.write(results / _STDIN, stdin)
    except (UsageError, OSError):
        _withdraw(results)
        raise
    # Reuse is not the default here: a command can depend on much that is not tracked.
    may_reuse = options.reuse and not (results / _UNCHECKED).exists()
    passed_on = [] if may_reuse else ["--forceall"]
    (results / _UNCHECKED).touch()
    for key in ("cores", "profile"):
        if value := getattr(options, key):
            passed_on += [f"--{key}", str(value)]
    watched = [".", *command.outside]
    look_outside = partial(_look_outside, watched, surroundings.survey(watched, results), results)
    return audit.run(path, passed_on, look_outside)


def _look_outside(watched: list[str], before: dict[str, str], results: Path, status: int) -> None:
    """Warn of files that changed outside the runs' folders.

    If the audit passed on standard output alone, its pass is withdrawn and this raises.
    """
    after = surroundings.survey(watched, results)
    changed = [file for file in after if after[file] != before.get(file)]
    if not changed:
        (results / _UNCHECKED).unlink(missing_ok=True)
        return
    names = [os.path.relpath(path) for path in changed[:3]]
    shown = ", ".join(names if len(changed) <= 3 else [*names, "..."])
    problem = f"{shown} changed outside the runs' folders, and was not compared"
    result = None if status else reports.read(results / NAME / "result.json")
    if isinstance(result, AuditResult) and ONLY_STDOUT in result.warnings:
        problem += "; have the program write to its working directory"
        reports.withdraw(results / NAME, result, problem)
        raise UsageError(problem)
    terminal.show([("warning", problem)])


def _parser() -> argparse.ArgumentParser:
    parser = subparser(NAME, "reprokit check --auto --ranks 1,2,4 -- ./solver input.nml")
    parser.usage = "reprokit check [options] -- COMMAND"
    add = parser.add_argument
    add(
        "--auto",
        action="store_true",
        help="choose the rules for you: measure the rounding noise, ignore dates and timings, and "
        "pair rows or meshes that come in another order",
    )
    add(
        "--ranks",
        type=counts,
        metavar="1,2,4",
        help="run on these numbers of MPI ranks; this puts the launcher before COMMAND",
    )
    add(
        "--threads",
        type=counts,
        metavar="1,2",
        help="run with these numbers of threads, set through OMP_NUM_THREADS and similar variables",
    )
    for flag, metavar, text in (
        (
            "--checkpoints",
            "PATTERN",
            "files that it writes at each round (step), such as 'dump.{round}.txt'",
        ),
        (
            "--output",
            "PATTERN",
            "final results to compare, or stdout; without this and --checkpoints, all that it "
            "writes",
        ),
        (
            "--input",
            "FILE",
            "copy this into each run's folder, besides the files that the command names",
        ),
    ):
        add(flag, action="append", default=[], metavar=metavar, help=text)
    for flag, text in (
        ("--vary", "run with each value in place of {NAME} in the command"),
        (
            "--control",
            "put A in place of {NAME}, and B in one more run, which measures how far a harmless "
            "change moves the results",
        ),
    ):
        add(flag, type=_axis, action="append", default=[], metavar="NAME=A,B", help=text)
    add("--launcher", help="how to start the ranks; by default 'mpiexec -n {ranks}'")
    add("--reuse", action="store_true", help="keep the last check's runs, to try other rules")
    add(
        "--results",
        type=Path,
        default=_RESULTS,
        metavar="FOLDER",
        help="where the runs and reports go; by default results",
    )
    add("--cores", type=count, metavar="N", help="use at most N cores at once")
    add("--profile", metavar="NAME", help="a Snakemake profile, such as slurm")
    reporting.add_rules(parser)
    return parser


def counts(text: str) -> list[int]:
    """Parse a list such as 1,2,4, without repeats."""
    return list(dict.fromkeys(count(word.strip()) for word in text.split(",")))


def _axis(text: str) -> tuple[str, list[str]]:
    """Parse a name with its values, such as tolerance=1e-9,1e-13."""
    name, _, listed = text.partition("=")
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(r"[A-Za-z_][\w-]*", name) or len(values) < 2 or not all(values):
        raise argparse.ArgumentTypeError(f"{text!r} must be a name and its values, as in NAME=A,B")
    return name, values


def _audit(options: argparse.Namespace, command: Command, *, has_stdin: bool) -> Json:
    """Return the audit that the options ask for, as a config would hold it."""
    text = _launched(command) if options.ranks or "ranks" in dict(options.vary) else command.text
    if has_stdin:
        text = f"exec <{shlex.quote(str(options.results.absolute() / _STDIN))}; {text}"
    for path in options.input:
        command.add_input(path)
    inputs = [
        path if name == os.path.basename(path) else {"path": path, "as": name}
        for name, path in command.inputs.items()
        if command.inputs.keys().isdisjoint(map(str, Path(name).parents))
    ]
    search_path = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
    layouts = [(axis, vars(options)[axis]) for axis in ("ranks", "threads") if vars(options)[axis]]
    names = [name for name, _ in (*layouts, *options.vary, *options.control)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{twice[0]} is given twice; list all its values in one option")
    audit = {
        "command": text,
        "launcher": options.launcher,
        "env": {"PYTHONPATH": search_path} if command.runs_module else None,
        "inputs": inputs,
        "checkpoints": options.checkpoints,
        "outputs": options.output,
        "vary": dict([*layouts, *options.vary]),
        "controls": dict(options.control),
        "auto": options.auto,
        "rules": rules_of(options),
    }
    return {key: value for key, value in audit.items() if value}


def _launched(command: Command) -> str:
    """Return the command with `{launcher}` in front, unless it places the ranks itself."""
    first = os.path.basename(command.text.strip().partition(" ")[0])
    if first.startswith(_LAUNCHERS):
        fix = "to choose the launcher, use --launcher"
        raise UsageError(f"leave {first} out, since --ranks puts a launcher in front; {fix}")
    if "{launcher}" in command.text or "{ranks}" in command.text:
        return command.text
    if command.is_line and re.search(r"&&|;|\n", command.text):
        raise UsageError("the line has several commands; put {launcher} before the parallel one")
    return f"{{launcher}} {command.text}"


def rules_of(options: argparse.Namespace) -> list[object]:
    """Return the rules of the --rules files and of the flags, as a config would hold them."""
    given, flags = reporting.rules(options)
    api.rules_of([], flags, has_controls=True)  # refuses a bad flag before a config is written
    globs = flags.pop("ignore")
    general = {key: value for key, value in flags.items() if value is not None}
    rules: list[object] = [general, *given] if general else [*given]
    if globs:
        rules.append({"match": globs, "ignore": "asked to ignore"})
    return rules


def _check_own_files(results: Path) -> None:
    """Refuse to write the config, or the files beside it, over a user's own."""
    config, stdin = results / f"{NAME}.yaml", results / _STDIN
    foreign = [results / _UNCHECKED] if own_files.is_foreign(results / _UNCHECKED) else []
    if config.exists() and not config.read_bytes().startswith(_MARK.encode()):
        foreign.append(config)
    if stdin.exists() and not config.exists():  # we only ever keep it beside the config
        foreign.append(stdin)
    if foreign:
        raise own_files.refusal(foreign[0], "move it away, or choose other --results")


def _write(results: Path, audit: Json) -> Path:
    """Write the config into the results, and return its path."""
    path = results / f"{NAME}.yaml"
    own_files.write(path, config_text({"results": str(results), "audits": {NAME: audit}}, NAME))
    return path


def config_text(config: Json, command: str) -> str:
    """Return a config as the YAML that this command leaves for the user."""
    text = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=1000)
    return f"{_MARK.replace(NAME, command)} Copy it, and go on with `reprokit audit`.\n{text}"
