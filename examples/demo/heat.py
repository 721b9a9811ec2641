"""Heat spreading on a plate, split in strips over MPI ranks and in rows over threads.

    mpiexec -n 3 python heat.py [--stale-halo]

It knows nothing of reprokit. With --stale-halo it has a real fault: from round 4 on it exchanges
halos only every other step, which changes nothing on one rank.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
from mpi4py import MPI

ROWS, COLUMNS = 192, 256
ROUNDS, STEPS_A_ROUND = 6, 60

world = MPI.COMM_WORLD
threads = int(os.environ.get("OMP_NUM_THREADS", "1"))


def initial(rows: np.ndarray) -> np.ndarray:
    """This rank's strip, with a halo row above and below it."""
    y, x = np.meshgrid(rows / ROWS, np.arange(COLUMNS) / COLUMNS, indexing="ij")
    strip = np.zeros((len(rows) + 2, COLUMNS))
    strip[1:-1] = 16 * x * (1 - x) * y * (1 - y) * (1 + y)
    return strip


def exchange_halos(strip: np.ndarray) -> None:
    above = world.rank - 1 if world.rank else MPI.PROC_NULL
    below = world.rank + 1 if world.rank + 1 < world.size else MPI.PROC_NULL
    world.Sendrecv(strip[1], above, recvbuf=strip[-1], source=below)
    world.Sendrecv(strip[-2], below, recvbuf=strip[0], source=above)


def diffuse(strip: np.ndarray, pool: ThreadPoolExecutor) -> np.ndarray:
    new = strip.copy()

    def update(rows: np.ndarray) -> None:
        first, stop = rows[0], rows[-1] + 1
        centre = strip[first:stop]
        vertical = strip[first - 1 : stop - 1, 1:-1] + strip[first + 1 : stop + 1, 1:-1]
        horizontal = centre[:, :-2] + centre[:, 2:]
        new[first:stop, 1:-1] += 0.2 * (vertical + horizontal - 4 * centre[:, 1:-1])

    list(pool.map(update, np.array_split(np.arange(1, len(strip) - 1), threads)))
    return new


def checkpoint(strip: np.ndarray, round: int) -> None:
    # The sum's order follows the strips, so its last bits depend on the number of ranks.
    energy = world.reduce(float(np.sum(strip[1:-1] ** 2)))
    strips = world.gather(strip[1:-1])
    if world.rank == 0:
        with h5py.File(f"state.{round}.h5", "w") as file:
            file["T"] = np.concatenate(strips)
            file["T"].attrs["units"] = "K"
            file["energy"] = energy


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--stale-halo", action="store_true")
    faulty = parser.parse_args().stale_halo
    strip = initial(np.array_split(np.arange(ROWS), world.size)[world.rank])
    checkpoint(strip, 0)
    with ThreadPoolExecutor(threads) as pool:
        for round in range(1, ROUNDS + 1):
            for step in range(STEPS_A_ROUND):
                if not (faulty and round >= 4 and step % 2):
                    exchange_halos(strip)
                strip = diffuse(strip, pool)
            checkpoint(strip, round)
    if world.rank == 0:
        print(f"{ROUNDS} rounds on {world.size} ranks and {threads} threads")


if __name__ == "__main__":
    main()
