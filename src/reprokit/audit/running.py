"""Makes one run, and its `after`. Whatever goes wrong is recorded, never raised."""

from __future__ import annotations

import json
import mmap
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from reprokit import report
from reprokit.audit import folders
from reprokit.audit.dependencies import Dependencies
from reprokit.audit.placeholders import fill
from reprokit.audit.plan import Run
from reprokit.core.result import Json
from reprokit.launch import environment, machine, process, proof, rank
from reprokit.launch.watch import Seen

FINISHED, CRASHED, VOID = "finished", "crashed", "void"
"""A crashed run's rounds are compared as far as they go; a void run's are not."""

_LOG_LINES, _LOG_BYTES = 30, 6000
# An option after {launcher} is the launcher's own, and nothing may come between the two.
_BEFORE_PROGRAM = re.compile(r"(?<!\$)\{launcher\}(?=(?:[ \t]|\\\n)++[^-\s])")


def variables(run: Run, launcher: str) -> dict[str, str]:
    recipe = run.recipe
    own = fill(recipe.env, {"launcher": launcher})
    return environment.for_layout(recipe.ranks, recipe.threads, recipe.device) | dict(own)


def dependencies(run: Run, launcher: str, own: Sequence[str], *, after: bool) -> Dependencies:
    recipe = run.recipe
    texts = [run.after] if after else [recipe.before, recipe.command, *recipe.env.values()]
    inputs = [source for source in recipe.inputs if source.link or not after]
    return Dependencies(fill(texts, {"launcher": launcher}), variables(run, launcher), inputs, own)


def void(problem: str) -> Json:
    return {"state": VOID, "problem": problem, "files": {}, "written": [], "warnings": []}


def make(run: Run, site_launcher: str, own: Sequence[str]) -> Json:
    recipe = run.recipe
    layout = {"ranks": str(recipe.ranks), "threads": str(recipe.threads)}
    launcher = recipe.launcher or fill(site_launcher or environment.DEFAULT_LAUNCHER, layout)
    env, rests_on = variables(run, launcher), dependencies(run, launcher, own, after=False)
    facts = {
        "launcher": launcher,
        "command": fill(recipe.command, {"launcher": launcher}),
        "environment": environment.recorded(env, recipe.env),
        "started": time.time(),
    }
    folders.claim(run)
    noted = rests_on.note()
    folders.renew(run)
    if recipe.device == "gpu" and (lack := machine.missing_gpu(env)):
        fix = "run it where there is one, or take gpu out of `device`"
        return facts | void(f"a GPU was asked for, but {lack}; {fix}")
    slips = []
    if recipe.before:
        ending = _helper(run, "before", recipe.before, launcher)
        slips = [f"`before` {slip}" for slip in ending.slips]
        if problem := folders.relieve_full_disk(run.work) or _said("`before`", ending):
            return facts | void(problem) | {"log": _tail(run.folder / "before.log")}

    given = folders.survey(run.work)
    env[process.RANK_SCRIPT] = str(rank.install(run.folder / "ranks"))
    command = _BEFORE_PROGRAM.sub(f'{{launcher}} sh "${process.RANK_SCRIPT}"', recipe.command)
    logs = (run.folder / "stdout", run.folder / "stderr")
    ending = process.execute(
        fill(command, {"launcher": launcher}), run.work, env, logs, run.timeout
    )
    problem = folders.relieve_full_disk(run.work) or _said("the command", ending)
    recorded = rank.records(run.folder / "ranks")
    checks = _checks(run, recorded, ending.seen, finished=not problem)
    refuted = [check.seen for check in checks if check.status == proof.CONTRADICTED]
    refusal = f"not run as asked: {refuted[0]}" if refuted else _link_problem(rests_on, noted)
    files = folders.survey(run.work)
    loaded = {path for one in (*recorded, *ending.seen) for path in one.code}
    return facts | {
        "state": VOID if refusal else CRASHED if problem else FINISHED,
        "problem": refusal or problem,
        "log": _tail(*logs),
        "seconds": round(ending.seconds, 3),
        "seen": _summary(recorded, ending.seen),
        "proof": {"status": proof.overall(checks), "checks": [asdict(check) for check in checks]},
        "warnings": slips + [f"the command {slip}" for slip in ending.slips],
        "depends": rests_on.settle(noted, loaded, time.time() - ending.seconds - 1e-3),
        "files": files,
        "written": folders.written(run.work, given, files),
    }


def convert(run: Run, made: Json, own: Sequence[str]) -> Json:
    """Run `after`, on the files as the command left them."""
    assert run.after
    if made["state"] == VOID:
        return made
    folders.claim(run)
    if not folders.untouched(run, made):
        with suppress(FileNotFoundError):
            spare: Json = json.loads((run.folder / folders.SPARE).read_bytes())
            if spare["typed"] == run.after and folders.untouched(run, spare):
                return spare
        return made | void("its files were changed before `after` ran; run the audit again")
    for name in sorted(folders.survey(run.work).keys() - made["files"].keys(), reverse=True):
        folders.remove(run.work / name)
    folders.remove(run.folder / "after.log")
    rests_on = dependencies(run, made["launcher"], own, after=True)
    noted, started = rests_on.note(), time.time()
    ending = _helper(run, "after", run.after, made["launcher"])
    problem = folders.relieve_full_disk(run.work) or _said("`after`", ending)
    files = folders.survey(run.work)
    record = made | {
        "after": fill(run.after, {"launcher": made["launcher"]}),
        "typed": run.after,
        "after_depends": rests_on.settle(noted, (), started),
        "warnings": made["warnings"] + [f"`after` {slip}" for slip in ending.slips],
        "files": files,
        "written": folders.written(run.work, made["files"], files, made["written"]),
    }
    if refusal := _link_problem(rests_on, noted):
        record |= {"state": VOID, "problem": refusal}
    elif problem and made["state"] == FINISHED:
        record |= {"state": CRASHED, "problem": problem, "log": _tail(run.folder / "after.log")}
    report.write(run.folder / folders.SPARE, report.as_json(record))
    return record


def _helper(run: Run, name: str, command: str, launcher: str) -> process.Ending:
    log = run.folder / f"{name}.log"
    filled = fill(command, {"launcher": launcher})
    return process.execute(filled, run.work, variables(run, launcher), (log, log), run.timeout)


def _said(subject: str, ending: process.Ending) -> str | None:
    return ending.problem and f"{subject} {ending.problem}"


def _link_problem(rests_on: Dependencies, noted: Json) -> str | None:
    if changed := rests_on.changed_links(noted):
        fix = "restore it, and drop `link` if the job writes there"
        return f"the linked input {changed[0]} changed while it ran; {fix}"
    return None


def _checks(
    run: Run, recorded: Sequence[Seen], watched: Sequence[Seen], *, finished: bool
) -> list[proof.Check]:
    recipe, checks = run.recipe, []
    logged = bool(run.confirm) and _log_matches(run)
    if logged:
        checks.append(proof.Check("confirm", str(run.confirm), proof.CONFIRMED, "in the log"))
    checks.append(proof.ranks(recipe.ranks, recorded, watched, finished=finished, logged=logged))
    if run.confirm and finished and not logged:
        seen = f"its standard output and error do not match confirm: {run.confirm!r}"
        checks.append(proof.Check("confirm", run.confirm, proof.CONTRADICTED, seen))
    if recipe.threads > 1:
        checks.append(proof.threads(recipe.threads, recorded or watched))
    if recipe.device == "gpu":
        in_sight = finished and bool(recorded or recipe.ranks == 1 or not recipe.launched)
        checks.append(proof.gpu([*recorded, *watched] if recorded else watched, in_sight=in_sight))
    return checks


def _log_matches(run: Run) -> bool:
    pattern = re.compile(str(run.confirm).encode(), re.MULTILINE)
    for path in (run.folder / "stdout", run.folder / "stderr"):
        if path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as log:
                if pattern.search(log):
                    return True
    return False


def _summary(recorded: Sequence[Seen], watched: Sequence[Seen]) -> Json:
    seen = recorded or watched or [Seen()]
    library = proof.library(seen)
    return {
        "hosts": sorted({one.host for one in seen}),
        "cpus": sorted({one.cpu for one in seen}),
        "processes": sum(one.processes for one in seen),
        "world_size": max((one.size or 0) for one in seen) or None,
        "mpi": library and f"{library[0]} ({library[1]})",
        "threads": max(one.threads for one in seen),
        "gpu": any(one.gpu for one in seen),
        "peak_memory": sum({one.rank: one.memory for one in seen}.values()),
    }


def _tail(*logs: Path) -> str:
    ends = []
    for path in logs:
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = file.read().decode(errors="replace").rstrip().splitlines()
            ends += lines[-_LOG_LINES // len(logs) :]
    return "\n".join(ends)
