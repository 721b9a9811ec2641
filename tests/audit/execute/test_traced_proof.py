"""Ranks, threads and devices are confirmed only by what a program was seen to do."""

import shutil
import subprocess

import pytest
from helpers import needs
from projects import Project, errors, run_of

pytestmark = [needs("cc"), pytest.mark.slow]

SOLVER = """
#include <mpi.h>
#include <stdio.h>
int main(int count, char **words) {
    if (count > 1) MPI_Init(0, 0), MPI_Finalize();
    return fputs("1.5\\n", fopen("out", "w")) < 0;
}
"""
FORTRAN = """
program solver
  use %s
  integer :: status
  call MPI_Init(status)
  call MPI_Finalize(status)
  open (7, file="out")
  write (7, *) 1.5
end program
"""
BY_NAME = "import ctypes; m = ctypes.CDLL('libmpi.so.40', 256); m.MPI_Init(0, 0); m.MPI_Finalize()"
RANKS = """
launcher: "mpiexec.openmpi -n {ranks}"
audits:
  c: &sound
    command: "{launcher} {root}/solver -parallel"
    outputs: out
    vary: {ranks: [1, 2]}
    repeats: 1
  fortran: {<<: *sound, command: "{launcher} {root}/fortran"}
  fortran08: {<<: *sound, command: "{launcher} {root}/fortran08"}
  by_name: {<<: *sound, command: '{launcher} python by_name.py; echo 1 >out', inputs: by_name.py}
  option: {<<: *sound, command: "{launcher} --tag-output {root}/solver -parallel"}
  sanitized: {<<: *sound, command: "{launcher} {root}/sanitized -parallel",
              env: {ASAN_OPTIONS: detect_leaks=0}}
  abi:
    <<: *sound
    launcher: "mpiexec -n {ranks}"
    command: "{launcher} {root}/abi -parallel"
  never_started: {<<: *sound, command: "{launcher} {root}/solver"}
  never_started_option: {<<: *sound, command: "{launcher} -q {root}/solver"}
  never_started_logged: {<<: *sound, command: "{launcher} {root}/solver; echo ok", confirm: ok}
  one_stays_out:
    <<: *sound
    command: "{launcher} sh -c 'echo 1 > out'; {launcher} {root}/solver -parallel"
  cleaned:
    <<: *sound
    command: >-
      {launcher} env -i PATH=/usr/bin OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl=self
      {root}/solver -parallel
  no_launcher: {<<: *sound, command: "{root}/solver -parallel {ranks}"}
  static: {<<: *sound, command: "{launcher} {root}/static"}
  untraced: {<<: *sound, command: "{launcher} {root}/solver", env: {REPROKIT_TRACE: "off"}}
  helpers: {<<: *sound, command: "{root}/solver -parallel", vary: {threads: [1, 2]}}
"""
SERIAL = '#include <stdio.h>\nint main(void) { return fputs("1.5\\n", fopen("out", "w")) < 0; }'


def check_of(result, what, **settings):
    (check,) = [c for c in run_of(result, **settings)["proof"]["checks"] if c["what"] == what]
    return check


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    if not all(map(shutil.which, ("mpicc.openmpi", "mpif90.openmpi", "gfortran"))):
        pytest.skip("needs Open MPI's compilers for C and Fortran")
    project = Project(tmp_path_factory.mktemp("ranks"), RANKS, by_name__py=BY_NAME)
    project.compile("solver", SOLVER, "mpicc.openmpi")
    project.compile("sanitized", SOLVER, "mpicc.openmpi", "-fsanitize=address")
    project.compile("fortran", FORTRAN % "mpi", "mpif90.openmpi")
    project.compile("fortran08", FORTRAN % "mpi_f08", "mpif90.openmpi")
    project.compile("abi", SOLVER, "mpicc", "-mpi-abi")
    project.compile("static", SERIAL, "cc", "-static")
    assert project.quick_audit() == 2
    return project


@pytest.mark.parametrize(
    "name", ["c", "fortran", "fortran08", "by_name", "option", "sanitized", "abi"]
)
def test_a_sound_run_is_confirmed_however_short(ranks, name):
    result = ranks.result(name)
    assert (result["verdict"], result["warnings"], result["headline"]) == ("identical", [], "")
    assert check_of(result, "ranks", ranks=2)["seen"] == "2 ranks in one world of 2"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("never_started", "solver is built with Open MPI, but never called MPI_Init"),
        ("never_started_option", "solver is built with Open MPI, but never called MPI_Init"),
        ("never_started_logged", "never called MPI_Init"),
        ("one_stays_out", "2 copies of sh were started, but they never joined"),
        ("cleaned", "dropped the launcher's environment variables"),
        ("no_launcher", "it was in a world of 1"),
        ("helpers", "the program ignored `threads`"),
    ],
)
def test_what_did_not_run_as_asked_is_an_error(ranks, name, message):
    assert ranks.result(name)["verdict"] == "error"
    assert message in errors(ranks.result(name))


@pytest.mark.parametrize("name", ["static", "untraced"])
def test_what_cannot_be_seen_is_unconfirmed_in_every_headline(ranks, name):
    result = ranks.result(name)
    assert (result["verdict"], result["headline"]) == ("identical", "ranks=2 is unconfirmed")
    assert "but ranks=2 is unconfirmed" in ranks.page(name).split("<h1>")[1].split("</h1>")[0]
    assert "but ranks=2 is unconfirmed" in ranks.lines(f"results/{name}/summary.md")[2]
    assert f"{name}: 1 comparison, 2 runs, ranks=2 is unconfirmed" in ranks.last.stdout


POOL = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
static void *work(void *none) { for (volatile long i = 0; i < 3000000; i++) {} return 0; }
int main(int count, char **words) {
    pthread_t threads[8];
    int size = atoi(words[1]);
    for (int i = 0; i < size; i++) pthread_create(threads + i, 0, work, 0);
    for (int i = 0; i < size; i++) pthread_join(threads[i], 0);
    return puts("1.5") < 0;
}
"""
OPENMP = (
    '#include <stdio.h>\nint main(void) {\n#pragma omp parallel\n(void)getc(stdin);\nputs("1"); }'
)
WORKERS = """
import multiprocessing, sys
with multiprocessing.Pool(int(sys.argv[1])) as pool:
    print(pool.map(sum, [range(10**7)] * 4, 1))
"""
THREADS = """
audits:
  pool: &sound
    command: "{root}/pool {threads}"
    outputs: stdout
    vary: {threads: [1, 2]}
    repeats: 1
  openmp: {<<: *sound, command: "{root}/openmp"}
  sanitized: {<<: *sound, command: "{root}/sanitized {threads}"}
  workers: {<<: *sound, command: "python workers.py {threads}", inputs: workers.py}
  logged: {<<: *sound, command: "echo on {threads} >&2; echo 1", confirm: "on {threads}"}
  fixed: {<<: *sound, command: "{root}/pool 4", repeats: 2}
  fixed_with_blas:
    <<: *sound
    command: >-
      python -c 'import numpy, hashlib, concurrent.futures as f;
      print(len(list(f.ThreadPoolExecutor(1).map(hashlib.sha256, [bytes(10**8)]))))'
  serial: {<<: *sound, command: echo 1}
  pinned: {<<: *sound, command: "{root}/openmp", env: {OMP_NUM_THREADS: 2}}
  idle_blas: {<<: *sound, command: "python -c 'import numpy; print(1)'"}
  static: {<<: *sound, command: "{root}/static {threads}"}
  idle_alone:
    command: python -c 'import threading; threading.Thread().start(); print(sum(range(10**7)))'
    vary: {threads: [2]}
  no_axis: {command: "{root}/pool 4"}
"""


@pytest.fixture(scope="module")
def threads(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("threads"), THREADS, workers__py=WORKERS)
    project.compile("pool", POOL, "cc", "-pthread")
    project.compile("static", POOL, "cc", "-pthread", "-static")
    project.compile("sanitized", POOL, "cc", "-pthread", "-fsanitize=address,undefined")
    project.compile("openmp", OPENMP, "cc", "-fopenmp")
    assert project.quick_audit() == 2
    return project


@pytest.mark.parametrize("name", ["pool", "openmp", "sanitized", "workers", "logged"])
def test_threads_that_follow_the_setting_are_confirmed(threads, name):
    result = threads.result(name)
    assert (result["verdict"], result["warnings"]) == ("identical", [])
    assert check_of(result, "threads", threads=2)["status"] == "confirmed"


@pytest.mark.parametrize("name", ["fixed", "serial", "pinned"])
def test_threads_that_ignore_it_are_an_error(threads, name):
    result = threads.result(name)
    assert (result["verdict"], "ignored `threads`" in errors(result)) == ("error", True)
    asked = [run for run in result["runs"] if run["asked"]["threads"] == 2]
    assert {run["proof"]["status"] for run in asked} == {"contradicted"}


@pytest.mark.parametrize("name", ["idle_blas", "fixed_with_blas", "static"])
def test_an_idle_pool_or_a_static_program_confirms_nothing(threads, name):
    assert check_of(threads.result(name), "threads", threads=2)["status"] != "confirmed"


def test_nor_does_an_idle_thread_in_a_run_with_no_partner(threads):
    assert check_of(threads.result("idle_alone"), "threads")["status"] == "unconfirmed"


def test_without_the_axis_a_programs_threads_are_its_own_affair(threads):
    assert threads.passed("no_axis")


DEVICES = """
audits:
  sound: &sound
    command: "{launcher} {root}/solver"
    launcher: "{root}/srun"
    outputs: out
    vary: {device: [cpu, gpu]}
    repeats: 1
  stubborn: {<<: *sound, command: "{launcher} {root}/solver always"}
  launcher_alone:
    <<: *sound
    launcher: "{root}/opening"
    command: "{launcher} sh -c 'echo 1 > out'"
  out_of_sight: {<<: *sound, launcher: "true", command: "{launcher} --far; echo 1 > out"}
"""
FAKE_GPU = """
mkdir dev && mount -t tmpfs none dev || exit 9
for name in null zero urandom random; do touch dev/$name; mount --bind /dev/$name dev/$name; done
mkdir dev/shm; ln -s /proc/self/fd dev/fd; touch dev/nvidia0; mount --rbind dev /dev || exit 9
exec "$@"
"""


def test_a_gpu_counts_only_where_the_program_itself_opened_it(tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("needs the right to mount a /dev of its own")
    project = Project(
        tmp_path,
        DEVICES,
        srun='#!/bin/sh\nCUDA_VISIBLE_DEVICES=0 exec "$@"',  # as Slurm does in a job with a GPU
        opening='#!/bin/sh\nexec 3</dev/nvidia0; "$@"',
        solver='#!/bin/sh\n[ -z "$CUDA_VISIBLE_DEVICES$1" ] || : </dev/nvidia0; echo 1 > out',
    )
    assert project.quick_audit("unshare", "--mount", "sh", "-c", FAKE_GPU, "sh") == 2
    assert project.result("sound")["verdict"] == "identical"
    assert check_of(project.result("sound"), "device", device="gpu")["status"] == "confirmed"
    assert "baseline: not run as asked: it opened a GPU" in errors(project.result("stubborn"))
    assert "never opened a GPU" in errors(project.result("launcher_alone"))
    assert "device=gpu are unconfirmed" in project.result("out_of_sight")["headline"]


@needs("ccx")
def test_calculix_that_could_not_open_its_input_gave_no_result(tmp_path):
    config = "audits: {a: {command: ccx beam}, b: {command: sh run.sh, inputs: run.sh}}"
    project = Project(tmp_path, config, run__sh="ccx beam")
    assert project.quick_audit() == 2
    for name in "ab":
        assert "could not open beam.inp, and read no other input" in errors(project.result(name))


@needs("icoFoam", "blockMesh", "mpiexec.openmpi")
def test_openfoam_without_its_option_is_no_parallel_run(tmp_path):
    config = """
    audits:
      a:
        command: "{launcher} icoFoam -help"
        launcher: "mpiexec.openmpi -n {ranks}"
        env: {WM_PROJECT_DIR: /usr/share/openfoam}
        vary: {ranks: [1, 2]}
        repeats: 1
    """
    project = Project(tmp_path, config)
    assert project.quick_audit() == 2
    assert "icoFoam is built with Open MPI, but never called MPI_Init" in errors(
        project.result("a")
    )
