"""Makes one run, and its `after`. Whatever goes wrong is recorded, never raised."""

from __future__ import annotations

import json
import os
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path

from reprokit import own_files, report
from reprokit.audit.config.placeholders import fill
from reprokit.audit.execute import work_files
from reprokit.audit.execute.verify import Witness
from reprokit.audit.model import Run
from reprokit.audit.outputs import run_folder
from reprokit.audit.tracking import command_files, reads
from reprokit.audit.tracking.dependencies import Dependencies
from reprokit.core.result import Json
from reprokit.launch import environment, failures, handshake, machine, process, proof, rank, trace
from reprokit.launch.sightings import Sightings

FINISHED, CRASHED, VOID = "finished", "crashed", "void"
"""A crashed run's rounds are compared as far as they go; a void run's are not."""

_LOG_LINES, _LOG_BYTES = 30, 6000
_BEFORE_WORD = re.compile(r"""(?<!\$)\{launcher\}(?=(?:[ \t]|\\\n)++["']?(\S+))""")
_FOR_EACH_RANK = re.compile(rf"\w+_VISIBLE_DEVICES|{trace.VARIABLE}")


@dataclass(frozen=True)
class Setup:
    """A run, with what only its job knows."""

    run: Run
    launcher: str
    activation: str
    """Shell code that puts its software first."""
    own: Sequence[str]

    @classmethod
    def of(cls, run: Run, site_launcher: str, activation: str, own: Sequence[str]) -> Setup:
        layout = {"ranks": str(run.recipe.ranks), "threads": str(run.recipe.threads)}
        default = fill(site_launcher or environment.DEFAULT_LAUNCHER, layout)
        return cls(
            run, default if run.recipe.launcher is None else run.recipe.launcher, activation, own
        )

    @classmethod
    def recorded(cls, run: Run, record: Json, own: Sequence[str]) -> Setup:
        return cls(run, record["launcher"], record["activation"], own)

    def filled(self, text: str) -> str:
        filled: str = fill(text, {"launcher": self.launcher})
        return filled

    @cached_property
    def variables(self) -> dict[str, str]:
        recipe = self.run.recipe
        base = environment.for_layout(recipe.ranks, recipe.threads, recipe.device, self.activation)
        return base | {key: self.filled(value) for key, value in recipe.env.items()}

    def dependencies(self, *, after: bool) -> Dependencies:
        run, recipe = self.run, self.run.recipe
        texts = [run.after] if after else [recipe.before, recipe.command, *recipe.env.values()]
        inputs = [source for source in recipe.inputs if source.link or not after]
        return Dependencies([self.filled(t) for t in texts if t], self.variables, inputs, self.own)


@dataclass(frozen=True)
class Start:
    """Where a resumed run starts and ends. The rounds are as the earlier run spelt them."""

    round: str
    until: str
    files: Mapping[str, Path] = field(repr=False)
    """What `{from}` is to hold."""


@dataclass(frozen=True)
class Step:
    """How `before`, the command or `after` went."""

    problem: str | None
    warnings: list[str]
    seconds: float
    sightings: Sightings


def void(problem: str) -> Json:
    return {"state": VOID, "problem": problem, "files": {}, "written": [], "warnings": []}


def make(setup: Setup, start: Start | None = None) -> Json:
    run, recipe = setup.run, setup.run.recipe
    rests_on = setup.dependencies(after=False)
    run_folder.claim(run)
    noted, started = rests_on.note(), time.time()
    run_folder.renew(run)
    command, resuming = recipe.command, {}
    if start:
        earlier = str(run_folder.stage(run, start.files))
        command = fill(command, {"from": earlier, "round": start.round, "until": start.until})
        resuming = {
            handshake.FROM: earlier,
            handshake.ROUND: start.round,
            handshake.UNTIL: start.until,
        }
    env = setup.variables | resuming
    facts = {
        "launcher": setup.launcher,
        "activation": setup.activation,
        "command": setup.filled(command),
        "environment": environment.recorded(env, recipe.env),
        "started": time.time(),
        "again": _write_script(setup, setup.filled(command), resuming),
    }
    if recipe.device == "gpu" and (lack := machine.missing_gpu(env)):
        fix = "run it where there is one, or take gpu out of `device`"
        return facts | void(f"a GPU was asked for, but {lack}; {fix}")
    steps = []
    if recipe.before:
        steps.append(_helper(setup, "before", recipe.before))
        if steps[0].problem:
            return facts | void(steps[0].problem) | {"log": tail(run.folder / "before.log")}

    given = run_folder.survey(run.work)
    logs = (run.folder / "stdout", run.folder / "stderr")
    steps.append(main := _command(setup, command, env, logs))
    witness = Witness.of(run, main.sightings)
    problem = main.problem or witness.failed_rank()
    checks = witness.checks(start.round if start else None, finished=not problem)
    checks += witness.software(noted["programs"])
    if not (problem or run.confirm):
        checks += work_files.unread_input(run, main.sightings.processes, given)
    refuted = [check.seen for check in checks if check.status == proof.CONTRADICTED]
    refusal = f"not run as asked: {refuted[0]}" if refuted else _link_problem(rests_on, noted)
    survey = run_folder.survey(run.work)
    return facts | {
        "state": VOID if refusal else CRASHED if problem else FINISHED,
        "problem": refusal or problem,
        "log": tail(*logs),
        "seconds": round(main.seconds, 3),
        "seen": witness.summary(),
        "census": witness.census(),
        "proof": {"status": proof.overall(checks), "checks": [asdict(check) for check in checks]},
        "warnings": [
            *(warning for step in steps for warning in step.warnings),
            *(
                f"{path} is written outside its folder, and not compared"
                for path in command_files.overwritten(command)
            ),
            *work_files.left_behind(run, main.sightings.processes),
        ],
        "depends": _settled(setup, rests_on, noted, steps, started),
        "files": survey,
        **run_folder.written(run.work, given, survey),
        **work_files.writing(run, main.sightings.processes),
    }


def convert(run: Run, made: Json, own: Sequence[str]) -> Json:
    """Run `after`, on the files as the command left them. The folder must be claimed."""
    if made["state"] == VOID or not run.after:
        return made
    if not run_folder.untouched(run, made):
        with suppress(FileNotFoundError):
            spare: Json = json.loads((run.folder / run_folder.SPARE).read_bytes())
            if spare["typed"] == run.after and run_folder.untouched(run, spare):
                return spare
        return made | void("its files were changed before `after` ran; run the audit again")
    for name in sorted(run_folder.survey(run.work).keys() - made["files"].keys(), reverse=True):
        run_folder.remove(run.work / name)
    run_folder.remove(run.folder / "after.log")
    setup = Setup.recorded(run, made, own)
    rests_on = setup.dependencies(after=True)
    noted, started = rests_on.note(), time.time()
    step = _helper(setup, "after", run.after)
    problem = step.problem
    survey = run_folder.survey(run.work)
    record = made | {
        "after": setup.filled(run.after),
        "typed": run.after,
        "after_depends": _settled(setup, rests_on, noted, [step], started),
        "warnings": made["warnings"] + step.warnings,
        "files": survey,
        **run_folder.written(run.work, made["files"], survey, made["written"] + made["strays"]),
    }
    if refusal := _link_problem(rests_on, noted):
        record |= {"state": VOID, "problem": refusal}
    elif problem and made["state"] == FINISHED:
        record |= {"state": CRASHED, "problem": problem, "log": tail(run.folder / "after.log")}
    own_files.write(run.folder / run_folder.SPARE, report.as_json(record))
    return record


def _with_recorder(env: Mapping[str, str], found: re.Match[str]) -> str:
    """An option after {launcher} is the launcher's own, and nothing may come between the two."""
    word = command_files.VARIABLE.sub(lambda name: env.get(name[1], ""), found[1])
    return found[0] if word[:1] in ("-", "") else f'{found[0]} sh "${process.RANK_SCRIPT}"'


def _write_script(setup: Setup, command: str, resuming: Mapping[str, str]) -> str:
    """For the user, who wants to try a debugger or a mended program on just this run."""
    run, recipe = setup.run, setup.run.recipe
    asked = environment.asked(recipe.ranks, recipe.threads, recipe.device)
    own = {key: setup.variables[key] for key in recipe.env}
    target = f"{shlex.quote(str(run.folder.absolute()))}/again.XXXX"
    lines = ["#!/usr/bin/env bash", "# Makes this run again, in a new folder.", "set -o pipefail"]
    lines += [f'cd "$(mktemp -d {target})" && pwd >&2 || exit', setup.activation]
    for source in recipe.inputs:
        paths = shlex.join([os.path.abspath(source.path), source.name])
        folder = shlex.quote(os.path.dirname(source.name) or ".")
        lines.append(f"mkdir -p {folder}; {'ln -s' if source.link else 'cp -RL'} {paths}")
    inside = {handshake.RUN: '"$(pwd -P)"'} if resuming else {}
    quoted = {key: shlex.quote(value) for key, value in (asked | own | dict(resuming)).items()}
    lines += [f"export {key}={value}" for key, value in (quoted | inside).items()]
    steps = [
        recipe.before and setup.filled(recipe.before),
        command,
        run.after and setup.filled(run.after),
    ]
    lines += [f"(\n{step}\n) || exit" for step in steps if step]
    own_files.write(script := run.folder / "again.sh", "\n".join(lines) + "\n")
    script.chmod(0o700)
    return shlex.quote(str(script))


def _command(setup: Setup, command: str, env: dict[str, str], logs: tuple[Path, Path]) -> Step:
    """Run the command itself, with a recorder before the program on each rank."""
    run, recipe = setup.run, setup.run.recipe
    folder = run.folder / "ranks"
    trace_mpi = recipe.ranks > 1 or recipe.threads > 1 or recipe.device is not None
    # Slurm shows a rank its job's GPUs again. A launcher may also drop the choice not to trace.
    kept = [*environment.asked(1, 1, recipe.device), trace.VARIABLE]
    again = {key: env[key] for key in kept if key in env and _FOR_EACH_RANK.fullmatch(key)}
    script = rank.install(folder, again, trace_mpi=trace_mpi)
    env = env | {process.RANK_SCRIPT: str(script), handshake.REPORT: str(script.with_name("job"))}
    command = _BEFORE_WORD.sub(partial(_with_recorder, env), command)
    traced = trace.variables(env, folder / "command", mpi=trace_mpi)
    run_folder.keep_room(run)
    ending = process.execute(setup.filled(command), run.work, traced, logs, run.timeout)
    launcher = setup.launcher if recipe.launched else None
    processes, recorded = trace.take(folder / "command"), rank.records(folder)
    sightings = Sightings.of(ending.seen, processes, recorded, launcher, recipe.ranks)
    return _step("the command", run, ending, sightings)


def _helper(setup: Setup, name: str, command: str) -> Step:
    """Run `before` or `after`."""
    run, log = setup.run, setup.run.folder / f"{name}.log"
    traced = trace.variables(setup.variables, run.folder / "ranks" / name)
    run_folder.keep_room(run)
    ending = process.execute(setup.filled(command), run.work, traced, (log, log), run.timeout)
    sightings = Sightings.of(ending.seen, trace.take(run.folder / "ranks" / name))
    return _step(f"`{name}`", run, ending, sightings)


def _step(subject: str, run: Run, ending: process.Ending, sightings: Sightings) -> Step:
    nested = list(dict.fromkeys(failures.in_scripts(sightings.processes)))
    failed = ending.problem or next((one.message for one in nested if not one.is_harmless), None)
    problem = run_folder.release_room(run) or (failed and f"{subject} {failed}")
    slips = [] if problem else ending.slips + [one.message for one in nested]
    return Step(problem, [f"{subject} {slip}" for slip in slips], ending.seconds, sightings)


def _settled(
    setup: Setup, rests_on: Dependencies, noted: Json, steps: Sequence[Step], started: float
) -> Json:
    run, software = setup.run, setup.run.recipe.software
    own = [str(run.folder), *([str(software.folder)] if software else [])]
    processes = [process for step in steps for process in step.sightings.processes]
    unseen = next(filter(None, (step.sightings.unseen() for step in steps)), None)
    if unseen:  # the libraries, at least, are known from the outside
        code = {path for step in steps for path in step.sightings.code()}
        loaded = command_files.libraries(noted["programs"], code, setup.variables)
        uses = [trace.FileUse(started, "read", path) for path in loaded]
        processes.append(trace.Process("", started, files=uses))
    return rests_on.settle(noted, reads.gather(processes, own, setup.variables), unseen, started)


def _link_problem(rests_on: Dependencies, noted: Json) -> str | None:
    if changed := rests_on.changed_links(noted):
        fix = "restore it, and drop `link` if the job writes there"
        return f"the linked input {changed[0]} changed while it ran; {fix}"
    return None


def tail(*logs: Path) -> str:
    ends = []
    for path in logs:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = file.read().decode(errors="replace").rstrip().splitlines()
            ends += lines[-_LOG_LINES // len(logs) :]
    return "\n".join(ends)
