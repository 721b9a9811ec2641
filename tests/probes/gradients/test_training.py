"""`check_grads` on the path that training takes: layouts, values, large leaves and modules."""

import collections

import autograd
import autograd.builtins
import autograd.numpy as anp
import numpy as np
import pytest
from helpers import reasons
from planted_gradients import PLANTS, Plant
from probes.gradients.outcomes import outcome, said

X = np.array([0.3, -1.2, 2.5])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_torch(torch, plant, **options):
    x = torch.from_numpy(plant.point(np.random.default_rng(0)))
    return outcome(plant.in_torch(), x, framework="torch", modes="rev", **options)


@pytest.mark.parametrize("name", PLANTS)
def test_sound_rules_pass_and_planted_faults_fail(torch, name):
    result = in_torch(torch, PLANTS[name])
    assert result.passed == PLANTS[name].is_sound, said(result)


@pytest.mark.parametrize(
    ("name", "place", "words"),
    [
        ("a wrong value", "rev/(value)", "0.001 in 12 of 12 elements"),
        ("ignores the cotangent's strides", "rev/(strided cotangent)", "is off by"),
        ("writes to what it saved", "rev/(second backward)", "is off by"),
        ("cannot take an undefined cotangent", "rev/(undefined cotangent)", "TypeError"),
        ("a small element of a sum 5% too large", "rev", "in the input's element [5]"),
    ],
)
def test_the_fault_is_named_and_can_be_set_aside(torch, name, place, words):
    result = in_torch(torch, PLANTS[name])
    assert ([*reasons(result)], words in said(result)) == ([place], True), said(result)
    assert in_torch(torch, PLANTS[name], ignore=place).passed == (place != "rev")


def test_a_backward_that_cannot_build_a_graph_is_sound_at_order_one(torch):
    def in_numpy(x, w):
        return torch.from_numpy(w.numpy() * np.cos(x.numpy()))

    def into_a_buffer(x, w):
        return torch.mul(w, x.cos(), out=torch.empty_like(w))

    assert in_torch(torch, Plant(backward=in_numpy)).passed
    assert in_torch(torch, Plant(backward=into_a_buffer)).passed


def test_a_backward_that_differs_with_a_graph_is_found_at_order_two(torch):
    plant = Plant(backward=lambda x, w: w * x.cos() + torch.is_grad_enabled())
    assert in_torch(torch, plant).passed
    assert "rev.rev/(value)" in reasons(in_torch(torch, plant, order=2))


def test_every_call_gets_the_strides_that_were_given(torch):
    seen = set()
    x = torch.linspace(1, 2, 24, dtype=torch.float64).view(4, 6)[1:, ::2].t()

    def f(x):
        seen.add((x.stride(), x.storage_offset()))
        return x.sin_()

    assert outcome(f, x, framework="torch", modes=["fwd", "rev"]).passed
    assert seen == {((2, 6), 6)}
    assert outcome(torch.sin, x[:1].expand(2, 3), framework="torch").passed


@pytest.mark.parametrize("view", [np.transpose, lambda x: x[::-1, ::2]])
def test_a_gradient_by_hand_that_ignores_strides(view):
    x = view(np.linspace(1, 2, 12).reshape(3, 4))

    def as_stored(x):
        return np.cos(x if x.flags.c_contiguous else x[::-1])

    assert outcome(lambda x: np.sin(x).sum(), x, grad=np.cos).passed
    assert outcome(lambda x: np.sin(x).sum(), x, grad=as_stored).verdict == "different"


def test_the_value_that_a_rule_of_jax_returns():
    import jax

    x = X.astype("f4")
    shifted = outcome(Plant(value_shift=0.5).in_jax(), x, framework="jax")
    assert reasons(shifted) == {"rev/(value)": "derivative"}
    for value, failing in ((lambda x: 2 * jax.numpy.sin(x), ["fwd/(value)"]), (other_sine, [])):
        f = jax.custom_jvp(lambda x: jax.numpy.sin(x))
        f.defjvp(lambda x, v, value=value: (value(x[0]), jax.numpy.cos(x[0]) * v[0]))
        assert [*reasons(outcome(f, x, framework="jax", modes="fwd"))] == failing


def other_sine(x):
    return np.cos(np.pi / 2 - np.asarray(x))


@pytest.mark.parametrize("tail", [0, -1])
def test_a_wrong_tail_of_a_large_leaf(tail):
    x = np.random.default_rng(0).normal(size=300_000).astype("f4")

    def grad(x):
        return np.append(x[:-16], tail * x[-16:]) * np.float32(2 / x.size)

    assert outcome(lambda x: np.mean(x * x), x, grad=grad, seed=1).verdict == "different"


def test_a_vjp_that_leaves_out_the_last_of_many_outputs():
    x, data = np.float32([0.5]), np.ones((100_000, 1), "f4")
    assert outcome(lambda x: data * x, x, vjp=lambda x, w: (data * w).sum(0)).passed
    result = outcome(
        lambda x: data * x, x, vjp=lambda x, w: w[:-1].sum(0, float).astype("f4") + 0.98 * w[-1]
    )
    assert "in the output's last" in said(result)


def test_a_jvp_that_is_wrong_in_a_small_output():
    scale = np.array([1e9, 1, 1e9])
    result = outcome(
        lambda x: scale * np.sin(x), X, jvp=lambda x, v: (scale + 0.01) * np.cos(x) * v
    )
    assert (result.verdict, "in the output's" in said(result)) == ("different", True)


def test_a_pass_says_how_large_a_fault_it_may_have_missed():
    x = np.linspace(1, 2, 5000, dtype="f4")
    result = outcome(lambda x: (x * x).sum(), x, rtol=0.05, grad=lambda x: 2 * x)
    assert (result.verdict, "may be missed" in result.warnings[0]) == ("close", True)
    result = outcome(lambda x: (x * x).sum(), X, grad=lambda x: 2 * x)
    assert (result.warnings, "may be missed if it is below" in said(result)) == ([], True)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: autograd.builtins.list((x, 2 * x)), 1.0),
        (lambda x: {"a": autograd.builtins.dict({"b": autograd.builtins.tuple((x, x))})}, 1.0),
        (anp.gradient, np.arange(16.0).reshape(4, 4) ** 2),
        (anp.linalg.eigh, np.diag(X) + 0.1),
        (lambda b: anp.append(np.ones((1, 2)), b, axis=0), [[7.0, 8.0]]),
        (lambda p: anp.append(p["a"], p["b"]), {"a": X, "b": (1.0, 2.0)}),
        (lambda p: p["a"][0] * p["a"][1], collections.UserDict(a=collections.deque([X, 2.0]))),
    ],
)
def test_containers_as_arguments_and_outputs(f, x):
    result = outcome(
        lambda x: f((x + x.T) / 2 if f is anp.linalg.eigh else x),
        x,
        framework="autograd",
        modes="rev",
    )
    assert result.passed, said(result)


def test_a_derivative_that_cancels_to_rounding_errors_is_zero():
    assert outcome(autograd.grad(anp.abs), 2.1, framework="autograd", order=2).passed
    assert not outcome(lambda x: 1 + x * anp.abs(x), 0.0, framework="autograd", order=2).passed


def test_a_module_stands_for_its_parameters_and_is_left_as_it_was(torch):
    class Scale(torch.nn.Linear):
        def forward(self, x):
            return x @ self.weight + self.bias.detach()

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(2), Scale(2, 2)).double()
    x, options = torch.randn(4, 2, dtype=torch.float64), {"framework": "torch", "modes": "rev"}
    before = {name: value.clone() for name, value in net.state_dict().items()}
    assert [*reasons(outcome(net, x, **options))] == ["parameters/rev/1.bias"]
    assert outcome(net, x, argnums=0, **options).passed
    assert [*reasons(outcome(lambda net, x: net(x).sin(), net, x, **options))] == ["rev/0/1.bias"]
    net[1].bias.requires_grad_(False)
    assert outcome(net, x, **options).compared == 4
    assert all(torch.equal(before[name], value) for name, value in net.state_dict().items())
    assert all(parameter.grad is None for parameter in net.parameters())


def test_a_module_with_tied_weights_and_integer_inputs(torch):
    net = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False)).double()
    net[1].weight = net[0].weight
    result = outcome(net, torch.tensor([0, 2]), framework="torch", modes="rev")
    assert [(f.path, f.verdict) for f in result.findings] == [("parameters/rev/0.weight", "close")]
