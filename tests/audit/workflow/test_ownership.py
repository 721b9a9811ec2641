"""reprokit replaces and deletes only its own files, and leaves no earlier pass standing."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from helpers import ROOT
from projects import Project, wait_until

import reprokit
from reprokit import cli, own_files, report
from reprokit.report import saved

CONFIG = "audits: {a: {command: 'echo 1 # {n}', cases: {n: [x]}}}"
GREEN = ["passed", "report.html", "summary.md", "a/passed"]
GREEN += [
    f"a/{case}{x}" for case in ("", "x/") for x in ("result.json", "junit.xml", "report.html")
]


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("passed"), CONFIG)
    assert project.audit() == 0
    assert standing(project) == GREEN
    return project


@pytest.fixture
def project(passed, tmp_path, monkeypatch):
    """A copy of an audit that passed, as the last release left it: with no marks or locks."""
    shutil.copytree(passed.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "results/a/.made-by-reprokit").unlink()
    shutil.rmtree(tmp_path / "results/.reprokit")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def standing(project):
    return [name for name in GREEN if (project / "results" / name).exists()]


def status_of(line):
    try:
        return cli.main(line.split())
    except SystemExit as ending:
        return ending.code


@pytest.mark.parametrize("kind", report.KINDS)
@pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored/reports").glob("*.json")), ids=str)
def test_every_report_is_known_as_our_own(tmp_path, stored, kind):
    own_files.write(tmp_path / "r", report.render(kind, saved.load(stored)))
    assert not own_files.is_foreign(tmp_path / "r")
    assert not own_files.is_foreign(stored)


@pytest.mark.parametrize(
    "line",
    [
        "diff a b --json mine",
        "diff a b --html mine",
        "diff a b --junit link",
        "diff --markdown mine b --jobs 2",
        "layers a --reference onnx --candidate mine:f --json mine",
        "layers a --reference onnx --inputs=mine --json mine",
        "report results/a/result.json --markdown mine",
    ],
)
def test_no_report_replaces_a_users_file(project, line):
    for name in ("a", "b", "mine", "2/x"):
        project.write(name, '{"format": 1}')
    (project / "link").symlink_to("mine")
    assert status_of(line) == 2
    assert project.lines("mine") == ['{"format": 1}']


def test_nor_does_save_nor_a_report_of_ours_that_is_compared_through_a_link(project, capsys):
    project.write("notes.md", "### Notes\n")
    with pytest.raises(reprokit.UsageError, match="did not make it"):
        reprokit.save(reprokit.diff(1, 1), "first.json", "notes.md")
    reprokit.save(reprokit.diff(1, 1), "ours.json")
    project.write("b/x.json", "{}")
    (project / "a").mkdir()
    (project / "a/x.json").symlink_to("../ours.json")
    assert status_of("diff a b --json ours.json") == 2
    assert "is an input" in capsys.readouterr().err
    assert json.loads((project / "ours.json").read_text())["verdict"] == "identical"


@pytest.mark.parametrize(
    "name",
    ["summary.md", "report.html", "passed", "snakemake.log", "a/junit.xml", "a/x/result.json"],
)
def test_a_users_file_in_the_results_is_kept_and_the_audit_refused(project, capsys, name):
    project.write(f"results/{name}", "my notes")
    assert status_of("audit audit.yaml") == 2
    assert f"results/{name} would be overwritten" in capsys.readouterr().err
    assert project.lines(f"results/{name}") == ["my notes"]
    assert set(standing(project)) <= {name}


def test_snakemake_alone_keeps_it_too(project):
    project.write("results/a/result.json", "my notes")
    command = ["snakemake", "-c1", "-s", reprokit.snakefile(), "--configfile", "audit.yaml"]
    assert project.run(*command) == 1
    assert project.lines("results/a/result.json") == ["my notes"]


@pytest.mark.parametrize("typo", ["", ", rulez: []"])
def test_a_result_that_is_a_side_of_a_diff_is_kept(project, typo):
    sides = "reference: results/a/x/result.json, candidate: results/a/result.json"
    project.write("audit.yaml", f"diffs: {{a: {{{sides}{typo}}}}}")
    assert status_of("audit audit.yaml") == 2
    assert {"a/result.json", "a/x/result.json"} <= set(standing(project))


@pytest.mark.parametrize(
    "config", [CONFIG.replace("command", "comand"), CONFIG[:-1], CONFIG.replace("audits", "audit")]
)
def test_no_pass_stands_after_a_refusal(project, config):
    project.write("audit.yaml", config)
    assert status_of("audit audit.yaml --dry-run") == 2
    assert standing(project) == GREEN
    assert status_of("audit audit.yaml") == 2
    assert standing(project) == []


@pytest.mark.parametrize("line", ["check --rnks 2 -- true", "check --rtol much -- true"])
def test_nor_after_a_mistyped_check(project, line):
    (project / "results/a").rename(project / "results/check")
    assert status_of(line) == 2
    assert not list(project.folder.glob("results/check/**/junit.xml"))


def test_nor_after_an_option_that_stands_before_the_config(project):
    assert status_of("audit --cores 2 audit.yaml") == 2
    assert standing(project) == []


@pytest.mark.long
def test_nor_of_an_audit_that_the_config_no_longer_names(tmp_path):
    project = Project(tmp_path, CONFIG)
    assert project.audit() == 0
    project.edit("audit.yaml", "{a:", "{b:")
    assert project.audit("--no-such-option") == 2
    assert standing(project) == []


def test_another_configs_reports_outlast_a_refusal(passed, monkeypatch):
    monkeypatch.chdir(passed.folder)
    passed.write("other.yaml", "audits: {b: {comand: echo 1}}")
    kept = {path: path.read_bytes() for path in passed.folder.glob("results/*") if path.is_file()}
    assert status_of("audit other.yaml") == 2
    assert standing(passed) == GREEN[3:]
    for path, content in kept.items():
        path.write_bytes(content)


@pytest.mark.long
def test_commands_never_mix_and_a_killed_one_leaves_neither_a_pass_nor_drafts(project):
    waiting = 'touch "{root}/started"; [ -e "{root}/go" ] || sleep 300; echo 1'
    project.edit("audit.yaml", "echo 1", waiting)
    audit = project.start()
    wait_until((project / "started").exists)
    assert standing(project) == []

    log = project.lines("results/snakemake.log")
    elsewhere = Project(project / "elsewhere", f"results: ../results\n{CONFIG}")
    assert elsewhere.audit() == 2
    assert "another workflow is at work" in elsewhere.last.stderr
    assert project.run("reprokit", "check", "--", "echo", "2") == 2
    assert not (project / "results/check.yaml").exists()
    assert project.lines("results/snakemake.log")[: len(log)] == log

    os.killpg(audit.pid, signal.SIGKILL)
    audit.wait()
    for folder in ("results", "results/a/x", "results/a/x/comparisons"):
        project.write(f"{folder}/.report.html.{audit.pid}.draft", "half")
    assert len(list(project.folder.rglob("*.draft"))) > 3
    project.write("go", "")
    assert project.audit() == 0
    assert (standing(project), list(project.folder.rglob("*.draft"))) == (GREEN, [])


def test_a_disk_that_gives_no_sizes_is_not_full_and_a_full_one_loses_nothing(tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    script = 'mount -t tmpfs -o size=$0 none results; "$@"; s=$?; cp -r results kept; exit $s'
    for size, command, status in (("0", "echo 1 > out", 0), ("4m", "cat /dev/zero > out", 2)):
        project = Project(tmp_path / size, f"audits: {{a: {{command: {command}}}}}")
        (project / "results").mkdir()
        assert project.quick_audit("unshare", "--mount", "sh", "-c", script, size) == status
        outputs = list(project.folder.glob("kept/a/runs/*/work/out"))
        assert [path.stat().st_size > 0 for path in outputs] == [True, True]


def test_a_file_beside_a_jobs_checkpoints_is_compared(tmp_path):
    job = """
    import os
    from reprokit.job import Job
    with Job(rounds=1, folder=".") as job:
        state = job.resume({"t": 0.0})
        for round in job.rounds():
            state["t"] += 1
    for folder in ("constants", "round.notes"):
        os.makedirs(folder, exist_ok=True)
        open(f"{folder}/fitted.txt", "w").write(f"{os.getpid()}\\n")
    """
    project = Project(tmp_path, "audits: {a: {command: python j.py, inputs: j.py}}", j__py=job)
    assert project.quick_audit() == 1
    final = project.result("a")["comparisons"][0]["rounds"][-1]
    assert [f["path"].split("/")[0] for f in final["findings"]] == ["constants", "round.notes"]
