"""`--jobs` and `--mpi`: the same bits from any number of workers, and no hanging."""

import json
import os
import sys

import h5py
import numpy as np
import pytest
from helpers import check_result
from projects import Project

import reprokit
from reprokit.core.parallel import workers

# Everything is worth a fork, and a leaf of two blocks is large.
EAGER = """
    import os, sys
    from reprokit import cli
    from reprokit.core.parallel import blockwise, distribution
    distribution.WORTH_A_FORK, distribution.LARGE_LEAF = 0, 500_000
    rank, read = os.environ.get("PMI_RANK", "0"), blockwise._read

    def noted(array, block, side):
        with open(f"reads.{rank}.{os.getpid()}", "a") as file:
            print(block.stop - block.start, file=file)
        if (fault := os.environ.get("FAULT")) and rank == "1" and array.size > 10**6:
            exec(fault)
        return read(array, block, side)

    blockwise._read = noted
    cli.run()
"""
DIFF = [sys.executable, "eager.py", "diff", "a", "b", "--json", "r.json", "--rules", "rules.yaml"]


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("sides"), np.random.default_rng(1)
    field = random.normal(size=(9, 300, 500))
    for side in "ab":
        (here := folder / side).mkdir()
        if side == "b":
            field = field * (1 + 2e-16 * random.integers(-3, 4, field.shape))
            field[7, 100:103] += 1
        np.save(here / "large.npy", field)
        np.savetxt(here / "table.txt", field[7, :, :9])
        with h5py.File(here / "state.h5", "w") as file:
            file.create_dataset("gzip", data=field[4:], compression=1, chunks=(1, 150, 500))
            file["scaled"] = field[4:].astype("f4")
            for i in range(80):
                file[f"small/{i // 40}/{i}"] = field[7, 99:102, i]
            file["small/0/up"], file["small/1/across"] = file["small"], file["small/0"]
            file["last"] = 1.0
    return folder


@pytest.fixture
def project(tmp_path, sides):
    rules = "[{rtol: 1e-12}, {match: scaled, scaled: 1e-3}, {match: '79', ignore: yes}]"
    for side in "ab":
        (tmp_path / side).symlink_to(sides / side)
    return Project(tmp_path, eager__py=EAGER, rules__yaml=rules)


def outcome(project, *command):
    """The status, the text and the JSON; and how many values each process read."""
    status, reads = project.run(*command), []
    for path in sorted(project.folder.glob("reads.*")):
        reads.append(sum(map(int, path.read_text().split())))
        path.unlink()
    return (status, project.last.stdout, (project / "r.json").read_text()), reads


@pytest.mark.slow
def test_the_result_has_the_same_bits_for_any_workers(project):
    serial, (total,) = outcome(project, *DIFF, "--jobs", "1")
    result = check_result(project / "r.json")
    findings = {finding["path"]: finding for finding in result["findings"]}
    assert (serial[0], result["warnings"], result["errors"]) == (1, [], 0)
    assert findings["large.npy"]["mismatches"] == 1500
    assert findings["large.npy"]["clues"]["bands"] == [[100, 103]]
    assert sum("clues" in finding for finding in findings.values()) == 30
    for jobs in "25":
        parallel, reads = outcome(project, *DIFF, "--jobs", jobs)
        assert (parallel, len(reads) > 1) == (serial, True)
    for ranks, jobs in ("12", "21", "32", "71"):
        shared, reads = outcome(project, "mpiexec", "-n", ranks, *DIFF, "--mpi", "--jobs", jobs)
        assert (shared, len(reads)) == (serial, int(ranks))
        assert max(reads) < 1.8 * total / int(ranks)
    project.env["REPROKIT_KERNEL"] = "numpy"
    assert outcome(project, *DIFF)[0] == serial


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise OSError('lost the disk')", "lost the disk"),
        ("raise KeyboardInterrupt", "rank 1 failed"),
        ("raise SystemExit(0)", "rank 1 failed"),
    ],
)
def test_a_failure_on_one_rank_ends_all_with_2(project, fault, said):
    project.env["FAULT"] = fault
    each = ["sh", "-c", '"$@"; echo $? >status.$PMI_RANK', "-", *DIFF, "--only", "large.npy"]
    project.run("mpiexec", "-n", "3", *each, "--mpi")
    assert [project.lines(f"status.{rank}") for rank in range(3)] == [["2"]] * 3
    assert (project.last.stdout + project.last.stderr).count(said) == 1
    assert check_result(project / "r.json")["verdict"] == "error"


@pytest.mark.parametrize("other", [None, np.ones(3), np.ones(10**6)])
def test_ranks_that_do_not_see_the_same_files(tmp_path, other):
    project = Project(tmp_path)
    for node, values in (("near", np.ones(900_000)), ("far", other)):
        (tmp_path / node).mkdir()
        for name in "ab" if values is not None else "":
            np.save(tmp_path / node / name, values)
    command = ["reprokit", "diff", "a.npy", "b.npy", "--mpi"]
    assert project.run("mpiexec", "-wdir", "near", *command, ":", "-wdir", "far", *command) == 2
    assert "the ranks do not read the same" in project.last.stderr


def test_a_launcher_of_another_mpi_is_refused(project):
    project.env |= {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}
    reprokit.save(reprokit.diff(1, 1), project / "r.json")  # an earlier pass
    assert project.run(*DIFF, "--mpi") == 2
    assert "a world of its own" in project.last.stderr
    assert json.loads((project / "r.json").read_text())["verdict"] == "error"


def test_what_a_lost_fork_had_is_compared_all_the_same(project):
    serial, _ = outcome(project, *DIFF, "--jobs", "1")
    project.edit("eager.py", "cli.run()", "os.register_at_fork(after_in_child=os.abort); cli.run()")
    assert outcome(project, *DIFF, "--jobs", "3")[0] == serial


@pytest.mark.parametrize("jobs", [0, -1, 1.5, "2"])
def test_jobs_must_be_a_count(jobs):
    with pytest.raises(reprokit.UsageError, match="whole number"):
        reprokit.diff([1], [1], jobs=jobs)


def test_threads_raise_the_earliest_error_and_never_end_in_silence():
    def work(number):
        if number in (40, 41, 70):
            raise StopIteration(number)

    with workers.using(workers.Workers(4)), pytest.raises(StopIteration, match="40"):
        workers.each(work, range(100))


def test_the_default_follows_the_cores_that_may_be_used():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
        assert workers.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("kernel", "said"), [("", "(C kernel)"), ("numpy", "(NumPy kernel)")])
def test_the_version_names_the_kernel(tmp_path, kernel, said):
    project = Project(tmp_path, env={"REPROKIT_KERNEL": kernel})
    assert project.run("reprokit", "--version") == 0
    assert said in project.last.stdout


@pytest.mark.long
def test_an_audit_compares_over_mpi(tmp_path, sides):
    config = f"""
        audits:
          shared:
            command: cp {sides}/{{side}}/large.npy .
            vary: {{side: [a, b]}}
            repeats: 1
            comparing: {{ranks: 2}}
        diffs:
          threads: {{reference: {sides}/a, candidate: {sides}/b, comparing: {{threads: 2}}}}
          ranks: {{reference: {sides}/a, candidate: {sides}/b, comparing: {{ranks: 3}}}}
          short:
            {{reference: {sides}/a, candidate: {sides}/b, comparing: {{ranks: 2, launcher: env}}}}
    """
    project = Project(tmp_path, config)
    assert project.audit() == 1
    (comparison,) = project.result("shared")["comparisons"]
    assert comparison["first_failure"]["index"][0] == 7
    assert project.result("ranks")["findings"] == project.result("threads")["findings"]
    assert project.result("ranks")["errors"] == 0
    assert "the launcher gave 1" in project.result("short")["findings"][0]["message"]
