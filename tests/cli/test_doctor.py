from helpers import needs

from reprokit.cli import main


@needs("mpiexec")
def test_it_tries_two_ranks(capsys):
    assert main(["doctor"]) == 0
    said = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert "MPICH" in said["MPI"]
    assert "hdf5" in said["readers"]
    assert said["hello"].endswith("started two ranks in one world")


def test_a_launcher_that_starts_no_world_fails(capsys):
    assert main(["doctor", "--launcher", "env"]) == 2
    assert "use the launcher of the MPI that mpi4py loads" in capsys.readouterr().out
