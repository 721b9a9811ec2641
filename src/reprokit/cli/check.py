"""`reprokit check`"""

from __future__ import annotations

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from reprokit import api, report
from reprokit.audit import config as configs
from reprokit.cli import audit, count, reporting, subparser
from reprokit.core.errors import UsageError
from reprokit.core.result import Json

NAME = "check"
_LAUNCHERS = ("mpiexec", "mpirun", "srun", "aprun", "jsrun", "ibrun")
_HEAD = "# Written anew by each `reprokit check`. Copy it, and go on with `reprokit audit`.\n"


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, stray = parser.parse_known_args(arguments[:split])
    if odd := [word for word in stray if word.startswith("-")][: split < len(arguments)]:
        parser.error(f"unknown option {odd[0]}")
    if stray or not arguments[split + 1 :]:
        parser.error("put the command after --, as in: reprokit check --ranks 1,2 -- ./solver")
    try:
        config = {
            "results": str(options.results),
            "audits": {NAME: _audit(options, arguments[split + 1 :])},
        }
    except UsageError:
        configs.revoke(options.results)
        raise
    path = options.results / f"{NAME}.yaml"
    if path.exists() and not path.read_bytes().startswith(_HEAD[:38].encode()):
        raise UsageError(f"{path} is not reprokit's own; move it, or choose other --results")
    report.write(
        path, _HEAD + yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=1000)
    )
    passed_on = [
        word
        for key in ("cores", "profile")
        if (x := getattr(options, key))
        for word in (f"--{key}", str(x))
    ]
    return audit.run(path, passed_on)


def _parser() -> argparse.ArgumentParser:
    parser = subparser(NAME, "reprokit check --ranks 1,2,4 --rtol 1e-9 -- ./solver input.nml")
    parser.usage = "reprokit check [options] -- COMMAND"
    parser.add_argument("--ranks", type=_counts, metavar="1,2,4", help="put a launcher in front")
    parser.add_argument(
        "--threads", type=_counts, metavar="1,2", help="set OMP_NUM_THREADS and its like"
    )
    for flag, metavar, text in (
        ("--checkpoints", "PATTERN", "files of each round, such as 'dump.{round}.txt'"),
        ("--output", "PATTERN", "final results, or stdout; with neither, all that it writes"),
        ("--input", "FILE", "bring this along too, besides the files that the command names"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    parser.add_argument("--launcher", help="by default 'mpiexec -n {ranks}'")
    parser.add_argument(
        "--results", type=Path, default=Path("results"), metavar="FOLDER", help="by default results"
    )
    parser.add_argument("--cores", type=count, metavar="N", help="how much may run at once")
    parser.add_argument("--profile", metavar="NAME", help="Snakemake's, such as slurm")
    reporting.add_rules(parser)
    return parser


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(count(word.strip()) for word in text.split(",")))


def _audit(options: argparse.Namespace, words: Sequence[str]) -> Json:
    command, inputs = _brought_along(words, options.results)
    first = os.path.basename(words[0].strip().split(" ")[0])
    if options.ranks and first.startswith(_LAUNCHERS):
        raise UsageError(
            f"leave {first} out, since --ranks puts a launcher in front; --launcher names another"
        )
    if options.ranks and "{launcher}" not in command and "{ranks}" not in command:
        command = f"{{launcher}} {command}"
    for path in options.input:
        inputs.setdefault(
            os.path.normpath(path) if _is_below(path) else os.path.basename(os.path.abspath(path)),
            path,
        )
    given, flags = reporting.rules(options)
    api.rules_of([], flags)
    ignoring = (
        [{"match": globs, "ignore": "asked to ignore"}] if (globs := flags.pop("ignore")) else []
    )
    general = {key: value for key, value in flags.items() if value is not None}
    outermost = [name for name in inputs if inputs.keys().isdisjoint(map(str, Path(name).parents))]
    audit = {
        "command": command,
        "launcher": options.launcher,
        "inputs": [
            inputs[name]
            if name == os.path.basename(inputs[name])
            else {"path": inputs[name], "as": name}
            for name in outermost
        ],
        "checkpoints": options.checkpoints,
        "outputs": options.output,
        "vary": {
            axis: values for axis in ("ranks", "threads") if (values := getattr(options, axis))
        },
        "rules": [general] * bool(general) + [*given, *ignoring],
    }
    return {key: value for key, value in audit.items() if value}


def _brought_along(words: Sequence[str], results: Path) -> tuple[str, dict[str, str]]:
    """The command, and the files that it names, by the places that they get in a run's folder."""
    line = len(words) == 1 and not os.path.exists(words[0])  # one for the shell, in quotes
    parts, inputs = [], {}
    for position, word in enumerate(
        re.findall(r"""[^\s<>|;&()'"]+""", words[0]) if line else words
    ):
        key, equals, path = ("", "", word) if os.path.exists(word) else word.rpartition("=")
        named = os.path.exists(path) and (position or "/" in word) and not os.path.isabs(path)
        if named and not results.resolve().is_relative_to(Path(path).resolve()):
            if not line and _stays(path):
                word = key + equals + os.path.abspath(path)
            elif _is_below(path):
                inputs[os.path.normpath(path)] = os.path.normpath(path)
        parts.append(word if word == "{launcher}" else shlex.quote(word))
    return words[0] if line else " ".join(parts), inputs


def _stays(path: str) -> bool:
    """Programs and scripts run where they are, with their libraries and modules beside them."""
    if not (os.path.isfile(path) and _is_below(path)):
        return not _is_below(path)
    with open(path, "rb") as file:
        return path.endswith(".py") or file.read(4).startswith(
            (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")
        )


def _is_below(path: str) -> bool:
    return not os.path.isabs(path) and os.path.normpath(path).split("/")[0] not in (".", "..")
