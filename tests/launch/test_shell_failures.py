"""A program that fails, fails the run wherever it stands; and the command still does the same."""

import os
import subprocess

import pytest
from helpers import needs

from reprokit.launch import process, script_failures, trace

FAILING = [
    "X=1 solver; echo done",
    "X='a b' Y=\"c $HOME\" solver; echo done",
    "command solver; echo done",
    "test/solver; echo done",
    "solver && echo next; echo done",
    "true && solver && echo next; echo done",
    "true && solver > log && echo next; echo done",
    "false || solver && echo next; echo done",
    "solver | cat && echo next; echo done",
    "true && solver | cat > log | cat && echo next; echo done",
    "cd missing && echo next; echo done",
    "{ solver; echo inner; } && echo next",
    "(solver; echo inner) && echo next",
    "(solver || exit 4) && echo next; echo done",
    "for i in 1 2; do solver; echo $i; done",
    "for i in 1 2; do solver && echo $i; done; echo done",
    "for i in 1 2; do solver; echo $i; done && echo next",
    "echo 1 | while read line; do solver && echo $line; done; echo done",
    "if true; then solver && echo next; fi; echo done",
    "case a in a) solver && echo next;; esac; echo done",
    "f() { solver && echo next; echo inner; }; f",
    "f() { solver; echo inner; }; f && echo next",
    "solver <<END && echo next\ndeck\nEND\necho done",
    "cat <<END >deck && solver && echo next\ndeck\nEND\necho done",
    "set -e\nsolver && echo next\necho done",
    "time solver && echo next; echo done",
    "x=$(solver); echo done",
    "export x=$(solver); echo done",
    'echo "$(solver)" && echo next',
    "echo `solver && echo next`",
    "cat <(solver); echo done",
    "solver & wait",
    "solver > log 2>&1 & wait; echo done",
    "{ sleep 0.2; solver; } & echo done",
    "true && solver & wait",
    "(solver &); sleep 0.2",
    "for i in 1 2; do solver & done; wait",
    "solver & id=$!; wait",
    "solver & id=$!; wait $id; echo done",
    "solver & a=$!; true & b=$!; wait $a $b",
    "solver & id=$!; echo done",
    "(solver & id=$!; wait); echo done",
    "sleep 60 & monitor=$!; solver & sleep 0.2; kill $monitor; wait",
    "trap 'echo bye' EXIT; solver & id=$!; wait",
    "eval 'solver; echo done'",
    "run() { solver && echo next; echo inner; }; [ -d run ] || mkdir -p run; run",
    "for i in 1 2; do solver; echo $i; done || exit 1",
    "time for i in 1 2; do solver; echo $i; done && echo next",
    "solver | grep -q x && echo next; echo done",
]
SOUND = [
    "solver || true; echo done",
    "solver && echo next || echo other",
    "{ solver && echo next; } || echo other",
    "solver <<END || true\ndeck\nEND",
    "if solver; then echo yes; else echo no; fi",
    "if true && solver && true; then echo yes; fi",
    "while solver && true; do echo again; done",
    "until true; do solver; done",
    "! solver && echo next",
    "f() { solver && echo next; }; f || echo other",
    "[ -f missing ] && solver; echo $?",
    "[[ a == b && c == d ]] && solver && echo next; echo $?",
    "((0)) && solver; X=1 grep -q x /dev/null && solver; echo done",
    "(grep -q x /dev/null) && solver; echo done",
    "command -v missing && solver; echo done",
    "echo 'a && b & c' && echo \"d && e\" # f && g",
    "echo 1 > a && x=$(< a) && echo $x $(echo 2 && echo 3)",
    "true && exec > log && echo hidden; cat log >&2",
    "cat <<END && echo next\nsolver && solver &\nEND",
    "yes | head -1 && echo next; echo done",
    "echo é && echo \udcff",
    "solver || true & wait",
    "solver & wait $! || echo $?",
    "sleep 60 & id=$!; cat /proc/$id/comm >/dev/null; kill $id; wait; echo done",
    "sleep 60 & kill -9 $!; wait; echo done",
    "sleep 60 & kill %1; wait; echo done",
    "set -eu; echo 1 & a=$!; wait $a; echo 2 & wait; echo $#",
    "time { echo 1; } && echo next; time for i in 1; do echo $i & done; wait",
    "f() { [ -f x ] && solver; }; export -f f; bash -c 'f; echo $?' 2>&1",
    "is_root() { [ a = b ]; }; is_root && solver; hash absent && solver; echo done",
    "grep x /dev/null | tail -1 && solver; /bin/grep x /dev/null && solver; echo done",
    "{ solver; echo inner; } || true",
    "true; grep -q x /dev/null; echo $? $_",
]


@pytest.fixture
def variables(tmp_path):
    (tmp_path / "test").mkdir()
    for path in (tmp_path / "solver", tmp_path / "test/solver"):
        path.write_text("#!/bin/sh\nexit 3\n")
        path.chmod(0o755)
    return os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


def run(command, folder, variables):
    return process.execute(command, folder, variables, (folder / "out", folder / "err"), 30)


def plain_output(command, folder, variables):
    words = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(words, cwd=folder, env=variables, capture_output=True).stdout


@pytest.mark.parametrize("command", FAILING)
def test_a_failure_counts_wherever_it_stands(tmp_path, variables, command):
    assert "exited with status" in run(command, tmp_path, variables).problem
    assert (tmp_path / "out").read_bytes() == plain_output(command, tmp_path, variables)


@pytest.mark.parametrize("command", SOUND, ids=ascii)
def test_or_a_condition_and_a_harmless_test_excuse_it(tmp_path, variables, command):
    assert run(command, tmp_path, variables).problem is None
    assert (tmp_path / "out").read_bytes() == plain_output(command, tmp_path, variables)


def test_the_message_names_the_program_that_failed(tmp_path, variables):
    ending = run("[ -d . ] && X=1 solver -v && echo next; echo done", tmp_path, variables)
    assert ending.problem.startswith("went on after `X=1 solver -v` exited with status 3")


def test_syntax_that_is_not_understood_runs_as_typed_and_is_said_to(tmp_path, variables):
    ending = run("cat <<END | cat &\nword\nEND\nwait", tmp_path, variables)
    assert (ending.problem, (tmp_path / "out").read_text()) == (None, "word\n")
    assert "cannot be seen" in ending.tolerated_failures[0]


@needs("cc")
@pytest.mark.parametrize("how", ["./run.sh", "bash run.sh", 'sh -c "$(tail -n +2 run.sh)"'])
@pytest.mark.parametrize(
    ("script", "harmless"),
    [
        ("solver; echo done", [False]),
        ("solver | cat", [False]),
        ('program=solver; "$program" && echo next; echo done', [False]),
        ("set -e; solver && echo next; echo done", [False]),
        ("set -e; solver & wait", [False]),
        ("[ -x solver ] || exit 1; solver; echo done", [False]),
        ("solver -h || echo other; solver -in deck; echo done", [False]),
        ("odd=`expr 2 % 2`; . ./vendor.sh; echo done", []),
        ("solver; [ $? = 3 ]", [True]),
        ("solver || echo other; grep -q x /dev/null; echo done", []),
        ("if solver; then echo yes; fi", []),
    ],
)
def test_a_users_own_script_passes_no_failure_over(tmp_path, variables, how, script, harmless):
    (tmp_path / "run.sh").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "run.sh").chmod(0o755)
    (tmp_path / "vendor.sh").write_text("if solver; then echo yes; fi")
    assert not run(how, tmp_path, trace.variables(variables, tmp_path / "trace")).problem
    found = list(script_failures.find(trace.take(tmp_path / "trace"), how))
    assert [failure.is_harmless for failure in found] == harmless
    assert all("solver exited with status 3" in failure.message for failure in found)


@needs("cc")
@pytest.mark.parametrize(
    "command",
    [
        "echo 'solver && echo next; echo inner' > part.sh; source part.sh",
        "trap 'echo oops' ERR; solver; echo done",
        "trap 'echo bye' EXIT; solver & id=$!; sleep 0.3; echo done",
    ],
)
def test_the_trace_sees_what_the_commands_own_shell_cannot_note(tmp_path, variables, command):
    run(command, tmp_path, trace.variables(variables, tmp_path / "trace"))
    (failure,) = script_failures.find(trace.take(tmp_path / "trace"), command)
    assert not failure.is_harmless


@needs("cc")
def test_the_trace_finds_no_fault_with_a_sound_command(tmp_path, variables):
    for command in SOUND:
        run(command, tmp_path, trace.variables(variables, tmp_path / "trace"))
        assert not list(script_failures.find(trace.take(tmp_path / "trace"), command)), command
