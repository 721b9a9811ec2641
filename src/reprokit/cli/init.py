"""`reprokit init`, which writes a short config to start from."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from reprokit.cli import subparser
from reprokit.core.errors import UsageError
from reprokit.report import terminal

_CONFIG = """\
# Run it with `reprokit audit THIS_FILE`. Paths count from the working directory.
audits:
  solver:
    # Run by bash, each time in a fresh folder. {launcher} is `mpiexec -n {ranks}`.
    command: '{launcher} "{root}/solver" input.nml'
    # inputs: [input.nml]               # copied into that folder
    # checkpoints: "state.{round}.h5"   # compared round by round, to find the first that fails
    # outputs: [final.h5, stdout]       # with neither key: all that it writes, and stdout
    vary:                               # the first value of each axis is the baseline
      ranks: [1, 2, 4]
      # threads: [1, 2]
    rules:                              # with none, values must be equal
      - {scaled: 1e-12, when: ranks}    # a share of each array's largest value; repeats stay exact
      # - {match: "particles.*", key: id}
      # - {match: stdout, ignore_lines: "seconds"}
"""


def main(arguments: Sequence[str]) -> int:
    parser = subparser("init", "reprokit init audit.yaml")
    parser.add_argument(
        "config",
        nargs="?",
        type=Path,
        default=Path("audit.yaml"),
        help="the file to write; by default audit.yaml",
    )
    path = parser.parse_args(arguments).config
    if path.exists():
        raise UsageError(f"{path} is there already; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x") as file:
        file.write(_CONFIG)
    next_step = f"put your command in, then run: reprokit audit {shlex.quote(str(path))}"
    terminal.show([("wrote", f"{path}; {next_step}")])
    return 0
