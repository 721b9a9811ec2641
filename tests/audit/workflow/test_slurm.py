"""On a real Slurm of two nodes with four CPUs and one GPU each."""

import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from helpers import clone, needs
from projects import Project, errors, run_of, verdicts
from repositories import SOLVER, Repository

pytestmark = [
    pytest.mark.slow,
    needs("slurmctld", "slurmd", "sbatch", "munged", "ip", "git"),
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to start Slurm"),
]

CONFIG = """
audits:
  heat:
    command: '{launcher} "{python}" heat.py'
    inputs: [examples/demo/heat.py]
    checkpoints: "state.{round}.h5"
    vary:
      layout:
        serial: {}
        wide: {ranks: 6, resources: {mem_mb: 900}, timeout: 5m}
        hybrid: {ranks: 2, threads: 2}
        hydra: {ranks: 6, launcher: "mpiexec -n {ranks}"}
    repeats: 1
    rules: [{noise: true}]
  devices:
    command: echo "[$CUDA_VISIBLE_DEVICES] {ranks}" > seen; echo 1
    outputs: stdout
    vary: {device: [cpu, gpu], ranks: [2], threads: [2]}
    resources: {gres: "scratch:10"}
    repeats: 1
  placed:
    command: "{launcher} printenv SLURMD_NODENAME > nodes; echo 1"
    confirm: "1"
    outputs: stdout
    vary:
      layout:
        uneven: {ranks: 3, resources: {tasks_per_node: 2}}
        apart: {ranks: 2, resources: {tasks_per_node: 1}}
    repeats: 1
  built:
    command: "{launcher} printenv SLURMD_NODENAME > nodes; ls {prefix}"
    confirm: solver
    after: "{launcher} printenv SLURMD_NODENAME > later"
    launcher: "mpiexec -n {ranks}"
    outputs: stdout
    software: {git: solver, build: 'echo "$SLURM_JOB_ID" > "{root}/built-in"'}
    vary: {ranks: [1, 6]}
    repeats: 1
  replayed:
    command: '{launcher} "{python}" heat.py --rounds 2'
    inputs: [examples/heat/heat.py]
    vary: {ranks: [1, 2]}
    repeats: 1
    resume: {replay: [2]}
    comparing: {ranks: 5, launcher: "mpiexec -n {ranks}"}
  limits:
    command: sleep {seconds}; echo 1
    vary:
      job:
        quick: {seconds: 0}
        slow: {seconds: 600, resources: {runtime: 1}}
        refused: {seconds: 1, resources: {slurm_extra: "--mincpus=999"}}
    repeats: 1
diffs:
  large: {reference: one.bin, candidate: other.bin}
"""

GIT = """#!/bin/sh
case "${SLURM_JOB_ID:+node} $1" in
  "node clone" | "node submodule" | "node ls-remote") echo no network here >&2; exit 128 ;;
esac
exec GIT "$@"
"""


@pytest.fixture(scope="module")
def cluster():
    script, folder = Path(__file__).with_name("local-slurm.sh"), tempfile.mkdtemp(prefix="slurm")
    subprocess.run([script, "start", folder], check=True)
    yield {"PATH": os.pathsep.join([f"{folder}/bin", os.environ["PATH"]])}
    subprocess.run([script, "stop", folder], check=True)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    project = Project(clone(tmp_path_factory.mktemp("slurm") / "clone"), env=cluster)
    project.write("config/config.yaml", CONFIG)
    assert not project.run("truncate", "--size=200M", "one.bin", "other.bin")
    Repository(project / "solver").commit(SOLVER, "A")
    project.write("bin/git", GIT.replace("GIT", shutil.which("git")))
    project.env["PATH"] = os.pathsep.join([str(project / "bin"), project.env["PATH"]])
    assert project.run("snakemake", "--profile", "slurm") == 1
    assert (project / "results/report.html").exists()
    return project


def job(project, run):
    assert not project.run("scontrol", "-o", "show", "job", run["environment"]["SLURM_JOB_ID"])
    return dict(word.partition("=")[::2] for word in project.last.stdout.split())


def nodes(project, run, name="nodes"):
    """Count the ranks that ran on each node, fullest first."""
    return sorted(Counter(project.lines(f"{run['folder']}/work/{name}")).values(), reverse=True)


def test_six_ranks_span_both_nodes_in_one_world(project):
    result = project.result("heat")
    assert set(verdicts(result).values()) <= {"identical", "close"}
    run = run_of(result, layout="wide")
    assert run["command"].startswith("srun --mpi=pmi2 -n 6 -c 1 ")
    assert (run["proof"]["status"], run["seen"]["world_size"]) == ("confirmed", 6)
    asked = job(project, run)
    assert (asked["NumTasks"], asked["NumNodes"], asked["MinMemoryNode"]) == ("6", "2", "900M")
    assert asked["TimeLimit"] == "00:06:00"


def test_mpiexec_sees_the_whole_allocation(project):
    run = run_of(project.result("heat"), layout="hydra")
    assert (run["proof"]["status"], run["seen"]["world_size"]) == ("confirmed", 6)
    run = run_of(project.result("built"), ranks=6)
    for name in ("nodes", "later"):
        assert nodes(project, run, name) in ([4, 2], [3, 3])


@needs("mpiexec.openmpi")
@pytest.mark.long
def test_open_mpis_mpiexec_sees_it_too(cluster, tmp_path):
    config = """
    audits:
      a:
        command: "{launcher} printenv SLURMD_NODENAME > nodes; echo 1"
        confirm: "1"
        launcher: "mpiexec.openmpi --allow-run-as-root --mca oob_tcp_if_include lo -n {ranks}"
        outputs: stdout
        vary: {ranks: [1, 6]}
        repeats: 1
    """
    project = Project(tmp_path / "my run{a}", config, cluster)
    assert project.run("reprokit", "audit", "audit.yaml", "--profile", "slurm") == 0
    assert nodes(project, run_of(project.result("a"))) == [1]
    assert nodes(project, run_of(project.result("a"), ranks=6)) in ([4, 2], [3, 3])


def test_tasks_per_node_spreads_the_ranks(project):
    result = project.result("placed")
    assert project.passed("placed")
    assert nodes(project, run_of(result)) == [2, 1]
    assert nodes(project, run_of(result, layout="apart")) == [1, 1]


def test_software_is_fetched_here_and_built_in_a_job(project):
    assert run_of(project.result("built"))["log"] == "solver.c"
    assert project.passed("built")
    assert project.lines("built-in")[0].isdigit()


def test_each_run_asks_for_its_own_tasks_and_cpus(project):
    asked = job(project, run_of(project.result("heat"), layout="hybrid"))
    assert (asked["NumTasks"], asked["CPUs/Task"], asked["TimeLimit"]) == ("2", "2", "01:00:00")
    assert asked["MinMemoryNode"] == "0"


def test_without_a_launcher_ranks_are_the_cpus_of_one_task(project):
    asked = job(project, run_of(project.result("devices")))
    assert (asked["NumTasks"], asked["CPUs/Task"]) == ("1", "4")


def test_a_gpu_is_requested_for_the_gpu_run_alone(project):
    result = project.result("devices")
    cpu, gpu = run_of(result), run_of(result, device="gpu")
    assert project.lines(f"{cpu['folder']}/work/seen") == ["[] 2"]
    assert project.lines(f"{gpu['folder']}/work/seen") == ["[0] 2"]
    assert "gpu" in job(project, gpu)["TresPerJob"]
    assert job(project, gpu)["NumCPUs"] == "4"
    assert "TresPerJob" not in job(project, cpu)
    assert all("scratch:10" in job(project, run)["TresPerNode"] for run in (cpu, gpu))
    assert any("device=gpu is unconfirmed" in warning for warning in result["warnings"])


def test_a_replay_has_the_resources_of_its_side(project):
    result = project.result("replayed")
    assert verdicts(result) == {"ranks=2": "identical"}
    replays = [run for run in result["runs"] if "replay" in run["settings"]]
    assert [job(project, run)["NumTasks"] for run in replays] == ["1", "2"]


def test_a_comparison_gets_the_tasks_that_share_it(project):
    assert not project.run("squeue", "-h", "-t", "all", "-o", "%C %k")
    jobs = [line.split() for line in project.last.stdout.splitlines() if "_compare_" in line]
    assert {(cpus, "replayed" in name) for cpus, name in jobs} == {("5", True)}
    assert len(list((project / "results").glob("replayed/**/*.ranks.log"))) == 1


def test_a_job_that_is_killed_or_refused_still_leaves_a_report(project):
    result = project.result("limits")
    assert verdicts(result) == {"job=slow": "error", "job=refused": "error"}
    assert "time limit" in errors(result)
    assert project.passed("heat")
    assert not project.passed("limits")


def test_controls_are_jobs_like_any_run(project):
    result = project.result("heat")
    assert job(project, run_of(result, rounding="up"))["JobState"] == "COMPLETED"
    assert not [warning for warning in result["warnings"] if "no tolerance" in warning]


def test_small_comparisons_reports_and_gates_stay_local(project):
    assert not project.run("squeue", "-h", "-t", "all", "-o", "%k")
    submitted = {line.split("_")[1] for line in project.last.stdout.split()}
    assert submitted == {"build", "run", "after", "replay", "compare", "diff"}
    assert project.passed("large")


def test_groups_are_refused(cluster, tmp_path):
    project = Project(tmp_path, "audits: {a: {command: echo 1}}", cluster)
    assert project.audit("--profile", "slurm", "--groups", "run=one") == 2
    assert "cannot be in a group" in project.last.stderr


@pytest.mark.long
def test_the_bundled_profile_serves_outside_a_clone(cluster, tmp_path):
    project = Project(tmp_path, "audits: {a: {command: 'echo 1; echo $SLURM_JOB_ID >&2'}}", cluster)
    assert project.run("reprokit", "audit", "audit.yaml", "--profile", "slurm") == 0
    assert run_of(project.result("a"))["log"].split()[-1].isdigit()


@pytest.mark.long
def test_a_small_diff_whose_sides_are_made_again_is_reported_again(cluster, tmp_path):
    snakefile = """
    import reprokit
    own = {"diffs": {"d": {"reference": "a.txt", "candidate": "b.txt"}}}

    rule make:
        output: temp("{side,a|b}.txt")
        localrule: True
        shell: "cat {wildcards.side} > {output}"

    module audits:
        snakefile: reprokit.snakefile()
        config: own

    use rule * from audits as audit_*
    """
    project = Project(tmp_path, env=cluster, Snakefile=snakefile, a="1", b="1").link("profiles")
    command = ["snakemake", "results/d/passed", "--profile", "profiles/slurm"]
    assert project.run(*command) == 0
    project.write("b", "2")
    assert project.run(*command, "--forcerun", "make") == 1
    assert project.result("d")["verdict"] == "different"
