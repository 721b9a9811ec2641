"""`check_grads`: right derivatives pass, wrong ones are named, and doubt is never a pass."""

import sys
from collections import namedtuple

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defjvp, defvjp, primitive
from gradient_cases import CASES, wrong_gradients
from helpers import check_result, reasons
from probes.gradients.outcomes import outcome, said

import reprokit

X = np.array([0.3, -1.2, 2.5])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("seed", [100, 101])
def test_the_right_gradient_passes_and_the_wrong_ones_fail(name, seed):
    case = CASES[name]
    x = case.point(np.random.default_rng(seed))
    assert outcome(case.f, x, grad=case.grad, seed=seed).verdict == "close"
    for wrong in wrong_gradients(case):
        assert outcome(case.f, x, grad=wrong, seed=seed).verdict == "different"


@pytest.mark.parametrize(
    ("f", "grad", "x", "verdict", "word"),
    [
        (lambda x: x, lambda x: -1.0, 1.0, "different", "off by 2 "),
        (lambda x: 1 + 1e-9 * x, lambda x: -1e-9, 1.0, "different", "off by 2 "),
        (lambda x: 1 + 1e-9 * x, lambda x: 0.0, 1.0, "different", "off by 1 "),
        (np.sin, lambda x: np.nan, 1.0, "different", "wrong"),
        (np.cos, lambda x: -np.sin(x), np.pi, "close", "zero"),
        (lambda x: x**3, lambda x: 3 * x**2, 0.0, "close", "zero"),
        (lambda x: max(x, 0.0), lambda x: 0.0, -1.0, "close", "zero"),
        (lambda x: max(x, 0.0), lambda x: 1.0, -1.0, "different", "wrong"),
        (np.floor, lambda x: 0.0, 2.5, "close", "zero"),
        (abs, lambda x: 1.0, 1e-7, "close", "agrees"),
        (np.arccos, lambda x: -((1 - x * x) ** -0.5), 0.999999, "close", "agrees"),
        (abs, lambda x: 0.0, 0.0, "error", "kink"),
        (abs, lambda x: 1.0, 0.0, "error", "kink"),
        (lambda x: abs(x - 2) + x * x, lambda x: 2 * x, 2.0, "error", "kink"),
        (np.sign, lambda x: 0.0, 0.0, "error", "could not tell"),
        (np.sqrt, lambda x: 0.0, 0.0, "error", "not smooth and finite"),
        (np.log, lambda x: 1 / x, -1.0, "error", "NaN or infinity"),
        (lambda x: x + 1e-9 * np.random.random(), lambda x: 1.0, 1.0, "error", "noisy"),
        (lambda x: x + 1e-3 * (hash(str(x)) % 999) / 999, lambda x: 1.0, 1.0, "error", "nois"),
        (lambda x: x + 1e-7 * np.sin(1e7 * x), lambda x: 1.0, 1.0, "error", "rough"),
        (lambda x: float(np.sin(np.float32(x))), lambda x: 0.0, 1.0, "different", "off by 1 "),
        (
            lambda x: np.float32(1e8) + np.sin(x),
            lambda x: -np.cos(x),
            np.float32(1),
            "error",
            "noise",
        ),
        (lambda x: 1 / 0, lambda x: 1.0, 1.0, "error", "f raised ZeroDivisionError"),
        (np.sin, lambda x: 1 / 0, 1.0, "error", "raised ZeroDivisionError"),
        (lambda x: x * x, lambda x: 2 * x, 3, "error", "integers are not differentiated"),
    ],
)
def test_hard_cases(f, grad, x, verdict, word):
    result = outcome(f, x, grad=grad)
    assert (result.verdict, word in said(result)) == (verdict, True), said(result)


def test_the_wrong_leaf_is_named_even_beside_a_far_larger_one():
    Point = namedtuple("Point", "bias steps")
    x = {"w": [X, 2 * X], "p": Point(0.5, 3), "name": "run"}

    def f(x):
        return 1e6 * np.sin(x["w"][0]).sum() + (x["w"][1] ** x["p"].steps).sum() + x["p"].bias ** 2

    def grad(x, fault=1.0):
        w = [1e6 * np.cos(x["w"][0]), 3 * x["w"][1] ** 2 * [1, fault, 1]]
        return {"w": w, "p": Point(2 * x["p"].bias, None), "name": None}

    assert [f.path for f in reprokit.check_grads(f, x, grad=grad).findings] == [
        *("grad/w/0", "grad/w/1", "grad/p/bias")
    ]
    wrong = {"grad": lambda x: grad(x, 1.001)}
    assert reasons(outcome(f, x, **wrong)) == {"grad/w/1": "derivative"}
    assert outcome(f, x, **wrong, ignore="w/1").passed
    assert outcome(f, x, **wrong, rules=[{"match": "w/1", "rtol": 0.01}]).passed
    assert outcome(f, x, grad=grad, ignore="grad").verdict == "error"
    assert outcome(f, x, grad=grad, only="misspelt").verdict == "error"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda g: {"a": g[:, None]}, "shape"),
        (lambda g: {"a": g.astype("f4")}, "dtype"),
        (lambda g: {"a": None}, "only_in_reference"),
        (lambda g: {"a": g, "b": g}, "only_in_candidate"),
    ],
)
def test_a_derivative_of_the_wrong_form(change, reason):
    result = outcome(
        lambda x: np.sin(x["a"]).sum(), {"a": X}, grad=lambda x: change(np.cos(x["a"]))
    )
    assert (result.verdict, [*reasons(result).values()]) == ("different", [reason])


def test_a_solvers_tangent_and_adjoint_that_work_in_place():
    def step(u, back=False):
        u += 0.2 * (np.roll(u, -1 if back else 1) - u)
        return u

    def solve(u, steps):
        for _ in range(steps):
            step(u)
        return {"u": u, "heat": (u**2).sum()}

    def tangent(u, steps, v):
        u, v = solve(u, steps)["u"], solve(v, steps)["u"]
        return {"u": v, "heat": 2 * u @ v}

    def adjoint(u, steps, w, back=True):
        weight = w["u"] + 2 * w["heat"] * solve(u, steps)["u"]
        for _ in range(steps):
            step(weight, back)
        return weight

    u = np.linspace(1, 2, 50)
    result = reprokit.check_grads(solve, u, 9, argnums=0, jvp=tangent, vjp=adjoint)
    assert (result.compared, u[-1]) == (4, 2)
    result = outcome(solve, u, 9, argnums=0, jvp=tangent, vjp=lambda *x: adjoint(*x, back=False))
    assert [*reasons(result)] == ["vjp/(output u)", "vjp/(output heat)"]


def test_complex_numbers_and_where_the_conjugate_goes():
    z = X + 1j * X[::-1]
    transpose, adjoint = (lambda z, w: 2 * z * w), (lambda z, w: 2 * z.conj() * w)
    assert outcome(np.square, z, vjp=adjoint, jvp=transpose).passed
    assert outcome(np.square, z, vjp=transpose, adjoint=False).passed
    assert outcome(np.square, z, vjp=transpose).verdict == "different"
    assert outcome(np.conj, z, jvp=lambda z, v: v).verdict == "different"
    assert outcome(lambda z: (abs(z) ** 2).sum(), z, grad=lambda z: 2 * z).passed


def test_a_sweep_reports_every_failure():
    def grad(x, power, *, scale):
        return scale * power * x ** (power - 1) * (1.1 if power == 3 and scale > 1 else 1)

    arguments = reprokit.each(X, 2 * X), reprokit.each(2, 3)
    options = {"argnums": 0, "kwargs": {"scale": reprokit.each(1, 2)}, "grad": grad}
    result = outcome(lambda x, power, *, scale: scale * (x**power).sum(), *arguments, **options)
    assert result.compared == 8
    assert [*reasons(result)] == [f"argument 0=#{i}, argument 1=3, scale=2/grad" for i in (0, 1)]


def test_it_is_seeded_leaves_the_global_stream_alone_and_shows_convergence(tmp_path):
    before = np.random.get_state()[1].copy()
    results = [
        outcome(np.sin, X, jvp=lambda x, v, k=k: k * np.cos(x) * v, seed=seed)
        for k, seed in ((1, 1), (1, 1), (1, 2), (1.01, 1))
    ]
    assert results[0].to_json() == results[1].to_json()
    assert results[0].to_json()["taylor"] != results[2].to_json()["taylor"]
    assert (np.random.get_state()[1] == before).all()
    for result, order in ((results[0], 2), (results[3], 1)):
        reprokit.save(result, tmp_path / "r.json", tmp_path / "r.html")
        curve = check_result(tmp_path / "r.json")["taylor"]["jvp"]
        at = curve["steps"].index(2.0**-18)
        assert np.log(curve["remainder"][at + 1] / curve["remainder"][at]) / np.log(4) == (
            pytest.approx(order, abs=0.05)
        )
        assert "Taylor" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"framework": "autograd", "modes": []},
        {"framework": "autograd", "modes": ["reverse"]},
        {"framework": "autograd", "order": 0},
        {"framework": "tensorflow"},
        {"framework": "jax", "grad": np.cos},
        {"jvp": np.multiply, "order": 2},
        {"jvp": np.multiply, "argnums": 1},
        {"jvp": np.multiply, "argnums": ()},
        {"jvp": np.multiply, "ulp": 1},
        {"grad": np.cos},
    ],
)
def test_what_would_check_nothing_or_something_else_is_refused(options):
    with pytest.raises(reprokit.UsageError):
        reprokit.check_grads(np.sin, X, **options)


def autograd_sine(first, second):
    """A sine whose first and second derivatives are too large by these factors."""
    sin, cos = primitive(np.sin), primitive(np.cos)
    for function, slope in ((sin, lambda x: first * cos(x)), (cos, lambda x: -second * anp.sin(x))):
        defvjp(function, lambda _, x, slope=slope: lambda w: w * slope(x))
        defjvp(function, lambda v, _, x, slope=slope: v * slope(x))
    return sin, anp


def jax_sine(first, second):
    import jax

    jax.config.update("jax_enable_x64", True)
    sin, cos = (
        jax.custom_jvp(lambda x: jax.numpy.sin(x)),
        jax.custom_jvp(lambda x: jax.numpy.cos(x)),
    )
    sin.defjvps(lambda v, _, x: first * cos(x) * v)
    cos.defjvps(lambda v, _, x: -second * jax.numpy.sin(x) * v)
    return sin, jax.numpy


def torch_sine(first, second):
    torch = pytest.importorskip("torch")

    def custom(value, slope):
        class Custom(torch.autograd.Function):
            forward = staticmethod(value)
            backward = jvp = staticmethod(lambda context, v: v * slope(context.saved_tensors[0]))

            @staticmethod
            def setup_context(context, inputs, output):
                context.save_for_backward(*inputs)
                context.save_for_forward(*inputs)

        return Custom.apply

    cos = custom(lambda x: x.cos(), lambda x: -second * x.sin())
    return custom(lambda x: x.sin(), lambda x: first * cos(x)), torch


SINES = {"autograd": autograd_sine, "jax": jax_sine, "torch": torch_sine}


@pytest.fixture(autouse=True)
def jax_as_it_was():
    yield
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("framework", SINES)
def test_a_fault_of_a_twentieth_percent_is_found_at_its_order(framework):
    modes = {"modes": ["rev"] if framework == "torch" else ["fwd", "rev"], "framework": framework}
    assert outcome(SINES[framework](1, 1)[0], X, order=2, **modes).verdict == "close"
    first = outcome(SINES[framework](1.0005, 1)[0], X, framework=framework, modes=["fwd", "rev"])
    assert reasons(first) == {"fwd": "derivative", "rev": "derivative"}
    late = SINES[framework](1, 1.0005)[0]
    assert outcome(late, X, **modes).passed
    failing = reasons(outcome(late, X, order=2, **modes))
    assert [*failing] == [f"{a}.{b}" for a in modes["modes"] for b in modes["modes"]]


@pytest.mark.parametrize("framework", SINES)
@pytest.mark.slow
def test_nested_and_complex_arguments_in_every_mix_of_modes(framework):
    library = SINES[framework](1, 1)[1]

    def f(x, power):
        return {"a": library.exp(x["z"]) * x["r"], "b": library.sum(abs(x["z"]) ** power)}

    x = {"z": X[:2] + 0.5j, "r": 0.7, "unused": 5}
    result = reprokit.check_grads(
        f, x, 3, argnums=0, framework=framework, modes=("fwd", "rev"), order=2
    )
    assert {f.path.split("/")[0] for f in result.findings} == {
        *("fwd", "rev", "fwd.fwd", "fwd.rev", "rev.fwd", "rev.rev")
    }


def test_third_order():
    result = reprokit.check_grads(anp.tanh, 0.4, framework="autograd", modes=["rev"], order=3)
    assert any(finding.path.startswith("rev.rev.rev") for finding in result.findings)


def test_jax_in_float32_and_a_missing_mode():
    import jax

    sin = jax.custom_vjp(lambda x: jax.numpy.sin(x))
    sin.defvjp(lambda x: (sin(x), x), lambda x, w: (w * jax.numpy.cos(x),))
    result = reprokit.check_grads(sin, X, framework="jax")
    assert "narrowed" in result.warnings[0]
    assert {f.path: f.verdict for f in result.findings} == {"fwd": "ignored", "rev": "close"}
    assert reasons(outcome(sin, X, framework="jax", modes=["fwd", "rev"])) == {"fwd": "raised"}
    assert outcome(sin, jax.numpy.array(X), vjp=lambda x, w: w * jax.numpy.cos(x)).passed


def test_a_torch_network_in_float32_and_a_detached_part():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = (
        torch.nn.Linear(5, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.ReLU(True),
        torch.nn.Linear(8, 3),
    )
    net, x = torch.nn.Sequential(*layers), torch.randn(6, 5)

    def loss(weights):
        return torch.func.functional_call(net, weights, x).square().mean()

    weights = dict(net.named_parameters())
    assert outcome(loss, weights, framework="torch", modes="rev").verdict == "close"
    cut = outcome(
        lambda w: loss(w | {"3.bias": w["3.bias"].detach()}),
        weights,
        framework="torch",
        modes="rev",
    )
    assert reasons(cut) == {"rev/3.bias": "derivative"}


@pytest.mark.parametrize(
    ("f", "grad", "x"),
    [
        (lambda x: (x * np.log(x)).sum(), lambda x: np.log(x) + 1, np.float32([1e-5, 0.3, 0.7])),
        (lambda x: np.sqrt(x).sum(), lambda x: 0.5 / np.sqrt(x), np.array([1e-16, 0.3, 0.7])),
    ],
)
def test_a_tiny_element_at_the_edge_of_the_domain_is_checked_too(f, grad, x):
    assert outcome(f, x, grad=grad).verdict != "different"
    assert outcome(f, np.where(x < 0.1, 30 * x, x), grad=grad).verdict == "close"
    assert outcome(f, x, grad=lambda x: grad(x) * (x > 0.1)).verdict == "different"


def test_what_float32_cannot_resolve_is_neither_passed_nor_blamed():
    x = X.astype("f4")
    for seed in range(5):
        swamped = outcome(
            lambda x: np.float32(1e5) + np.sin(x).sum(), x, grad=np.zeros_like, seed=seed
        )
        assert not swamped.passed
        assert (
            outcome(np.sin, x + 1e4, jvp=lambda x, v: np.cos(x) * v, seed=seed).verdict == "error"
        )


def test_nothing_that_may_hold_numbers_is_passed_over():
    class Mesh:
        points = X

    def f(x):
        return np.sin(x["u"]).sum() + x["mesh"].points.sum()

    x, grad = {"u": X, "mesh": Mesh()}, lambda x: {"u": np.cos(x["u"]), "mesh": 99.0}
    assert reasons(outcome(f, x, grad=grad)) == {"mesh": "could_not_tell"}
    assert outcome(f, x, grad=grad, ignore="mesh").passed
    assert "float32 or float64" in said(outcome(np.sin, X.astype("f2"), jvp=np.multiply))


def test_the_frameworks_own_containers():
    import jax

    class Box:
        def __init__(self, inside):
            self.inside = inside

    jax.tree_util.register_pytree_node(Box, lambda box: ([box.inside], None), lambda _, x: Box(*x))
    sin = jax_sine(2, 1)[0]
    result = outcome(lambda x, box: x * sin(box.inside), X, Box(X), framework="jax", modes="rev")
    assert reasons(result) == {"rev/1/0": "derivative"}
    sin = torch_sine(2, 1)[0]
    result = outcome(lambda x: (x.sum(), sin(x).max(0)), X, framework="torch", modes="rev")
    assert reasons(result) == {"rev/(output 1 0)": "derivative"}
