"""Counts an ensemble's false alarms, and how often it finds the shift that a pass states.

python benchmarks/ensembles.py [TRIALS]
"""

import sys

import numpy as np

from reprokit.core.ensemble import judging
from reprokit.core.ensemble.reducing import Reducer
from reprokit.core.objects import to_tree

ALPHA, ROUNDS, POOL = 0.01, 6, 600


def normal(chance):
    """Independent fields, and an energy that each run conserves to rounding."""
    energy = 100 + chance.normal()
    for _ in range(ROUNDS):
        fields = {f"u{i}": chance.normal(i, 1, 30) for i in range(4)}
        yield fields | {"energy": energy * (1 + 1e-16 * chance.normal()), "mass": 7.5}


def skewed(chance):
    """Heavy tails and counts, whose statistics are far from normal."""
    for _ in range(ROUNDS):
        fields = {"flux": chance.lognormal(0, 1, 30), "hits": chance.poisson(2, 30)}
        yield fields | {"wait": chance.exponential(), "u0": chance.normal(size=30)}


def chaotic(chance):
    """Lorenz's model of 1996, from a start that is perturbed in the ninth digit."""
    x = np.sin(np.arange(12.0)) * 5 + 1e-9 * chance.normal(size=12)
    left, further, right = (np.roll(np.arange(12), by) for by in (1, 2, -1))
    for step in range(1, 150 * (ROUNDS + 10) + 1):
        x = x + 0.008 * ((x[right] - x[further]) * x[left] - x + 8)
        if step % 150 == 0 and step > 1500:
            yield {"u0": x, "energy": x @ x}


def reduced(rounds, shift=0.0):
    reducer = Reducer(())
    for number, state in enumerate(rounds):
        reducer.add(to_tree(state | {"u0": state["u0"] + shift}), str(number), None)
    return reducer.summaries()


def measure(name, pool, members, candidates, trials):
    """Draw each trial's runs from a large pool. The planted shift is of one variable's values."""
    chance = np.random.default_rng(0)
    spread = np.std([summary["u0"].statistics["mean"].value for _, summary in pool])
    alarms, found, stated = 0, 0, []
    for _ in range(trials):
        drawn = [pool[i] for i in chance.choice(POOL, members + candidates, replace=False)]
        summaries = [summary for _, summary in drawn]
        result, figures = judging.judge(summaries[:members], summaries[members:], ALPHA)
        alarms += result.verdict == "different"
        shifted = [reduced(rounds, figures.sees * spread) for rounds, _ in drawn[members:]]
        found += judging.judge(summaries[:members], shifted, ALPHA)[0].verdict == "different"
        stated.append(figures.sees)
    row = f"{alarms / trials:.1%} | {np.mean(stated):.1f} | {found / trials:.1%}"
    print(f"| {name} | {members} / {candidates} | {row} |", flush=True)


if __name__ == "__main__":
    print("| Program | Members / candidates | False alarms | Stated shift | Found |")
    for program in (normal, skewed, chaotic):
        runs = (list(program(np.random.default_rng(seed))) for seed in range(POOL))
        pool = [(rounds, reduced(rounds)) for rounds in runs]
        for sizes in ((20, 3), (10, 3)):
            measure(program.__name__, pool, *sizes, int(sys.argv[1]) if sys.argv[1:] else 400)
