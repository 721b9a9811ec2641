"""Three small computations with SciPy. Its environment holds SciPy, and nothing of reprokit."""

import json
import sys

import numpy as np
from scipy import integrate, optimize


def simpson() -> dict:
    """An even number of points leaves the rule an interval over."""
    x = np.linspace(0, 1, 10)
    return {"integral": float(integrate.simpson(x**2, x=x))}


def nnls() -> dict:
    """Scaling both sides leaves the solution as it was, or should."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(30, 10)), rng.normal(size=30)
    return {"x": optimize.nnls(a * 1e-8, b * 1e-8)[0].tolist()}


def solve_ivp() -> dict:
    def lotka_volterra(_: float, y: np.ndarray) -> list:
        return [1.5 * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]]

    return {"y": integrate.solve_ivp(lotka_volterra, (0, 15), [10, 5]).y.tolist()}


with open("answer.json", "w") as file:
    json.dump({f.__name__: f for f in (simpson, nnls, solve_ivp)}[sys.argv[1]](), file)
