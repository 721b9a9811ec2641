"""Starts Snakemake on the bundled workflow. The commands that run audits share this."""

from __future__ import annotations

import itertools
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from reprokit import snakefile
from reprokit.audit.config import loading
from reprokit.audit.model import Audit, Plan
from reprokit.audit.plan.planning import check_files, make_plan, results_of
from reprokit.audit.workflow import job_spec, results_folder
from reprokit.cli.progress import RunProgress
from reprokit.core.errors import UsageError, suggest
from reprokit.core.result import Json
from reprokit.report import wording

# With these Snakemake only prints information, so there is no verdict to wait for.
_INFORMING = re.compile(
    r"--(dry-?run|\w*dag|\w+graph|lint|report|list.*|(detailed-)?summary|unlock|help)(=.*)?"
    r"|-[Ffkpqr]*[nlSDh][Ffkpqr]*"
)
_LINES_SHOWN = 20


def load(path: Path, *, withdraw: bool = True) -> tuple[Json, Plan]:
    """Read and check a config. If it is refused, `withdraw` what passed under it before.

    Snakemake would find the same faults, but later, and bury the message.
    """
    try:
        config = loading.validated(loading.read([path]))
        plan = make_plan(config)
        check_files(plan, must_exist=True)
        results_folder.check(plan)
        results_folder.check_log(plan.results / results_folder.LOG)
    except (UsageError, OSError):
        if withdraw:
            withdraw_under(path)
        raise
    return config, plan


def withdraw_under(path: Path) -> None:
    """Withdraw what passed under a config, as far as that can be read."""
    if path.is_file():
        legible = loading.legible_part(path)
        results_folder.withdraw_refused(results_of(legible), legible, [path])


def audit_named(plan: Plan, name: str) -> Audit:
    """Return the plan's audit of that name, or raise with a suggestion."""
    audits = {audit.name: audit for audit in plan.audits}
    if name not in audits:
        raise UsageError(f"the config has no audit {name!r}; {suggest(name, audits)}")
    return audits[name]


def given(options: Sequence[str], *names: str) -> bool:
    """Say whether any of these flags is among Snakemake's options."""
    return any(option.partition("=")[0] in names for option in options)


def only_informs(options: Sequence[str]) -> bool:
    """Say whether these options make Snakemake print information, and run no job."""
    return any(map(_INFORMING.fullmatch, options))


def make(config: Path, outputs: Sequence[Path], options: Sequence[str]) -> dict[Path, Json]:
    """Bring these records up to date, and read them. The caller is in charge of the results."""
    plan = load(config)[1]
    if only_informs(options) or run(config, [*map(str, outputs), *options], plan):
        explain_failure(plan, options)
        raise UsageError("Snakemake did not finish its jobs; see above")
    return {path: job_spec.current(path) for path in outputs}


def _log(plan: Plan | None, options: Sequence[str]) -> Path | None:
    """Return the file for Snakemake's messages, or None where the user is to see them."""
    if plan is None or only_informs(options) or given(options, "--verbose", "--quiet", "-q"):
        return None
    return plan.results / results_folder.LOG


def explain_failure(plan: Plan | None, options: Sequence[str]) -> None:
    """Print Snakemake's log from its first error on, if it wrote to one."""
    if log := _log(plan, options):
        lines = log.read_text(errors="replace").rstrip().splitlines()[1:]
        errors = (i for i, line in enumerate(lines) if re.search(r"(?i)error|exception", line))
        first = next(errors, 0)
        for line in lines[first : first + _LINES_SHOWN]:
            print(wording.clipped(line, 300), file=sys.stderr)
        print(f"reprokit: Snakemake failed; its whole log is in {log}", file=sys.stderr)


def run(
    config: Path,
    options: Sequence[str],
    plan: Plan | None = None,
    variables: Mapping[str, str] | None = None,
) -> bool:
    """Run Snakemake, and return whether it failed.

    Given the plan, this prints a line for each run and sends Snakemake's messages to a log.
    """
    command = [sys.executable, "-m", "snakemake", "--snakefile", snakefile()]
    options = [_profile(*pair) for pair in itertools.pairwise(["", *options])]
    remote = given(options, "--profile", "--executor", "-e")
    has_short_flag = any(option.startswith(("-c", "-j")) for option in options)
    if not (remote or has_short_flag or given(options, "--cores", "--jobs")):
        command += ["--cores", "all"]
    command += ["--show-failed-logs"]
    # The workflow keeps a lock of its own, which does not outlive a `kill -9`.
    command += ["--rerun-incomplete", "--nolock"]
    # After a script's `&`, SIGINT is ignored. Snakemake would inherit that, and could not be ended.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    progress = RunProgress(plan) if plan else None
    stream = sys.stdout if only_informs(options) else sys.stderr
    if log := _log(plan, options):
        log.write_text(results_folder.LOG_START)
    with log.open("a") if log else nullcontext() as file:
        child = psutil.Popen(
            [*command, *options],
            env={**os.environ, job_spec.CONFIG: str(config.absolute()), **(variables or {})},
            stdout=file or stream,
            stderr=file,
        )
        try:
            while True:
                ended = psutil.wait_procs([child], timeout=0.3)[0]
                if progress:
                    progress.print_ended()
                if ended:
                    return bool(child.returncode)
        except KeyboardInterrupt:
            # As Ctrl-C would: Snakemake waits for its jobs, and passes no signal on to them.
            for process in (child, *child.children(recursive=True)):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGINT)
            child.wait()
            raise


def _profile(before: str, option: str) -> str:
    """Return an option, with the bundled profile in place of one that Snakemake would not find.

    `before` is the option before it, which may be the flag `--profile`.
    """
    if before == "--profile":
        flag, equals, name = before, "", option
    else:
        flag, equals, name = option.partition("=")
    bundled = Path(snakefile()).parents[1] / "profiles" / name
    if flag != "--profile" or not name.isalpha() or not bundled.is_dir():
        return option
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    places = (Path(), Path(home, "snakemake"), Path("/etc/xdg/snakemake"))
    if any(next((place / name).glob("*.yaml"), None) for place in places):
        return option
    return f"{flag}={bundled}" if equals else str(bundled)
