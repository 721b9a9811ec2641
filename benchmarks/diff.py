"""Times `reprokit diff` beside its peers, in turn, and prints a table in Markdown."""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from workloads import Pair, pair_of


class Race(NamedTuple):
    title: str
    peer: str
    command: str
    target: float | None = None
    options: str = "--rtol 1e-9"
    status: int = 0
    launcher: str = ""


def python(code: str) -> str:
    return shlex.join([sys.executable, "-c", code])


CDO = "cdo diffn", "cdo -s diffn,abslim=1e-7"
READ = "reading the bytes", "sh -c 'find \"$@\" -type f -exec cat {} +' -"
DEEPDIFF = (
    "import deepdiff, pickle, sys; sides = [pickle.load(open(p, 'rb')) for p in sys.argv[1:]]; "
    "sys.exit(bool(deepdiff.DeepDiff(*sides, math_epsilon=1e-9)))"
)
RACES = {
    "w1": Race("W1 1 GiB of float64, identical", "cmp", "cmp", 1.2),
    "w2": Race("W2 the same, noisy", *CDO, 0.5),
    "w3": Race("W3 float32, noisy", CDO[0], "cdo -s diffn,abslim=1e-3", 0.5, "--rtol 1e-5"),
    "w4": Race("W4 256 MiB in gzip, identical", *CDO, 0.35),
    "w5": Race("W5 the same, noisy", *CDO, 0.35),
    "w6": Race("W6 20,000 small datasets", "h5diff", "h5diff -p 1e-9", 1.0, status=1),
    "w7": Race("W7 100 MB of text, noisy", "numdiff", "numdiff -q -r 1e-9", 1 / 50),
    "w8": Race("W8 200,000 pickled scalars", "DeepDiff", python(DEEPDIFF), 1 / 20),
    "w9": Race("W9 64 values", "`import h5py`", python("import h5py"), 1.6),
    "fails": Race("W2 with no tolerance, so failing", CDO[0], "cdo -s diffn", None, "", status=1),
    "mpi": Race("W2 on 2 MPI ranks", *CDO, None, "--rtol 1e-9 --mpi", launcher="mpiexec -n 2"),
    "csv": Race("W7 as CSV", *READ),
    "npy": Race("W2 as npy", *READ),
    "zarr": Race("W2 as Zarr, in zstd", *READ),
    "adios": Race("W2 as ADIOS2", *READ),
    "key": Race("`key` on 10 million rows", *READ, options="--rtol 1e-9 --key id"),
}


def timed(command: str, pair: Pair, status: int) -> tuple[float, float]:
    """Seconds, and the MiB of its largest process. The files are read first, into the cache."""
    subprocess.run([*shlex.split(READ[1]), *pair], stdout=subprocess.DEVNULL, check=True)
    with tempfile.NamedTemporaryFile("r") as usage:
        words = ["time", "--quiet", "--format=%M", f"--output={usage.name}", *shlex.split(command)]
        started = time.perf_counter()
        ended = subprocess.run([*words, *pair], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        seconds = time.perf_counter() - started
        if ended.returncode != status:
            sys.exit(f"`{command}` gave {ended.returncode}, not {status}: {ended.stderr.decode()}")
        return seconds, int(usage.read()) / 1024


def row(race: Race, pair: Pair, tries: int) -> str:
    ours, theirs = [], []
    for _ in range(tries):
        ours.append(timed(f"{race.launcher} reprokit diff {race.options}", pair, race.status))
        if sum(theirs) < 30:
            theirs.append(timed(race.command, pair, race.status)[0])
    seconds, peer = statistics.median(run[0] for run in ours), statistics.median(theirs)
    cells = [race.title, f"{seconds:.2f}", f"{max(run[1] for run in ours):.0f}", race.peer]
    cells += [f"{peer:.2f}", f"{seconds / peer:.3g}", f"{race.target or ''}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the pairs are kept: 14 GiB for all")
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--scale", type=float, default=1, help="of the pairs that are written")
    parser.add_argument("--tries", type=int, default=15)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Workload, each side | Seconds | MiB | Peer | Its seconds | Ratio | Goal |")
    print("|---" * 7 + "|")
    for name in options.only:
        pair = pair_of("w2" if name in ("mpi", "fails") else name, options.folder, options.scale)
        print(row(RACES[name], pair, options.tries), flush=True)
