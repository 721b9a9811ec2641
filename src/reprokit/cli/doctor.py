"""`reprokit doctor`, which says what is installed here and tries the launcher."""

from __future__ import annotations

import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from reprokit import __version__
from reprokit.audit.placeholders import fill
from reprokit.cli import subparser
from reprokit.core.numerics import extension
from reprokit.formats.registry import BUILT_IN
from reprokit.launch import environment, machine, process
from reprokit.report import terminal

_PYTHON = f"{shlex.quote(sys.executable)} -P -c"
_LIBRARY = "from mpi4py import MPI; print(MPI.Get_library_version().splitlines()[0])"
_HELLO = "from mpi4py import MPI; print(f'{MPI.COMM_WORLD.allreduce(1)};', end='')"


def main(arguments: Sequence[str]) -> int:
    parser = subparser("doctor", "reprokit doctor --launcher 'srun --mpi=pmi2 -n {ranks}'")
    parser.add_argument(
        "--launcher", default=environment.DEFAULT_LAUNCHER, help="the MPI launcher to try"
    )
    launcher = fill(parser.parse_args(arguments).launcher, {"ranks": "2", "threads": "1"})
    variables = environment.for_layout(2, 1, None)
    terminal.show(_findings(launcher, variables))
    output, problem = _try(f"{launcher} {_PYTHON} {shlex.quote(_HELLO)}", variables)
    if not problem and output != "2;2;":
        problem = (
            f"did not start two ranks in one MPI world: they gave the world sizes {output!r}; use "
            "the launcher of the MPI that mpi4py loads"
        )
    terminal.show([("hello", f"`{launcher}` {problem or 'started two ranks in one world'}")])
    return 2 if problem else 0


def _findings(launcher: str, variables: dict[str, str]) -> Iterator[terminal.Row]:
    """Yield a row each for the MPI, launcher, Slurm, GPUs, readers and kernel that are here."""

    def described(program: str) -> str:
        path = shutil.which(program, path=variables["PATH"])
        if not path:
            return f"no {program} on PATH"
        lines = _try(f"{shlex.quote(path)} --version", variables)[0].splitlines()
        return f"{path} ({' '.join(' '.join(lines[:2]).split())})" if lines else path

    library, problem = _try(f"{_PYTHON} {shlex.quote(_LIBRARY)}", variables)
    no_mpi = "mpi4py finds no MPI library; load your cluster's, or install the extra [mpich]"
    missing = {name: known.extra for name, known in BUILT_IN.items() if not known.installed}
    yield "reprokit", f"{__version__} on Python {sys.version.split()[0]}"
    yield "MPI", no_mpi if problem else " ".join(library.strip("\0").split())
    yield "launcher", described((launcher.split() or ["mpiexec"])[0])
    yield "Slurm", described("sbatch")
    yield "GPUs", machine.missing_gpu(variables) or ", ".join(machine.gpu_files()) or "present"
    yield "readers", ", ".join(sorted(BUILT_IN.keys() - missing.keys()))
    if missing:
        yield "", "missing: " + ", ".join(f"{name} (extra [{e}])" for name, e in missing.items())
    yield "kernel", extension.KERNEL


def _try(command: str, variables: dict[str, str]) -> tuple[str, str | None]:
    """Run a command, and return its output and what went wrong, if anything."""
    with tempfile.TemporaryDirectory() as folder:
        logs = (Path(folder, "stdout"), Path(folder, "stderr"))
        problem = process.execute(command, Path(folder), variables, logs, timeout=60).problem
        output, errors = (log.read_text(errors="replace").strip() for log in logs)
    if problem:
        return output, f"{problem}: {' '.join(errors.split())[-300:]}"
    return output, None
