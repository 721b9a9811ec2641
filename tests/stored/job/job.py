"""The job whose checkpoints are stored. Its argument is the last round."""

import sys

import numpy as np

from reprokit.job import Constant, Distributed, Job, NotReproducible

with Job(rounds=int(sys.argv[1]), seed=7) as job:
    walkers = job.units(2, lambda index, rng: np.full(2, float(index)))
    field = Distributed(np.arange(4.0), (0,), (4,))
    fresh = {"walkers": walkers, "field": field, "total": 0.0}
    state = job.resume(fresh | {"grid": Constant(np.arange(3)), "took": NotReproducible(0.5)})

    def move(unit):
        unit.state += unit.rng.integers(100)
        return unit.state.sum()

    for _ in job.rounds():
        field.local *= 2
        state["total"] += walkers.sum(walkers.map(move))
