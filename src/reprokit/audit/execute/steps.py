"""Runs `before`, the command or `after` under the trace, and says how it went."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from reprokit.audit.execute.setup import Setup
from reprokit.audit.model import Run
from reprokit.audit.outputs import run_folder
from reprokit.audit.tracking import command_files
from reprokit.launch import (
    environment,
    handshake,
    process,
    rank,
    rounding,
    script_failures,
    torchrun,
    trace,
)
from reprokit.launch.observations import Observations

_LOG_LINES, _LOG_BYTES = 30, 6000
_LAUNCHER_AND_NEXT_WORD = re.compile(r"""(?<!\$)\{launcher\}(?=(?:[ \t]|\\\n)++["']?(\S+))""")
_FOR_EACH_RANK = re.compile(rf"\w+_VISIBLE_DEVICES|{trace.VARIABLE}")


@dataclass(frozen=True)
class StepOutcome:
    """How `before`, the command or `after` went."""

    problem: str | None
    warnings: list[str]
    seconds: float
    observations: Observations


def run_command(setup: Setup, command: str, variables: dict[str, str]) -> StepOutcome:
    """Run the command itself, with a recorder before the program on each rank."""
    run, recipe = setup.run, setup.run.recipe
    folder, logs = run.folder / "ranks", (run.folder / "stdout", run.folder / "stderr")
    trace_mpi = recipe.ranks > 1 or recipe.device is not None
    # Slurm shows a rank its job's GPUs again. A launcher may also drop the choice not to trace.
    keys = filter(
        _FOR_EACH_RANK.fullmatch, [*environment.asked(1, 1, recipe.device), trace.VARIABLE]
    )
    again = {key: variables[key] for key in keys if key in variables}
    script = rank.install(folder, again, trace_mpi=trace_mpi, direction=run.rounding)
    variables = variables | {
        process.RANK_SCRIPT: str(script),
        handshake.REPORT: str(script.with_name("job")),
    }
    if not torchrun.is_in(setup.launcher):
        command = _LAUNCHER_AND_NEXT_WORD.sub(partial(_with_recorder, variables), command)
    traced = trace.variables(variables, folder / "command", mpi=trace_mpi)
    traced = rounding.variables(traced, run.rounding)
    run_folder.keep_room(run)
    timeout = min(filter(None, [run.timeout, run.command_limit]), default=None)
    ending = process.execute(setup.filled(command), run.work, traced, logs, timeout)
    launcher = setup.launcher if recipe.launched else None
    processes, recorded = trace.take(folder / "command"), rank.records(folder)
    observations = Observations.of(ending.seen, processes, recorded, launcher, recipe.ranks)
    return _step("the command", run, setup.filled(command), ending, observations)


def run_before_or_after(setup: Setup, name: str, command: str) -> StepOutcome:
    """Run `before` or `after`, with a log of that name."""
    run = setup.run
    log, trace_file = run.folder / f"{name}.log", run.folder / "ranks" / name
    traced = trace.variables(setup.variables, trace_file)
    run_folder.keep_room(run)
    ending = process.execute(setup.filled(command), run.work, traced, (log, log), run.timeout)
    observations = Observations.of(ending.seen, trace.take(trace_file))
    return _step(f"`{name}`", run, setup.filled(command), ending, observations)


def _step(
    subject: str, run: Run, command: str, ending: process.Ending, observations: Observations
) -> StepOutcome:
    nested = list(dict.fromkeys(script_failures.find(observations.processes, command)))
    failure = ending.problem or next((one.message for one in nested if not one.is_harmless), None)
    problem = run_folder.release_room(run) or (failure and f"{subject} {failure}")
    tolerated = [] if problem else ending.tolerated_failures + [one.message for one in nested]
    return StepOutcome(
        problem, [f"{subject} {one}" for one in tolerated], ending.seconds, observations
    )


def _with_recorder(variables: Mapping[str, str], found: re.Match[str]) -> str:
    """Put the recorder after `{launcher}`, unless an option of the launcher's own follows."""
    word = command_files.VARIABLE.sub(lambda name: variables.get(name[1], ""), found[1])
    return found[0] if word[:1] in ("-", "") else f'{found[0]} sh "${process.RANK_SCRIPT}"'


def tail(*logs: Path) -> str:
    """Return the last lines of these logs."""
    ends = []
    for path in logs:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = file.read().decode(errors="replace").rstrip().splitlines()
            ends += lines[-_LOG_LINES // len(logs) :]
    return "\n".join(ends)
