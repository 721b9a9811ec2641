"""The worst outcome is a green audit that compared serial with serial."""

import pytest
from helpers import ROOT, needs
from projects import Project, errors, run_of

from reprokit.launch import machine

HELLO = """
from mpi4py import MPI
world = MPI.COMM_WORLD
total = world.allreduce(1)
if world.rank == 0:
    print("on", total, "procs")
    open("out", "w").write("1")
"""

SPIN = """
import hashlib, os, threading
work = lambda: hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2_000_000)
threads = [threading.Thread(target=work) for _ in range(int(os.environ["OMP_NUM_THREADS"]))]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(1)
"""

CONFIG = """
audits:
  sound: &sound
    command: "{launcher} python hello.py"
    inputs: [hello.py, spin.py]
    outputs: out
    vary: {ranks: [1, 3]}
    repeats: 1
  launcher_option: {<<: *sound, command: "{launcher} -l python hello.py"}
  confirmed: {<<: *sound, confirm: "on {ranks} procs"}
  denied: {<<: *sound, confirm: "on {ranks} GPUs"}
  fixed_count: {<<: *sound, launcher: "mpiexec -n 1"}
  no_launcher: {<<: *sound, launcher: "env N={ranks}"}
  serial_program: {<<: *sound, command: "{launcher} sh -c 'echo 1 > out'"}
  own_sharing: {<<: *sound, command: "{launcher} sh -c 'echo 1 | tee out'", confirm: "1"}
  crash_passed_over: {<<: *sound, command: "{launcher} python hello.py; {launcher} false; true"}
  threads: {<<: *sound, command: python spin.py, outputs: stdout, vary: {threads: [1, 2]}}
  devices:
    command: echo "[${CUDA_VISIBLE_DEVICES-unset}]" > seen; echo 1
    outputs: stdout
    vary: {device: [cpu, gpu]}
    repeats: 1
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("proof"), CONFIG, hello__py=HELLO, spin__py=SPIN)
    assert project.quick_audit() == 2
    return project


@pytest.mark.parametrize("name", ["sound", "launcher_option", "confirmed"])
def test_one_world_is_confirmed(project, name):
    result = project.result(name)
    run = run_of(result, ranks=3)
    assert (result["verdict"], run["proof"]["status"]) == ("identical", "confirmed")
    assert (run["seen"]["world_size"], run["seen"]["mpi"][:5]) == (3, "MPICH")
    assert run["seen"]["hosts"]
    assert any(path.endswith("/python") and len(sha) == 64 for path, sha in run["programs"].items())
    assert "3 ranks in one world of 3" in project.page(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("denied", "do not match confirm"),
        ("fixed_count", "started 1 of python where 3 were asked for"),
        ("no_launcher", "started 1 of python where 3 were asked for"),
        ("serial_program", "never joined an MPI world"),
    ],
)
def test_a_contradicted_run_is_an_error_and_is_not_compared(project, name, message):
    result = project.result(name)
    assert (result["verdict"], run_of(result, ranks=3)["proof"]["status"]) == (
        "error",
        "contradicted",
    )
    assert message in errors(result)
    assert result["comparisons"][0]["compared"] == 0


def test_confirm_vouches_for_a_program_that_shares_out_work_itself(project):
    assert run_of(project.result("own_sharing"), ranks=3)["proof"]["status"] == "confirmed"


def test_a_launch_that_fails_is_an_error_wherever_it_stands(project):
    assert "went on after" in errors(project.result("crash_passed_over"))


def test_threads_at_work_are_seen(project):
    result = project.result("threads")
    assert run_of(result, threads=2)["proof"]["status"] == "confirmed"
    assert result["warnings"] == []


def test_cpu_hides_the_gpus_and_gpu_never_falls_back(project):
    result = project.result("devices")
    assert project.lines(f"{run_of(result)['folder']}/work/seen") == ["[]"]
    assert result["verdict"] == "error"
    assert ("never opened a GPU" if machine.gpu_files() else "has no GPU") in errors(result)


@needs("lmp", "mpiexec.openmpi")
@pytest.mark.slow
def test_another_mpis_launcher_is_caught_without_help(tmp_path):
    config = f"""
    audits:
      wrong: &wrong
        command: "{{launcher}} lmp -in in.melt -var until 100"
        inputs: ["{ROOT}/examples/lammps/in.melt", "{ROOT}/examples/lammps/fcc.data"]
        checkpoints: "dump.{{round}}.txt"
        vary: {{ranks: [1, 2]}}
        repeats: 1
      weak_confirm: {{<<: *wrong, confirm: procs}}
      typed_out: {{<<: *wrong, command: "mpiexec -n {{ranks}} lmp -in in.melt -var until 100"}}
      serial_program:
        <<: *wrong
        launcher: "mpiexec.openmpi -n {{ranks}}"
        command: "{{launcher}} sh -c 'sleep 1; echo 1 > dump.0.txt'"
      other_way_round:
        <<: *wrong
        launcher: "mpiexec.openmpi -n {{ranks}}"
        command: "{{launcher}} python -c 'from mpi4py import MPI'; echo 1 > dump.0.txt"
    """
    project = Project(tmp_path, config)
    assert project.quick_audit() == 2
    for name in ("wrong", "weak_confirm", "typed_out"):
        message = errors(project.result(name))
        assert "uses Open MPI" in message
        assert "2 separate worlds of size 1; set `launcher` to 'mpiexec.openmpi" in message
    assert "never joined" in errors(project.result("serial_program"))
    assert project.result("other_way_round")["verdict"] == "error"
