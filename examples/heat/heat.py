"""Implicit heat conduction on a plate, in strips over the ranks, solved by conjugate gradients.

    python heat.py                  # needs no MPI
    mpiexec -n 3 python heat.py     # the same bits; in a used folder it resumes

It is an ordinary solver but for the lines that say `job`. Without `job.dot`, the sums of conjugate
gradients would follow the strips, and each count of ranks would give other bits.
"""

import argparse

import numpy as np

from reprokit.job import Constant, Distributed, Job

ROWS, COLUMNS = 60, 48
TOLERANCE = 1e-10


def neighbours(job: Job, strip: np.ndarray) -> np.ndarray:
    """The strip inside a frame: the rows of the ranks beside it, and zeros at the plate's edge."""
    framed = np.pad(strip, 1)
    # Even ranks talk upward first and odd ones downward, so that no rank waits for a chain.
    for side in (1, -1) if job.rank % 2 else (-1, 1):
        if 0 <= (other := job.rank + side) < job.size:
            edge = -1 if side == 1 else 0
            framed[edge, 1:-1] = job.comm.sendrecv(strip[edge], other, source=other)
    return framed


def apply(job: Job, capacity: np.ndarray, strip: np.ndarray) -> np.ndarray:
    """The matrix of a backward Euler step, times a strip."""
    u = neighbours(job, strip)

    def laplacian(rows: np.ndarray) -> np.ndarray:
        around = u[rows, 1:-1] + u[rows + 2, 1:-1] + u[rows + 1, :-2] + u[rows + 1, 2:]
        return around - 4 * u[rows + 1, 1:-1]

    parts = job.map(laplacian, np.array_split(np.arange(len(strip)), job.threads))
    return capacity * strip - np.concatenate(parts)


def step(job: Job, capacity: np.ndarray, strip: np.ndarray) -> int:
    """Advances the strip in place, and says how many iterations that took."""
    residual = capacity * strip - apply(job, capacity, strip)
    direction, norm = residual.copy(), job.dot(residual, residual)
    goal, iterations = norm * TOLERANCE**2, 0
    while norm > goal:
        image = apply(job, capacity, direction)
        length = norm / job.dot(direction, image)
        strip += length * direction
        residual -= length * image
        norm, before = job.dot(residual, residual), norm
        direction = residual + norm / before * direction
        iterations += 1
    return iterations


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--checked-round", type=int, help="compare with a serial twin that far")
    asked = parser.parse_args()
    y, x = np.meshgrid(np.arange(ROWS) / ROWS, np.arange(COLUMNS) / COLUMNS, indexing="ij")

    with Job(asked.rounds, checked_round=asked.checked_round) as job:
        rows = job.share(ROWS)
        initial = 16 * x * (1 - x) * y * (1 - y) * (1 + y)
        state = job.resume(
            {
                "T": Distributed(initial[rows], rows.start, initial.shape),
                "capacity": Constant(np.where(x + y < 1, 2.0, 5.0)),
                "iterations": 0,
            }
        )
        strip = state["T"].local
        for round in job.rounds():
            state["iterations"] = step(job, state["capacity"].value[rows], strip)
            state["heat"] = job.sum(strip)
            if job.rank == 0:
                print(f"round {round}: heat {state['heat']!r}, {state['iterations']} iterations")


if __name__ == "__main__":
    main()
