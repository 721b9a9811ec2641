"""`reprokit pipeline`, and the key `pipelines`. Each run starts Snakemake, so these are slow."""

import pytest
from helpers import check_result, needs
from projects import Project

from reprokit import UsageError
from reprokit.audit.config import loading
from reprokit.audit.plan import planning

pytestmark = needs("cc")

EVERY_KIND = """
import os

onsuccess:
    shell("touch " + os.environ["MAILBOX"])

rule all:
    input: "o/total.txt", "o/piped.txt", "o/ran.txt"

rule passing:
    input: "in.txt"
    output: temp("o/passing.txt")
    shell: "cat {input} > {output}"

rule scripted:
    input: "o/passing.txt"
    output: protected("o/scripted.txt")
    threads: 8
    script: "divide.py"

checkpoint split:
    input: "in.txt"
    output: directory("o/parts")
    shell: "mkdir {output}; cp {input} {output}/a,b.txt"

rule each:
    input: "o/parts/{i}.txt", "o/scripted.txt"
    output: "o/each/{i}.txt"
    shell: "(cat {input}; date) > {output}"

def parts(wildcards):
    folder = checkpoints.split.get().output[0]
    return expand("o/each/{i}.txt", i=glob_wildcards(folder + "/{i}.txt").i)

rule total:
    input: parts
    output: "o/total.txt"
    shell: "tail -n 1 {input} > {output}"

rule producer:
    output: pipe("o/pipe")
    shell: "echo $RANDOM $RANDOM > {output}"

rule consumer:
    input: "o/pipe"
    output: "o/piped.txt"
    shell: "cat {input} > {output}"

rule ran:
    output: "o/ran.txt"
    run: open(output[0], "w").write(os.environ["OMP_NUM_THREADS"])
"""
DIVIDE = 'open(snakemake.output[0], "w").write(f"share {1 / snakemake.threads}\\n")'


def statuses(result):
    return {job["rule"]: job["status"] for job in result["jobs"]}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    env = {"MAILBOX": str(folder / "mailed")}
    project = Project(
        folder / "own", env=env, Snakefile=EVERY_KIND, divide__py=DIVIDE, in__txt="1\n"
    )
    before = contents(project.folder)
    assert project.run("reprokit", "pipeline", "--threads", "1,2", "--json", "../out.json") == 1
    assert contents(project.folder) == before
    assert {path.name for path in project.folder.iterdir()} == {*before, "reprokit-results"}
    assert not (folder / "mailed").exists()
    return project, check_result(folder / "out.json")


@pytest.mark.long
class TestEveryKindOfRule:
    def test_each_job_gets_its_status(self, audited):
        assert statuses(audited[1]) == {
            "passing": "clean",
            "scripted": "culprit",
            "split": "clean",
            "each": "inherits",
            "total": "clean",
            "producer": "nondeterministic",
            "consumer": "nondeterministic",
            "ran": "clean",
        }

    def test_the_culprit_has_its_findings_and_a_command_that_runs_it_again(self, audited):
        project, result = audited
        (job,) = (job for job in result["jobs"] if job["status"] == "culprit")
        assert (job["threads"], job["ignored_threads"]) == (2, True)
        assert job["message"].startswith("o/scripted.txt")
        page = (project / "reprokit-results/pipeline/report.html").read_text()
        assert job["again"] in page
        assert "<title>scripted: culprit</title>" in page
        assert project.run("bash", "-c", job["again"]) == 0
        again = project / project.last.stderr.splitlines()[0]
        assert (again / "o/scripted.txt").read_text() == "share 0.5\n"

    def test_new_rules_reuse_every_run(self, audited):
        project, _ = audited

        def times():
            return {path: path.stat().st_mtime for path in project.folder.glob("**/run.json")}

        before = times()
        rules = ["--atol", "1", "--ignore", "piped.txt", "--json", "out.json"]
        assert project.run("reprokit", "pipeline", "--threads", "1,2", *rules) == 0
        assert times() == before


@pytest.mark.long
def test_named_values_set_the_config_and_a_failing_job_is_an_error(tmp_path):
    config = """
    pipelines:
      p:
        config: {scale: {by: 1}}
        vary: {way: {old: , new: {config: {scale: {by: 2}}, env: {STATUS: 3}}}}
    """
    snakefile = """
    rule all:
        input: "scaled.txt", "checked.txt"
    rule scale:
        output: "scaled.txt"
        shell: "echo {config[scale][by]}.5 > {output}"
    rule check:
        output: "checked.txt"
        shell: "echo 1 > {output}; exit ${{STATUS:-0}}"
    """
    project = Project(tmp_path, config, Snakefile=snakefile)
    assert project.quick_audit() == 1
    assert statuses(project.result("p")) == {"scale": "culprit", "check": "error"}
    assert "Error in rule check" in project.page("p")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("output: '{}/big'\n    shell: 'echo > {{output}}'", "lies outside the pipeline's folder"),
        ("output: touch('done')\n    shell: 'echo >> big || true'", "would change {}/big"),
    ],
    ids=["absolute output", "linked input"],
)
def test_a_pipeline_that_would_change_the_users_files_is_refused(tmp_path, rule, said):
    snakefile = f"rule a:\n    {rule.format(tmp_path)}\n"
    project = Project(tmp_path, "pipelines: {p: {}}", Snakefile=snakefile)
    assert not project.run("truncate", "--size=20M", "big")
    assert project.quick_audit() == 2
    assert said.format(tmp_path) in project.last.stdout
    assert (project / "big").stat().st_size == 20 << 20


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"folder": "nowhere"}, "nowhere/Snakefile does not exist"),
        ({"vary": {"ranks": [1, 2]}}, "set their own ranks"),
        ({"vary": {"tool": ["a", "b"]}}, "would run just the same"),
        ({"vary": {"way": {"a": {"expect": "different"}}}}, "only the whole pipeline"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(entry, said):
    def plan():
        made = planning.make_plan(loading.validated({"pipelines": {"p": entry}}))
        planning.check_files(made, must_exist=True)

    with pytest.raises(UsageError, match=said):
        plan()
