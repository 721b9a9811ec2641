"""A run is reused only while all that it read is unchanged, whether its command names it or not."""

import os

import pytest
from helpers import needs
from projects import Project, run_of

pytestmark = needs("cc")

# Each program finds its files by itself, so that the command names none of them.
PROGRAMS = {
    "module": "#!/usr/bin/env python\nimport physics; print(physics.X)",
    "sourced": '#!/bin/sh\n. "$HOME/settings"; echo $X',
    "data": '#!/bin/sh\ncat "$HOME/data/table"',
    "behind_link": '#!/bin/sh\ncat "$HOME/current/table"',
    "entered": '#!/bin/sh\ncd "$HOME/current" && cat table',
    "own_link": '#!/bin/sh\nln -s "$HOME/linked" x; cat x; rm x',
    "library": "#!/usr/bin/env python\nimport ctypes, os\n"
    "print(ctypes.CDLL(os.path.expanduser('~/current/libf.so')).f())",
    "optional": '#!/bin/sh\ncat "$HOME/extra" || echo none',
    "tested": '#!/bin/sh\nif [ -e "$HOME/flag" ]; then echo on; else echo off; fi',
    "listed": '#!/bin/sh\necho "$HOME"/parts/*',
    "listed_beside": "#!/usr/bin/env python\nimport glob, sys\n"
    "print(glob.glob(sys.path[0] + '/*.txt'))",
    "shadowed": '#!/bin/sh\nPATH="$HOME/new:$HOME/old"; tool',
    "resolved": '#!/bin/sh\ncat "$(readlink -f "$HOME/current")/table"',
    "replaced": "#!/bin/sh\ncd; echo 1 > draft.$$; mv draft.$$ whole; cat whole",
    "unrelated": "#!/usr/bin/env python\nimport json, steady; print(1)",
    "scratch": '#!/bin/sh\necho 1 > "$HOME/scratch"; cat "$HOME/scratch"',
    "counter": '#!/bin/sh\ncat "$HOME/count" >&2; echo x$$ > "$HOME/count"; echo 1',
}
STILL_HOLDING = {"unrelated", "scratch", "replaced"}


def reused(project):
    results = {name: project.result(name) for name in PROGRAMS}
    return {name for name, result in results.items() if all(r["reused"] for r in result["runs"])}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    home = tmp_path_factory.mktemp("reads") / "my home"
    config = "audits:\n" + "".join(
        f"  {x}: {{command: '\"{home}/bin/{x}\"', outputs: stdout}}\n" for x in PROGRAMS
    )
    project = Project(home, config, {"HOME": str(home)}, settings="X=1", linked="1", count="0")
    for name, text in PROGRAMS.items():
        project.write(f"bin/{name}", text)
    for name in ("bin/physics.py", "bin/steady.py"):
        project.write(name, "X = 1")
    for name in ("data/table", "parts/a", "v1/table", "v2/table"):
        project.write(name, name)
    project.write("old/tool", "#!/bin/sh\necho 1")
    for version in "12":
        source = f"int f(void) {{ return {version}; }}"
        project.compile(f"v{version}/libf.so", source, "cc", "-shared", "-fPIC")
    (project / "current").symlink_to("v1")
    assert project.quick_audit() == 0
    return project


@pytest.mark.slow
def test_each_change_runs_again_just_what_read_it(project):
    (project / "data/table").touch()
    assert project.quick_audit() == 0
    assert reused(project) == PROGRAMS.keys() - {"counter"}  # which changed what it had read
    assert not any(project.result(name)["warnings"] for name in PROGRAMS)

    for name in ("bin/physics.py", "settings", "linked"):
        project.edit(name, "1", "2")
        os.utime(project / name, (1e9, 1e9))
    for name in ("data/table", "extra", "flag", "parts/b", "bin/notes.txt"):
        project.write(name, "2")
    project.write("new/tool", "#!/bin/sh\necho 2")
    (project / "current").unlink()
    (project / "current").symlink_to("v2")
    assert project.quick_audit() == 0
    assert reused(project) == STILL_HOLDING


def test_the_result_lists_what_was_read_and_what_was_written_elsewhere(project):
    assert str(project / "data/table") in run_of(project.result("data"))["checked"]["by_content"]
    assert run_of(project.result("module"))["checked"]["installed"] > 10
    outside = run_of(project.result("scratch"))["checked"]["written_outside"]
    assert outside == [str(project / "scratch")]
    assert "Written and never compared" in "".join(project.lines("results/scratch/summary.md"))


def test_where_it_cannot_be_known_what_a_run_read_that_is_said(tmp_path):
    config = "audits: {a: {command: '{root}/static > out'}, b: {command: env -i echo 1 > out}}"
    project = Project(tmp_path, config)
    project.compile("static", 'int main(void) { return !__builtin_puts("1"); }', "cc", "-static")
    assert project.quick_audit() == 0
    assert project.result("a")["warnings"] == []
    assert project.quick_audit() == 0
    assert "not all that it read is known, since static cannot be traced" in project.last.stdout
    assert "since echo cannot be traced" in project.result("b")["warnings"][0]


def test_a_file_that_was_left_in_the_working_directory_is_named(tmp_path):
    project = Project(tmp_path, "audits: {a: {command: '[ -e tuning ] || echo 1'}}", tuning="1")
    assert project.quick_audit() == 0
    assert "it looked for tuning, which is in your working directory" in project.last.stdout
