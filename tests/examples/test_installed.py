"""From a real installation, outside the checkout, in a folder with a space in its name."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, clone, needs
from projects import Project, comparison, run_of

pytestmark = [pytest.mark.slow, needs("uv", "git")]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("installed") / "my home"
    source = clone(home / "source")
    subprocess.run(["uv", "build", "--quiet", "--python", sys.executable], cwd=source, check=True)
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, home / "env"], check=True)
    (wheel,) = source.glob("dist/*.whl")
    install(home, f"reprokit[mpich] @ {wheel.as_uri()}")
    return home


def install(home, *arguments):
    python = home / "env/bin/python"
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, *arguments], check=True)


def project_in(home, name):
    others = [part for part in os.get_exec_path() if part != os.path.dirname(sys.executable)]
    path = os.pathsep.join([str(home / "env/bin"), *others])
    project = Project(home / name, env={"PATH": path, "PYTHONDONTWRITEBYTECODE": ""})
    assert not project.run("python", "-c", "import reprokit; print(reprokit.snakefile())")
    assert project.last.stdout.startswith(str(home / "env"))
    return project


def lammps_audits(home, *names):
    project = project_in(home, f"my audits of {names[0]}")
    shutil.copytree(ROOT / "examples/lammps", project / "examples/lammps")
    gates = (f"results/{name}/passed" for name in names)
    assert project.audit(*gates, config="examples/lammps/audit.yaml") == 0
    return project


@needs("lmp", "mpiexec.openmpi")
def test_lammps(home):
    project = lammps_audits(home, "melt", "local_velocities", "thermostat")
    for ranks in (2, 4):
        sound = comparison(project.result("melt"), ranks=ranks)
        assert (sound["verdict"], sound["first_bit_difference"]["round"]) == ("close", 0)
        assert [part["round"] for part in sound["rounds"]] == list(range(0, 700, 100))
        seen = run_of(project.result("melt"), ranks=ranks)["seen"]
        assert (seen["world_size"], seen["mpi"][:8]) == (ranks, "Open MPI")
        for name, round in (("local_velocities", 0), ("thermostat", 400)):
            first = comparison(project.result(name), ranks=ranks)["first_failure"]
            assert (first["round"], first["path"]) == (round, f"dump.{round}.txt/vx")
            assert first["label"].startswith("id=")


@needs("lmp", "mpiexec.openmpi")
@pytest.mark.long
def test_lammps_restarted_and_replayed(home):
    project = lammps_audits(home, "restart", "late_thermostat")
    for ranks in (2, 4):
        assert comparison(project.result("restart"), ranks=ranks, restart=200)["verdict"] == "close"
    late = comparison(project.result("late_thermostat"), ranks=2)
    assert (late["first_failure"]["round"], late["diagnosis"]["kind"]) == (1600, "jump")
    assert max(part["scaled"] for part in late["rounds"][:-1]) < 1e-12
    assert late["free_rounds"][13]["scaled"] > 0.1


@pytest.mark.parametrize("compiler", [pytest.param("cc", marks=needs("cc")), "false"])
@pytest.mark.long
def test_the_extension_is_built_only_where_it_can_be(tmp_path, compiler):
    project = Project(clone(tmp_path / "source"), env={"CC": compiler})
    assert not project.run("uv", "build", "--quiet", "--python", sys.executable)
    (wheel,) = project.folder.glob("dist/*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "unpacked")
    code = (
        "from reprokit import job; from reprokit.core.numerics import extension; "
        "from reprokit.launch import preload; "
        "libraries = all(map(preload.can_load, ['_trace', '_rounding'])); "
        "print(extension.enabled, libraries, job.sum([1e16, 1, -1e16]))"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "unpacked")
    assert said.decode().split() == [str(compiler == "cc"), str(compiler == "cc"), "1.0"]


def test_the_slurm_profile_ships_too(home):
    assert list(home.glob("env/lib/*/site-packages/reprokit/profiles/slurm/config.yaml"))


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_as_a_module(home, origin):
    if origin == "git":
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        source = clone(home.parent / "repository")
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            subprocess.run([*git, *command], cwd=source, check=True)
        install(home, "--reinstall", "--no-deps", f"git+{source.as_uri()}")
    project = project_in(home, f"pipeline from {origin}")
    for name in ("Snakefile", "config.yaml", "integrate.py"):
        shutil.copy(ROOT / "examples/pipeline" / name, project.folder)
    assert project.run("snakemake", "--cores", "2") == 0
    assert project.lines("results/published.txt")
