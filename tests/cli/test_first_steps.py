"""`check`, `init` and `report`, and what every command owes a newcomer."""

import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest
from projects import Project, verdicts

from reprokit import cli
from reprokit.audit.config import loading
from reprokit.audit.plan import planning

SOLVER = """
    import sys, numpy as np, physics
    from mpi4py.MPI import COMM_WORLD as world
    start = sum(float(open(name.rpartition("=")[2]).read()) for name in [*sys.argv[1:], "hidden"])
    for round in range(3 * (world.rank == 0)):
        np.save(f"u.{round}.npy", physics.step(start, round, world.size))
"""
PHYSICS = "step = lambda start, round, ranks: [start, start + (round == 2 and ranks > 1)]"


@pytest.mark.long
def test_check_brings_the_files_along_and_ends_with_the_answer(tmp_path):
    project = Project(tmp_path / "my work", solver__py=SOLVER, physics__py=PHYSICS, hidden="1")
    project.write("decks/a b.nml", "2")
    project.write("../outside.nml", "4")
    options = [
        "--ranks",
        "1,2",
        "--input",
        "hidden",
        "--checkpoints",
        "u.{round}.npy",
        "--cores",
        "2",
    ]
    command = ["--", "python", "solver.py", "deck=decks/a b.nml", "../outside.nml"]
    assert project.run("reprokit", "check", *options, *command) == 1
    assert verdicts(project.result("check")) == {
        "ranks=2": "different",
        "repeat=2": "identical",
        "ranks=2,repeat=2": "identical",
    }
    lines = project.last.stdout.splitlines()
    assert "first failure at round 2, u.2.npy at [1]: 7.0 against 8.0" in lines[2]
    assert lines[-1].split() == ["report", "results/check/report.html"]
    told = project.last.stderr.splitlines()
    assert [line[:6] for line in told] == [f"[{i}/4] " for i in (1, 2, 3, 4)]
    assert "rule compare" in (project / "results/snakemake.log").read_text()
    assert "first goes wrong at round 2" in (project / "results/summary.md").read_text()
    assert project.run("reprokit", "check", *options, "--atol", "1", "--reuse", *command) == 0
    assert "(4 reused)" in project.last.stdout
    assert project.run("reprokit", "report", "results/check/result.json", "--html", "r.html") == 0
    without_link_up = re.sub('<nav class="above".*?</nav>', "", project.page("check"))
    assert (project / "r.html").read_text() == without_link_up


@pytest.mark.long
def test_check_runs_anew_with_its_standard_input_and_shows_the_line_that_differs(tmp_path):
    project = Project(tmp_path, deck="yes\n", helper="echo steady")
    project.write("my run.sh", f'read word; test "$word" = yes && . {tmp_path}/helper')
    line = """reprokit check --cores 2 -- 'sh "my run.sh" >out.txt' <deck"""
    assert project.run("bash", "-c", line) == 0
    project.write("helper", "date +'made at %N'")
    assert project.run("bash", "-c", line) == 1
    assert re.search(r'nondeterministic: .* in "made at \d+"', project.last.stdout)


@pytest.mark.long
def test_check_does_not_pass_a_program_whose_files_land_elsewhere(tmp_path):
    project = Project(tmp_path, run__sh='#!/bin/sh\ncd "$(dirname "$0")"; date +%N >out; echo done')
    for options in ("--cores 2", "--cores 2 --reuse"):
        assert project.run("bash", "-c", f"reprokit check {options} -- ./run.sh >log 2>&1") == 2
        assert project.lines("log")[-1].startswith("reprokit: out changed outside the runs' fold")
        assert "identical" not in (project / "log").read_text()
        assert not project.passed()
    assert project.run("reprokit", "report", "results/check/result.json") == 2
    for name in ("report.html", "summary.md", "check/report.html", "check/junit.xml"):
        assert "out changed outside" in (project / "results" / name).read_text()


@pytest.mark.long
def test_an_interrupted_check_leaves_no_runs_to_reuse_unvetted(tmp_path):
    project = Project(tmp_path, run__sh='#!/bin/sh\ncd "$(dirname "$0")"; date +%N >out; echo done')
    words = ["check", "--cores", "2", "--reuse", "--", "./run.sh"]
    dying = "import os, sys; from reprokit import cli; from reprokit.cli import check; "
    dying += "check._look_outside = lambda *_: os._exit(9); cli.main(sys.argv[1:])"
    assert project.run(sys.executable, "-c", dying, *words) == 9
    assert project.run("reprokit", *words) == 2


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("a.npz", **{f"u{i}": np.ones(9) for i in range(300)})
    np.savez("b.npz", **{f"u{i}": np.arange(9.0) for i in range(300)})
    os.symlink("loop", "loop")
    return tmp_path


def test_init_writes_a_config_that_holds_with_or_without_its_comments(here):
    assert cli.main(["init"]) == 0
    text = (path := here / "audit.yaml").read_text()
    assert cli.main(["init"]) == 2
    assert (path.read_text(), len(text.splitlines()) < 25) == (text, True)
    for version in (
        text,
        text.replace("    # - ", "    - ").replace("  # in", "  in").replace("  # ch", "  ch"),
    ):
        path.write_text(version)
        assert planning.make_plan(loading.validated(loading.read([path]))).names == ["solver"]


def test_a_diff_fits_a_screen_and_report_says_the_same(here, capsys):
    assert cli.main(["diff", "a.npz", "b.npz", "--json", "r.json", "--markdown", "r.md"]) == 1
    said = capsys.readouterr()
    assert (len(said.out.splitlines()) <= 22, said.err) == (True, "")
    assert len((here / "r.md").read_text().splitlines()) < 25
    assert cli.main(["report", "r.json"]) == 1
    assert capsys.readouterr().out.startswith(said.out)
    assert "The two differ" in (here / "r.html").read_text()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:-40],
        lambda text: "[]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"verdict": "different",\n', '"verdict": "close",\n'),
        lambda text: text.replace('"path": "u250", ', ""),
        lambda text: json.dumps(
            json.loads(text) | {"verdict": "close", "findings": [], "compared": 0}
        ),
        lambda text: json.dumps(
            json.loads(text) | {"gate": {"passed": True, "exit": 0, "note": ""}}
        ),
    ],
)
def test_a_damaged_result_is_refused(here, capsys, change):
    cli.main(["diff", "a.npz", "b.npz", "--json", "r.json"])
    (here / "r.json").write_text(change((here / "r.json").read_text()))
    assert cli.main(["report", "r.json"]) == 2
    assert capsys.readouterr().err.startswith("reprokit: r.json ")


@pytest.mark.parametrize("command", ["", *cli._COMMANDS])
def test_every_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([*command.split(), "--help"])
    assert f"example:\n  reprokit {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("", "commands:"),
        ("check ./solver", "after --"),
        ("check --ranks 1,2 --", "after --"),
        ("check --rank 1,2 -- x", "unknown option --rank"),
        ("check --ranks 1,two -- x", "whole number"),
        ("check --ranks 1,2 -- mpirun -n 2 x", "leave mpirun out"),
        ("check --input absent -- x", "does not exist"),
        ("check --rtol much -- x", "finite number"),
        ("check --results a.npz -- x", "a.npz"),
        ("check --ranks 1,2 -- make&&./x", "put {launcher} before"),
        ("diff . b.npz --json a.npz", "would be overwritten"),
        ("diff a.npz b.npz --json r --html r", "two reports"),
        ("diff a.npz b.npz --json loop", "loop"),
        ("diff a.npz b.npz --ignore-lines a{99999999999999999999}", "regular expression"),
        ("init a.npz/x.yaml", "a.npz"),
        ("report absent.json", "absent.json"),
        ("report a.npz", "not a result"),
        ("report .", "."),
        ("diff a.npz b.npz --jobs 0", "whole number"),
        ("diff a.npz b.npz --html a.npz/x", "a.npz"),
        ("layers a.npz --reference onnx --candidate onnx", "ONNX model"),
        ("audit a.npz", "a.npz"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(here, capsys, line, word):
    try:
        status = cli.main(line.split())
    except SystemExit as ending:
        status = ending.code
    said = capsys.readouterr().err
    assert (status, word in said, "Traceback" in said) == (2, True, False), said


def test_an_option_that_snakemake_refuses_is_shown(tmp_path):
    project = Project(tmp_path, "audits: {a: {command: echo 1}}")
    assert project.audit("--coers", "2") == 2
    assert "--coers" in project.last.stderr
    assert len(project.last.stderr.splitlines()) < 24


def test_a_long_diff_shows_a_bar_on_a_terminal_only(here):
    np.save("big.npy", np.zeros(10**6))
    code = "from reprokit.cli import progress, run; progress.PATIENCE = 0; run()"
    command = [sys.executable, "-c", code, "diff", "big.npy", "big.npy"]
    assert subprocess.run(command, capture_output=True).stderr == b""
    ours, theirs = pty.openpty()
    ended = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    assert (b"comparing" in os.read(ours, 4096), ended.stdout[:9]) == (True, b"identical")
    os.close(ours)
    os.close(theirs)
