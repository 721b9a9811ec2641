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

from reprokit import report
from reprokit.audit import folders, witness
from reprokit.audit.dependencies import Dependencies
from reprokit.audit.named import VARIABLE, overwritten
from reprokit.audit.placeholders import fill
from reprokit.audit.plan import Run
from reprokit.core.result import Json
from reprokit.launch import environment, handshake, machine, process, proof, rank

FINISHED, CRASHED, VOID = "finished", "crashed", "void"
"""A crashed run's rounds are compared as far as they go; a void run's are not."""

_LOG_LINES, _LOG_BYTES = 30, 6000
_BEFORE_WORD = re.compile(r"""(?<!\$)\{launcher\}(?=(?:[ \t]|\\\n)++["']?(\S+))""")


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


def void(problem: str) -> Json:
    return {"state": VOID, "problem": problem, "files": {}, "written": [], "warnings": []}


def make(setup: Setup, start: Start | None = None) -> Json:
    run, recipe = setup.run, setup.run.recipe
    rests_on = setup.dependencies(after=False)
    folders.claim(run)
    noted = rests_on.note()
    folders.renew(run)
    command, resuming = recipe.command, {}
    if start:
        earlier = str(folders.stage(run, start.files))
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
    slips = []
    if recipe.before:
        ending = _helper(setup, "before", recipe.before)
        slips = [f"`before` {slip}" for slip in ending.slips]
        if problem := folders.relieve_full_disk(run.work) or _said("`before`", ending):
            return facts | void(problem) | {"log": tail(run.folder / "before.log")}

    given = folders.survey(run.work)
    script = rank.install(run.folder / "ranks")
    env |= {process.RANK_SCRIPT: str(script), handshake.REPORT: str(script.with_name("job"))}
    command = _BEFORE_WORD.sub(partial(_with_recorder, env), command)
    logs, started = (run.folder / "stdout", run.folder / "stderr"), time.time()
    ending = process.execute(setup.filled(command), run.work, env, logs, run.timeout)
    sightings = witness.Sightings.of(run, ending.seen)
    problem = folders.relieve_full_disk(run.work) or _said("the command", ending)
    problem = problem or sightings.failed_rank()
    checks = sightings.checks(start.round if start else None, finished=not problem)
    checks += sightings.software(noted["programs"])
    refuted = [check.seen for check in checks if check.status == proof.CONTRADICTED]
    refusal = f"not run as asked: {refuted[0]}" if refuted else _link_problem(rests_on, noted)
    files = folders.survey(run.work)
    return facts | {
        "state": VOID if refusal else CRASHED if problem else FINISHED,
        "problem": refusal or problem,
        "log": tail(*logs),
        "seconds": round(ending.seconds, 3),
        "seen": sightings.summary(),
        "proof": {"status": proof.overall(checks), "checks": [asdict(check) for check in checks]},
        "warnings": slips
        + [f"the command {slip}" for slip in ending.slips]
        + [
            f"{path} is written outside its folder, and not compared"
            for path in overwritten(command)
        ],
        "depends": rests_on.settle(noted, sightings.code(), started),
        "files": files,
        **folders.written(run.work, given, files),
    }


def convert(run: Run, made: Json, own: Sequence[str]) -> Json:
    """Run `after`, on the files as the command left them. The folder must be claimed."""
    if made["state"] == VOID or not run.after:
        return made
    if not folders.untouched(run, made):
        with suppress(FileNotFoundError):
            spare: Json = json.loads((run.folder / folders.SPARE).read_bytes())
            if spare["typed"] == run.after and folders.untouched(run, spare):
                return spare
        return made | void("its files were changed before `after` ran; run the audit again")
    for name in sorted(folders.survey(run.work).keys() - made["files"].keys(), reverse=True):
        folders.remove(run.work / name)
    folders.remove(run.folder / "after.log")
    setup = Setup.recorded(run, made, own)
    rests_on = setup.dependencies(after=True)
    noted, started = rests_on.note(), time.time()
    ending = _helper(setup, "after", run.after)
    problem = folders.relieve_full_disk(run.work) or _said("`after`", ending)
    files = folders.survey(run.work)
    record = made | {
        "after": setup.filled(run.after),
        "typed": run.after,
        "after_depends": rests_on.settle(noted, (), started),
        "warnings": made["warnings"] + [f"`after` {slip}" for slip in ending.slips],
        "files": files,
        **folders.written(run.work, made["files"], files, made["written"] + made["strays"]),
    }
    if refusal := _link_problem(rests_on, noted):
        record |= {"state": VOID, "problem": refusal}
    elif problem and made["state"] == FINISHED:
        record |= {"state": CRASHED, "problem": problem, "log": tail(run.folder / "after.log")}
    report.write(run.folder / folders.SPARE, report.as_json(record))
    return record


def _with_recorder(env: Mapping[str, str], found: re.Match[str]) -> str:
    """An option after {launcher} is the launcher's own, and nothing may come between the two."""
    word = VARIABLE.sub(lambda name: env.get(name[1], ""), found[1])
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
    report.write(script := run.folder / "again.sh", "\n".join(lines) + "\n")
    script.chmod(0o700)
    return shlex.quote(str(script))


def _helper(setup: Setup, name: str, command: str) -> process.Ending:
    run, log = setup.run, setup.run.folder / f"{name}.log"
    return process.execute(
        setup.filled(command), run.work, setup.variables, (log, log), run.timeout
    )


def _said(subject: str, ending: process.Ending) -> str | None:
    return ending.problem and f"{subject} {ending.problem}"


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
