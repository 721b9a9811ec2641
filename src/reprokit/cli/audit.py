"""`reprokit audit`: the only command that starts Snakemake."""

from __future__ import annotations

import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from reprokit import snakefile
from reprokit.audit import config as configs
from reprokit.audit import orders
from reprokit.audit.planning import make_plan, results_folder
from reprokit.audit.results import exit_status
from reprokit.cli import subparser
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.report import terminal

# With these Snakemake only tells something, so there is no verdict to wait for.
_TELLING = (
    *("-n", "--dry-run", "--dryrun", "--dag", "--rulegraph", "--filegraph", "--lint", "--report"),
    *("-l", "--list", "--list-rules", "-S", "--summary", "-D", "--detailed-summary"),
)
_CHATTER = (
    *("Assuming unrestricted", "Building DAG", "Complete log", "Elapsed time", "Execute "),
    *("Select jobs", "Using shell", "Using workflow specific profile"),
)


def main(arguments: Sequence[str]) -> int:
    parser = subparser("audit", "reprokit audit audit.yaml --cores 4")
    parser.usage = "reprokit audit CONFIG [Snakemake's options]"
    parser.add_argument("config", type=Path, help="a YAML file with `audits` or `diffs`")
    parser.epilog = (
        f"{parser.epilog}\n\nuseful options of Snakemake's:\n"
        "  --cores N        how much may run at once (all cores by default)\n"
        "  --profile slurm  submit the runs to Slurm\n"
        "  --forceall       reuse nothing\n"
        "  --dry-run        say what would run"
    )
    config, options = parser.parse_args(arguments[:1]).config, list(arguments[1:])
    if not _given(options, "--config", "-C", "--configfile", "--configfiles", "--directory", "-d"):
        _check(config)
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder, "outcome")
        outcome.touch()
        telling = _given(options, *_TELLING)
        failed = _snakemake(config, options, outcome, telling=telling)
        gates = _gates(outcome)
    for gate in gates:
        terminal.show(gate["rows"])
    if not gates and not telling and not failed:
        raise UsageError("no gate was reached, so there is no verdict; name no target, or `passed`")
    return exit_status({2 * failed, *(gate["status"] for gate in gates)})


def _check(path: Path) -> None:
    """Snakemake would find the same, but later, and bury the message."""
    config: Json = {}
    try:
        config = configs.read([path])
        configs.check_files(make_plan(configs.validated(config)), must_exist=True)
    except UsageError:
        configs.revoke(results_folder(config))
        raise


def _given(options: Sequence[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def _gates(outcome: Path) -> list[Json]:
    return [json.loads(line) for line in outcome.read_text().split("\n")[:-1]]


def _snakemake(config: Path, options: list[str], outcome: Path, *, telling: bool) -> bool:
    """Whether it failed."""
    variables = {orders.CONFIG: str(config.absolute())}
    variables |= {} if telling else {orders.OUTCOME: str(outcome)}
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile()]
    # The workflow keeps a lock of its own, which does not outlive a `kill -9`.
    command += ["--rerun-incomplete", "--nolock"]
    options = [_profile(*pair) for pair in itertools.pairwise(["", *options])]
    sized = _given(options, "--cores", "--jobs", "--profile", "--executor", "-e")
    if not (sized or any(option[:2] in ("-c", "-j") for option in options)):
        command += ["--cores", "all"]
    if terse := not _given(options, "--verbose", "--quiet", "-q", *_TELLING):
        # Local jobs tell their own progress. `--quiet all` would hide Snakemake's errors too.
        remote = _given(options, "--profile", "--executor", "-e")
        command += ["--quiet", "rules", "host", *["progress"] * (not remote), "--show-failed-logs"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with psutil.Popen(
        [*command, *options],
        env=os.environ | variables,
        stdout=sys.stdout if telling else sys.stderr,
        stderr=subprocess.PIPE,
        errors="backslashreplace",
    ) as child:
        try:
            for line in child.stderr or ():
                # To Snakemake a gate that fails is an error; the summary will say it better.
                judged = any(gate["status"] for gate in _gates(outcome))
                if not (terse and (judged or line.startswith(_CHATTER))):
                    sys.stderr.write(line)
            return bool(child.wait())
        except KeyboardInterrupt:
            # As Ctrl-C would: Snakemake waits for its jobs, and passes no signal on to them.
            for process in (child, *child.children(recursive=True)):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGINT)
            child.communicate()
            raise


def _profile(before: str, option: str) -> str:
    """The bundled profile stands in for one of that name that Snakemake would not find."""
    flag, equals, name = option.partition("=") if before != "--profile" else (before, "", option)
    bundled = Path(snakefile()).parents[1] / "profiles" / name
    if flag != "--profile" or not name.isalpha() or not bundled.is_dir():
        return option
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    places = (Path(), Path(home, "snakemake"), Path("/etc/xdg/snakemake"))
    if any(next((place / name).glob("*.yaml"), None) for place in places):
        return option
    return f"{flag}={bundled}" if equals else str(bundled)
