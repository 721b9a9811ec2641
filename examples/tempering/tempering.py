"""Non-reversible parallel tempering on two modes that lie far apart.

    python tempering.py                  # needs no MPI
    mpiexec -n 3 python tempering.py     # the same bits; in a used folder it resumes

The replicas are the units. They stay on their ranks and swap places on the ladder, even and odd
neighbours in turn. Round r has 2^r scans, and after it the ladder is spaced anew so that all swaps
are rejected equally often.

The target is 5 * (0.3 N(-4, 0.5^2) + 0.7 N(4, 0.5^2)): log Z is 1.609 and the mean is 1.6.
"""

import argparse
import math
import time
from dataclasses import dataclass

import numpy as np

from reprokit.job import Job, NotReproducible, Unit, Units

CHAINS, WIDTH = 7, 5.0


def log_normal(x: float, mean: float, deviation: float) -> float:
    return -0.5 * ((x - mean) / deviation) ** 2 - math.log(deviation * math.sqrt(2 * math.pi))


def log_ratio(x: float) -> float:
    """Of the target to the reference, N(0, WIDTH^2)."""
    modes = math.log(1.5) + log_normal(x, -4, 0.5), math.log(3.5) + log_normal(x, 4, 0.5)
    return float(np.logaddexp(*modes)) - log_normal(x, 0, WIDTH)


@dataclass
class Replica:
    x: float


@dataclass
class State:
    replicas: Units[Replica]
    swaps: np.random.Generator
    chain_of: list[int]
    betas: np.ndarray
    log_z: float = 0.0
    mean: float = 0.0
    seconds: NotReproducible | None = None


def explore(unit: Unit[Replica], beta: float) -> float:
    """Metropolis steps at this temperature; the reference is sampled exactly."""
    replica, rng = unit.state, unit.rng
    if beta == 0:
        replica.x = rng.normal(0, WIDTH)

    def density(x: float) -> float:
        return log_normal(x, 0, WIDTH) + beta * log_ratio(x)

    for _ in range(3):
        proposal = replica.x + rng.normal() / math.sqrt(beta + WIDTH**-2)
        if rng.random() < math.exp(min(density(proposal) - density(replica.x), 0)):
            replica.x = proposal
    return log_ratio(replica.x)


def run_round(state: State, scans: int) -> None:
    replicas, gaps = state.replicas, np.diff(state.betas)
    rejections, stones = np.zeros(CHAINS - 1), np.zeros(CHAINS - 1)
    visits = {unit.index: 0.0 for unit in replicas}
    for scan in range(scans):
        found = replicas.map(lambda unit: explore(unit, state.betas[state.chain_of[unit.index]]))
        for unit in replicas:
            visits[unit.index] += unit.state.x * (state.chain_of[unit.index] == CHAINS - 1)
        holders = np.argsort(state.chain_of)
        ratios = np.array(replicas.gather(found))[holders]
        stones += np.exp(gaps * ratios[:-1])
        chances = np.exp(np.minimum(-gaps * np.diff(ratios), 0))
        rejections += 1 - chances
        for chain in range(scan % 2, CHAINS - 1, 2):
            if state.swaps.random() < chances[chain]:
                state.chain_of[holders[chain]] += 1
                state.chain_of[holders[chain + 1]] -= 1
    state.mean = replicas.sum(visits.values()) / scans
    state.log_z = float(np.log(stones / scans).sum())
    barrier = np.cumsum([0, *(rejections + 1e-3)])
    state.betas = np.interp(np.linspace(0, barrier[-1], CHAINS), barrier, state.betas)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--checked-round", type=int, help="compare with a serial twin that far")
    asked = parser.parse_args()

    with Job(asked.rounds, seed=asked.seed, checked_round=asked.checked_round) as job:
        replicas = job.units(CHAINS, lambda _, rng: Replica(rng.normal(0, WIDTH)))
        state = job.resume(State(replicas, job.rng(), [*range(CHAINS)], np.linspace(0, 1, CHAINS)))
        for round in job.rounds():
            started = time.monotonic()
            run_round(state, 2**round)
            state.seconds = NotReproducible(time.monotonic() - started)
            if job.rank == 0:
                print(f"round {round}: log Z {state.log_z!r}, mean {state.mean!r}")


if __name__ == "__main__":
    main()
