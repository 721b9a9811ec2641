"""Plans the runs of a pipeline: the commands that start Snakemake in a copy of its folder."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version

from reprokit.audit.config import axes, loading
from reprokit.audit.config.axes import Point
from reprokit.audit.config.overrides import Overrides, SoftwareConfig
from reprokit.audit.config.settings import PipelineConfig
from reprokit.audit.model import Input, Pipeline, PipelineRun, Run
from reprokit.audit.placeholders import as_text, everywhere, fill
from reprokit.audit.plan.pairing import checked_rules
from reprokit.audit.plan.resolving import ConfigSite, Resolved, check_distinct, locate, resolve
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.launch import environment, guard
from reprokit.report.results import Role

OWN = ".reprokit"
"""The folder in a copy that holds reprokit's own files."""
JOBS = f"{OWN}/jobs.jsonl"
_PLUGIN = "snakemake_logger_plugin_reprokit"
_DRIVER = "snakemake"
_SNAKEFILES = ("Snakefile", "snakefile", "workflow/Snakefile", "workflow/snakefile")


def plan(name: str, config: PipelineConfig, site: ConfigSite) -> Pipeline:
    """Return the runs of a pipeline. Without `vary`, the candidate is a repeat of the reference."""
    source = os.path.abspath(locate(fill(config.folder, everywhere()), site.module_prefix))
    if "ranks" in config.run.vary:
        raise UsageError("a pipeline's rules set their own ranks; vary them through `config`")
    resolved = [_resolve(config, point, site) for point in axes.one_at_a_time(config.run.vary)]
    check_distinct(one for one, _ in resolved)
    folder, runs = site.results / name, list[PipelineRun]()
    for one, snakemake in resolved if len(resolved) > 1 else resolved * 2:
        settings, ending = axes.departures(one.point, config.run.vary), "1"
        if runs and not settings:
            settings, ending = {Role.REPEAT.value: 2}, "2"
        identity = f"r1t{one.run.recipe.threads}-{one.identity[:12]}-{ending}"
        run = replace(one.run, folder=folder / "runs" / identity, settings=settings, driver=_DRIVER)
        rules = checked_rules(fill(config.run.rules, one.names))
        runs.append(PipelineRun(run, fill(snakemake, one.names), rules))
    return Pipeline(
        name=name,
        folder=folder,
        source=source,
        snakefile=config.snakefile,
        directory=config.directory,
        baseline={value.axis: value.label for value in resolved[0][0].point},
        reference=runs[0],
        candidates=tuple(runs[1:]),
        expect=config.run.setup.expect,
    )


def check(pipeline: Pipeline) -> None:
    """Refuse a pipeline that has no Snakefile in its folder, or that cannot be guarded."""
    names = [pipeline.snakefile] if pipeline.snakefile else _SNAKEFILES
    paths = [os.path.normpath(os.path.join(pipeline.source, name)) for name in names]
    if not any(map(os.path.isfile, paths)):
        raise UsageError(f"{paths[0]} does not exist; name the pipeline's folder and Snakefile")
    if any(os.path.isabs(name) or os.path.normpath(name).startswith("..") for name in names):
        raise UsageError(f"{names[0]} must count from the folder {pipeline.source}, and lie in it")
    if problem := guard.problem():
        raise UsageError(problem)


def guarded(run: Run, pipeline: Pipeline, threads: int = 1) -> Run:
    """Return a run that may write in its own folder, and to no file of the user's.

    `threads` is for the libraries whose count Snakemake does not set for each job.
    """
    env = environment.asked(1, threads, run.recipe.device) | dict(run.recipe.env)
    env = guard.variables(env, run.folder, pipeline.source, pipeline.folder.parent)
    inputs = run.recipe.inputs
    if run.recipe.software and run.recipe.software.pip:  # that Snakemake lacks the plugin
        plugin = str(import_module(_PLUGIN).__file__)
        inputs += (Input(plugin, f"{OWN}/{_PLUGIN}/__init__.py", link=False),)
    return replace(run, recipe=replace(run.recipe, env=env, inputs=inputs))


def as_target(output: str, pipeline: Pipeline) -> str:
    """Return a path that counts from the copy as a word for Snakemake's command line."""
    return shlex.quote(os.path.relpath(output, pipeline.directory))


def _resolve(config: PipelineConfig, point: Point, site: ConfigSite) -> tuple[Resolved, str]:
    """Return the run at a point, and its command up to the targets."""
    audit, settings = config.run, dict(config.config)
    software = audit.setup.software
    for value in point:
        own: Json = config.configs.get((value.axis, as_text(value.label)), {})
        settings, software = loading.merged(settings, own), software.under(value.overrides.software)
    threads = next((x.names["threads"] for x in reversed(point) if "threads" in x.names), "1")
    snakemake = _snakemake(config, int(threads), has_pip=bool(software.pip))
    targets = shlex.join(config.targets)
    command = (
        f"{guard.START}; {snakemake} --forceall --dry-run -- {targets} >/dev/null && "
        f"{snakemake} --forceall --keep-going -- {targets}"
    )
    before = f"mkdir -p {OWN} && printf %s {shlex.quote(json.dumps(settings))} >{OWN}/config.json"
    audit = replace(audit, command=command, before=before)
    if software.pip and not any(re.match(r"snakemake(?![\w-])", x) for x in software.pip):
        pip = SoftwareConfig(pip=(*software.pip, f"snakemake=={version('snakemake')}"))
        last = axes.Value("", "", {}, Overrides(software=pip))
        return replace(resolve(audit, (*point, last), site), point=point), snakemake
    return resolve(audit, point, site), snakemake


def _snakemake(config: PipelineConfig, threads: int, *, has_pip: bool) -> str:
    """Return the command that starts Snakemake in a copy.

    With `pip` it is that environment's own, since scripts run in Snakemake's Python. It gets twice
    the cores that a job may have, so that the two ends of a pipe fit.
    """
    path = f'PYTHONPATH="$PWD/{OWN}${{PYTHONPATH:+:$PYTHONPATH}}"'
    python = f"{path} python" if has_pip else '"{python}" -P'
    words = [
        f"{python} -m {_DRIVER}",
        f"--snakefile {shlex.quote(config.snakefile)}" if config.snakefile else "",
        f"--directory {shlex.quote(config.directory)} --profile none --executor local",
        f"--cores {2 * threads} --max-threads {threads} --notemp --no-hooks --nolock",
        f'--configfile "$PWD/{OWN}/config.json" --logger reprokit',
        f'--logger-reprokit-copy "$(pwd -P)" --logger-reprokit-file "$PWD/{JOBS}"',
        config.options,
    ]
    return " ".join(filter(None, words))
