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
    pair: str | None = None
    """The workload, if it does not have the race's own name."""
    peer_status: int | None = None
    """If it is not that of reprokit."""


def python(code: str) -> str:
    return shlex.join([sys.executable, "-c", code])


CDO = "cdo diffn", "cdo -s diffn,abslim=1e-7"
READ = "reading the bytes", "sh -c 'find \"$@\" -type f -exec cat {} +' -"
NUMDIFF = "numdiff", r"""numdiff -q -s ' \t\n,:"<>[]{}' -r 1e-9"""
DIFF = "`diff -rq`", "diff -rq"
DEEPDIFF = """
import deepdiff, sys, {0}
sides = [{0}.load(open(path, "rb")) for path in sys.argv[1:]]
sys.exit(bool(deepdiff.DeepDiff(*sides, math_epsilon=1e-9)))
"""
ZARR = """
import sys, zarr
for path in sys.argv[1:]:
    array = zarr.open_array(path, mode="r")
    for number in range(array.shape[0]):
        array[number]
"""
ADIOS = """
import sys
sys.modules["torch"] = None  # which adios2 would take seconds to import
import adios2
for path in sys.argv[1:]:
    with adios2.FileReader(path) as file:
        count, *plane = file.inquire_variable("field").shape()
        for number in range(count):
            file.read("field", [number, 0, 0], [1, *plane])
"""
LOG = "numdiff", r"numdiff -q -s ' \t\n,' -r 1e-9"
JSON = "DeepDiff", python(DEEPDIFF.format("json"))
RACES = {
    "w1": Race("W1 1 GiB of float64, identical", "cmp", "cmp", 1.0),
    "w2": Race("W2 the same, noisy", *CDO, 0.45),
    "w3": Race("W3 float32, noisy", CDO[0], "cdo -s diffn,abslim=1e-3", 0.5, "--rtol 1e-5"),
    "w4": Race("W4 256 MiB in gzip, identical", *CDO, 0.35),
    "w5": Race("W5 the same, noisy", *CDO, 0.35),
    "w6": Race("W6 20,000 small datasets", "h5diff", "h5diff -p 1e-9", 1.0, status=1),
    "w7": Race("W7 100 MB of text, noisy", "numdiff", "numdiff -q -r 1e-9", 1 / 50),
    "w8": Race("W8 200,000 pickled scalars", "DeepDiff", python(DEEPDIFF.format("pickle")), 1 / 20),
    "w9": Race("W9 64 values", "`import h5py`", python("import h5py"), 1.6),
    "w10": Race("W10 a log of 28 MB, one line in four noisy", *LOG, 0.33),
    "copy": Race("That log against its copy", *LOG),
    "w11": Race("W11 5 MB of JSON records, noisy", *JSON, 0.1),
    "w12": Race("W12 20,000 small npy files, 1% noisy", *DIFF, 10, peer_status=1),
    "zarr": Race("W2 as Zarr, in zstd", "zarr, only reading", python(ZARR), 1.2),
    "adios": Race("W2 as ADIOS2", "adios2, only reading", python(ADIOS), 1.2),
    "npy": Race("W2 as npy", *READ),
    "mpi": Race(
        "W2 on 2 MPI ranks", *CDO, options="--rtol 1e-9 --mpi", launcher="mpiexec -n 2", pair="w2"
    ),
    "csv": Race("W7 as CSV", *READ),
    "words": Race("16 MB of CSV with a column of words, noisy", *NUMDIFF),
    "jsonl": Race("20 MB of JSON Lines, noisy", *NUMDIFF),
    "xml": Race("20 MB of XML, noisy", *NUMDIFF),
    "key": Race("`key` on 10 million rows", *READ, options="--rtol 1e-9 --key id"),
    "fails": Race(
        "W2 with no tolerance, so failing", CDO[0], "cdo -s diffn", options="", status=1, pair="w2"
    ),
    "fields": Race(
        "W11 with no tolerance, so failing", *JSON, options="", status=1, pair="w11", peer_status=0
    ),
    "tables": Race("A log with 4,000 tables of one row, noisy", *LOG),
    "texts": Race("2,000 small text files, 1% noisy", *DIFF, peer_status=1),
}


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    mib: float
    """Of the largest process."""


def timed(command: str, pair: Pair, status: int) -> Usage:
    """Run a command on a pair. The files are read first, into the cache."""
    subprocess.run([*shlex.split(READ[1]), *pair], stdout=subprocess.DEVNULL, check=True)
    with tempfile.NamedTemporaryFile("r") as usage:
        timer = ["time", "--quiet", "--format=%U %S %M", f"--output={usage.name}"]
        words = [*timer, *shlex.split(command), *pair]
        started = time.perf_counter()
        ended = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        seconds = time.perf_counter() - started
        if ended.returncode != status:
            sys.exit(f"`{command}` gave {ended.returncode}, not {status}: {ended.stderr.decode()}")
        user, system, kib = map(float, usage.read().split())
        return Usage(seconds, user + system, kib / 1024)


def summary(runs: list[Usage]) -> Usage:
    seconds, cpu_seconds, mib = zip(*runs, strict=True)
    return Usage(statistics.median(seconds), statistics.median(cpu_seconds), max(mib))


def row(race: Race, pair: Pair, tries: int) -> str:
    ours, theirs = [], []
    peer_status = race.status if race.peer_status is None else race.peer_status
    for _ in range(tries):
        if sum(run.seconds for run in ours) < 30:
            ours.append(timed(f"{race.launcher} reprokit diff {race.options}", pair, race.status))
        if sum(run.seconds for run in theirs) < 30:
            theirs.append(timed(race.command, pair, peer_status))
    own, peer = summary(ours), summary(theirs)
    cells = [race.title, f"{own.seconds:.2f}", f"{own.cpu_seconds:.2f}", f"{own.mib:.0f}"]
    cells += [race.peer, f"{peer.seconds:.2f}", f"{peer.cpu_seconds:.2f}"]
    cells += [f"{own.seconds / peer.seconds:.3g}", f"{race.target or ''}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the pairs are kept: 14 GiB for all")
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--scale", type=float, default=1, help="of the pairs that are written")
    parser.add_argument("--tries", type=int, default=15)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Workload | Seconds | CPU | MiB | Peer | Its seconds | Its CPU | Ratio | Goal |")
    print("|---" * 9 + "|")
    for name in options.only:
        pair = pair_of(RACES[name].pair or name, options.folder, options.scale)
        print(row(RACES[name], pair, options.tries), flush=True)
