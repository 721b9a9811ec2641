"""Snakemake's private names still do what reprokit takes them to do."""

import json
from importlib.metadata import version

from projects import Project

from reprokit.audit.workflow import snakemake_internals

BROKEN = f"Snakemake {version('snakemake')} has changed what snakemake_internals.py relies on"

MODULE = """
import json
from reprokit.audit.workflow.snakemake_internals import Workflow, without_prefix

ours = Workflow(workflow)

def describe(wildcards):
    job = {"input": [], "attempt": 1, "threads": 3, "rulename": "ask", "async_run": None}
    facts = {
        "imported": ours.is_imported,
        "main": ours.is_main_process,
        "dry": ours.is_dry_run,
        "prefix": ours.module_prefix,
        "results": ours.results_variable,
        "config": [[path.name for path in ours.config_files], dict(ours.config_overrides)],
        "launcher": ours.site_launcher,
        "defaults": [ours.has_default("nothing"), ours.default("seats", wildcards, **job)],
        "forced": ours.forces_all(),
        "cluster": [ours.submits_jobs(), ours.group_for("kept")],
        "rules": [ours.has_rule_for("kept"), ours.has_rule_for("nothing")],
        "temporary": [ours.made_as_temporary(name) is not None for name in ("passing", "kept")],
    }
    json.dump(facts, open("facts.json", "w"))
    return without_prefix("kept")

rule ask:
    input: describe
    output: touch("asked")
"""
SNAKEFILE = """
rule passing:
    output: temp(touch("passing"))

rule kept:
    input: "passing"
    output: touch("kept")

module ours:
    snakefile: "module.smk"
    prefix: "sub"
    pathvars: results="out"

use rule * from ours
"""


def test_what_a_workflow_tells_of_itself(tmp_path):
    project = Project(tmp_path, "a: 1", Snakefile=SNAKEFILE, module__smk=MODULE)
    assert project.run("snakemake", "-c1", "kept") == 0, BROKEN
    options = "-n --forceall --configfile audit.yaml --config size=2 --default-resources"
    resources = "launcher='srun -n {ranks}'", "seats=threads * 2"
    assert project.run("snakemake", "-c1", "sub/asked", *options.split(), *resources) == 0, BROKEN
    assert json.loads((project / "facts.json").read_text()) == {
        "imported": True,
        "main": True,
        "dry": True,
        "prefix": "sub/",
        "results": "out",
        "config": [["audit.yaml"], {"size": 2}],
        "launcher": "'srun -n {ranks}'",
        "defaults": [False, 6],
        "forced": True,
        "cluster": [False, None],
        "rules": [True, False],
        "temporary": [True, False],
    }, BROKEN


def test_wildcards_and_resources():
    assert list(map(snakemake_internals.has_wildcard, ["a{b}", "a"])) == [True, False], BROKEN
    assert snakemake_internals.standardized("mem", "2GB", is_size=True) == ("mem_mb", 2000), BROKEN
    assert snakemake_internals.standardized("runtime", "2h", is_size=False) == ("runtime", 120), (
        BROKEN
    )
