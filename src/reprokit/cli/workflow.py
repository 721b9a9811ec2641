"""Starts Snakemake on the bundled workflow. The commands that run audits share this."""

from __future__ import annotations

import itertools
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from reprokit import snakefile
from reprokit.audit import config as configs
from reprokit.audit import orders
from reprokit.audit.plan import Audit, Plan
from reprokit.audit.planning import make_plan, results_folder
from reprokit.core.errors import UsageError, suggest
from reprokit.core.result import Json

# With these Snakemake only tells something, so there is no verdict to wait for.
_TELLING = re.compile(
    r"--(dry-?run|\w*dag|\w+graph|lint|report|list.*|(detailed-)?summary|unlock|help)(=.*)?"
    r"|-[Ffkpqr]*[nlSDh][Ffkpqr]*"
)
_CHATTER = (
    *("Assuming unrestricted", "Building DAG", "Complete log", "Elapsed time", "Execute "),
    *("Nothing to be done", "Select jobs", "Using shell", "Using workflow specific profile"),
)


def load(path: Path) -> tuple[Json, Plan]:
    """Snakemake would find the same faults, but later, and bury the message."""
    try:
        config = configs.validated(configs.read([path]))
        configs.check_files(plan := make_plan(config), must_exist=True)
    except UsageError:
        if path.is_file():
            configs.revoke(results_folder(configs.guess_results(path)))
        raise
    return config, plan


def audit_named(plan: Plan, name: str) -> Audit:
    audits = {audit.name: audit for audit in plan.audits}
    if name not in audits:
        raise UsageError(f"the config has no audit {name!r}; {suggest(name, audits)}")
    return audits[name]


def given(options: Sequence[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def only_tells(options: Sequence[str]) -> bool:
    return any(map(_TELLING.fullmatch, options))


def make(config: Path, products: Sequence[Path], options: Sequence[str]) -> dict[Path, Json]:
    """Bring these records up to date, and read them."""
    if only_tells(options) or run(config, [*map(str, products), *options]):
        raise UsageError("Snakemake did not finish its jobs; see above")
    return {path: orders.current(path) for path in products}


def run(
    config: Path,
    options: Sequence[str],
    variables: Mapping[str, str] | None = None,
    hushed: Callable[[], bool] = lambda: False,
) -> bool:
    """Whether it failed. Once `hushed`, what Snakemake says is dropped."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile()]
    options = [_profile(*pair) for pair in itertools.pairwise(["", *options])]
    remote = given(options, "--profile", "--executor", "-e")
    if not (
        remote or given(options, "--cores", "--jobs") or any(o[:2] in ("-c", "-j") for o in options)
    ):
        command += ["--cores", "all"]
    if terse := not (given(options, "--verbose", "--quiet", "-q") or only_tells(options)):
        # Local jobs tell their own progress. `--quiet all` would hide Snakemake's errors too.
        command += ["--quiet", "rules", "host", *["progress"] * (not remote), "--show-failed-logs"]
    # The workflow keeps a lock of its own, which does not outlive a `kill -9`.
    command += ["--rerun-incomplete", "--nolock"]
    # After a script's `&`, SIGINT is ignored. Snakemake would inherit that, and could not be ended.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with psutil.Popen(
        [*command, *options],
        env={**os.environ, orders.CONFIG: str(config.absolute()), **(variables or {})},
        stdout=sys.stdout if only_tells(options) else sys.stderr,
        stderr=subprocess.PIPE,
        errors="backslashreplace",
    ) as child:
        try:
            for line in child.stderr or ():
                if not (terse and (line.startswith(_CHATTER) or hushed())):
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
