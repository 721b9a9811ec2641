"""Functions with their right gradients, written so that autograd can trace them."""

from collections.abc import Callable
from typing import NamedTuple

import autograd.numpy as np
import numpy


class Case(NamedTuple):
    f: Callable
    grad: Callable
    point: Callable
    fault: float = 5e-4


def normal(size, dtype="f8", centre=0.0, spread=1.0):
    return lambda random: random.normal(centre, spread, size).astype(dtype)


def softmax(x):
    return np.exp(x) / np.sum(np.exp(x))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_grad(x):
    gap = x[1:] - x[:-1] ** 2
    return np.append(-400 * x[:-1] * gap - 2 * (1 - x[:-1]), 0) + np.append(0, 200 * gap)


STIFF = numpy.diag(numpy.logspace(0, 5, 8)) + 0.4
WEIGHTS = numpy.random.default_rng(0).normal(size=(30, 20)).astype("f4") / 4

CASES = {
    "sin": Case(lambda x: np.sum(np.sin(x)), np.cos, normal(20)),
    "sin in float32": Case(lambda x: np.sum(np.sin(x)), np.cos, normal(20, "f4"), 0.05),
    "x^2 at 1e8": Case(lambda x: np.sum(x**2), lambda x: 2 * x, normal(3, centre=1e8)),
    "sin at 1e8": Case(lambda x: np.sum(np.sin(x)), np.cos, normal(3, centre=1e8)),
    "1e8 + sin": Case(lambda x: 1e8 + np.sum(np.sin(x)), np.cos, normal(3)),
    "1e-9 sin": Case(lambda x: 1e-9 * np.sum(np.sin(x)), lambda x: 1e-9 * np.cos(x), normal(5)),
    "exp at 1e-9": Case(lambda x: np.sum(np.exp(x)), np.exp, normal(5, spread=1e-9)),
    "log over 12 decades": Case(
        lambda x: np.sum(np.log(x)), lambda x: 1 / x, lambda random: 10 ** random.uniform(-9, 3, 9)
    ),
    "log-sum-exp": Case(lambda x: np.log(np.sum(np.exp(x))), softmax, normal(1000)),
    "Rosenbrock": Case(rosenbrock, rosenbrock_grad, normal(10)),
    "a stiff solve": Case(
        lambda b: np.sum(np.linalg.solve(STIFF, b) ** 2) / 2,
        lambda b: np.linalg.solve(STIFF.T, np.linalg.solve(STIFF, b)),
        normal(8),
    ),
    "a ReLU layer in float32": Case(
        lambda x: np.sum(np.maximum(np.dot(WEIGHTS, x), 0)),
        lambda x: np.dot(WEIGHTS.T, (np.dot(WEIGHTS, x) > 0).astype("f4")),
        normal(20, "f4"),
        0.05,
    ),
}


def wrong_gradients(case):
    """All of it too large, of the other sign, and its largest element doubled."""

    def doubled(x):
        g = numpy.array(case.grad(x))
        g[abs(g).argmax()] *= 2
        return g

    return [lambda x: case.grad(x) * (1 + case.fault), lambda x: -case.grad(x), doubled]
