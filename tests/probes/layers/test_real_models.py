"""What real torch models bring: state, caches, masks, half precision, gradients and batches."""

import copy
import types

import pytest
from helpers import check_result

import reprokit

torch = pytest.importorskip("torch")
nn = torch.nn
STRATEGIES = pytest.mark.parametrize("strategy", ["alone", "prefix"])
X = torch.linspace(-2, 2, 32).view(4, 8).roll(3)


class Does(nn.Module):
    """A module whose `forward` and attributes are given."""

    def __init__(self, act, **attributes):
        super().__init__()
        self.act = act
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.act(self, *args, **kwargs)


class Cache:
    def __init__(self, *values):
        self.values, self.dtype = list(values), torch.float32


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4))


WRITES = {
    "buffer": lambda m, x: m.buffer.copy_(x * m.factor),
    "attribute": lambda m, x: setattr(m, "last", x * m.factor),
    "new attribute": lambda m, x: setattr(m, "new", x * m.factor),
    "object": lambda m, x: m.cache.values.append(x * m.factor),
    "forgotten": lambda m, x: m.factor == 1 and setattr(m, "last", x),
    "too many": lambda m, x: m.cache.values.extend([x] * m.factor),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_wrong_write_to_a_layers_own_state(write):
    def model(factor):
        layer = Does(lambda m, x: (write(m, x), x + 1)[1], factor=factor, last=None, cache=Cache())
        layer.register_buffer("buffer", torch.zeros(4, 8))
        return nn.Sequential(nn.Tanh(), layer)

    reference = model(1)
    assert reprokit.compare_layers(reference, model(1), X).verdict == "identical"
    result = reprokit.compare_layers(reference, model(2), X)
    assert (result.verdict, result.culprits) == ("different", ["1"])
    assert result.findings[0].path.startswith("1/(state)")
    layer = reference[1]
    assert (layer.last, layer.cache.values, layer.buffer.any()) == (None, [], False)
    assert not hasattr(layer, "new")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(("wrap", "culprit"), [(lambda x: x, "0"), (torch.jit.script, "")])
def test_a_wrong_momentum_of_batch_norm(wrap, culprit):
    sides = [nn.Sequential(wrap(nn.BatchNorm1d(8, momentum=m))) for m in (0.1, 0.9)]
    assert reprokit.compare_layers(*sides, X).culprits == [culprit]
    assert not sides[1][0].running_mean.any()


@STRATEGIES
@pytest.mark.parametrize("in_place", [False, True])
def test_a_wrong_write_to_a_cache_is_not_blamed_on_its_reader(strategy, in_place):
    def write(m, x, cache):
        cache.values[0].add_(x * m.factor) if in_place else cache.values.append(x * m.factor)
        return x + 1

    def forward(m, x):
        cache = Cache(torch.zeros_like(x))
        return m.reader(m.writer(x, cache), cache=cache), cache

    def model(factor):
        reader = Does(lambda m, x, cache: x + cache.values[-1])
        return Does(forward, writer=Does(write, factor=factor), reader=reader)

    result = reprokit.compare_layers(model(1), model(2), X, strategy=strategy)
    assert result.culprits == ["writer"]


def test_a_cache_is_cast_with_the_type_that_it_notes():
    def read(m, x, cache):
        cache.values.append(x.to(cache.dtype))
        return m.linear(torch.cat(cache.values))

    reference, cache = Does(read, linear=network()[0]), Cache(X)
    candidate = copy.deepcopy(reference).bfloat16()
    assert reprokit.compare_layers(reference, candidate, (X, cache), scaled=0.05).verdict == "close"
    assert [x.dtype for x in cache.values] == [cache.dtype] == [torch.float32]


@pytest.mark.parametrize("fill", [-1e4, 1e9, torch.finfo(torch.float32).min])
def test_a_mask_does_not_set_the_scale(fill):
    def head(gain, fill):
        return Does(lambda m, x: (x * gain).masked_fill(torch.arange(8) == 3, fill))

    def verdict(*candidate):
        return reprokit.compare_layers(head(1, fill), head(*candidate), X, scaled=1e-4).verdict

    assert verdict(1 + 1e-6, fill) == "close"
    assert verdict(1.01, fill) == verdict(1, fill / 2) == verdict(1, 0) == "different"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_lowest_numbers_of_two_types_are_the_same_mask(dtype):
    def forward(m, x):
        return m.linear(x).masked_fill(torch.arange(8) == 3, torch.finfo(x.dtype).min)

    reference = nn.Sequential(Does(forward, linear=network()[0]), nn.Softmax(-1))
    candidate = copy.deepcopy(reference).to(dtype)
    assert reprokit.compare_layers(reference, candidate, X, noise=True).verdict == "close"


def test_an_overflow_is_no_mask():
    reference = Does(lambda m, x: x * m.gain * 6e4, gain=nn.Parameter(torch.ones(8)))
    candidate = copy.deepcopy(reference).half()
    assert not reprokit.compare_layers(reference, candidate, -X.abs(), noise=True).passed


@STRATEGIES
def test_a_lone_layer_that_passes_alone_is_named_and_ranked_first(strategy):
    def model(first, second):
        shifts = (100.0 + first, second, -100.0)
        return nn.Sequential(*(Does(lambda m, x: x + m.by, by=by) for by in shifts))

    def compare(*errors):
        sides = model(0, 0), model(*errors)
        return reprokit.compare_layers(*sides, X, scaled=1e-4, strategy=strategy)

    result = compare(0.005, 1e-5)
    assert (result.verdict, result.culprits) == ("different", ["0"])
    result = compare(0.003, 0.005)
    assert (result.verdict, result.culprits) == ("different", [])
    assert [layer.name for layer in result.ranking[:2]] == ["1", "0"]
    assert "largest errors are 1 (4.9e-05), 0 (" in result.details.summary


@pytest.mark.parametrize(
    "dtypes",
    ["float32 bfloat16", "float16", "float32", "float64"],
)
def test_noise_names_a_slightly_wrong_epsilon_and_activation(dtypes, tmp_path):
    ours, theirs = (getattr(torch, dtypes.split()[i]) for i in (0, -1))
    reference, candidate = network().to(ours), network().to(theirs)
    candidate[0].forward = types.MethodType(
        lambda m, x: (x[:, None] * m.weight).flip(-1).sum(-1) + m.bias, candidate[0]
    )
    before = copy.deepcopy([reference.state_dict(), candidate.state_dict()])
    assert reprokit.compare_layers(reference, candidate, X, noise=True).verdict == "close"
    candidate[1].eps, candidate[2].approximate = 1e-4, "tanh"
    result = reprokit.compare_layers(reference, candidate, X, noise=True)
    assert result.culprits == ["1", "2"]
    reprokit.assert_same(before, [reference.state_dict(), candidate.state_dict()])
    reprokit.save(result, tmp_path / "r.json")
    assert "its own noise" in check_result(tmp_path / "r.json")["findings"][0]["message"]


def test_noise_names_a_fault_that_only_half_precision_has():
    def total(m, x):
        return sum(x.repeat(100, 1).abs().unbind()) if m.naive else x.repeat(100, 1).abs().sum(0)

    reference = nn.Sequential(network()[0], Does(total, naive=False))
    candidate = copy.deepcopy(reference).bfloat16()
    candidate[1].naive = True
    assert reprokit.compare_layers(reference, candidate, X, noise=True).culprits == ["1"]


def test_other_roundings_to_half_precision_are_no_faults():
    reference, candidate = network(), network().bfloat16()
    candidate[0].weight.data = (reference[0].weight * 1.002).bfloat16()
    candidate[2] = Does(lambda m, x: nn.functional.gelu(x.bfloat16()).to(x.dtype))
    assert reprokit.compare_layers(reference, candidate, X, noise=True).verdict == "close"


def test_noise_under_autocast():
    def autocast(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.inner(x).float()

    reference, candidate = Does(lambda m, x: m.inner(x), inner=network()), Does(autocast)
    candidate.inner = network()
    assert reprokit.compare_layers(reference, candidate, X, noise=True).verdict == "close"
    candidate.inner[2] = nn.ReLU()
    assert reprokit.compare_layers(reference, candidate, X, noise=True).culprits == ["inner.2"]


def test_a_choice_that_rounding_tips_is_no_fault():
    def model(dtype, choose):
        router = Does(lambda m, x: choose(x * m.gain, -1), gain=nn.Parameter(torch.ones(2)))
        return Does(lambda m, x: x.gather(1, m.router(x)[:, None]), router=router).to(dtype)

    reference, x = model(torch.float32, torch.argmax), torch.tensor([[1, 1.001], [1, 2]])
    sound, faulty = (model(torch.bfloat16, choose) for choose in (torch.argmax, torch.argmin))
    assert reprokit.compare_layers(reference, sound, x, noise=True).passed
    assert reprokit.compare_layers(reference, faulty, x, noise=True).culprits == ["router"]


def steeper(x):
    """Return the same values, with a gradient that is half as large again."""
    return x + (x - x.detach()) / 2


GRADIENTS = {
    "wrong": ("2", lambda m, x: steeper(nn.functional.gelu(x))),
    "cut off": ("2", lambda m, x: nn.functional.gelu(x.detach())),
    "of a weight": ("3", lambda m, x: nn.functional.linear(x, m.weight, steeper(m.bias))),
    "of the input": ("0", lambda m, x: nn.functional.linear(steeper(x), m.weight, m.bias)),
    "between layers": ("", lambda m, x: m[3](steeper(m[2](m[1](m[0](x)))))),
}


@pytest.mark.parametrize(("name", "forward"), GRADIENTS.values(), ids=GRADIENTS)
def test_a_wrong_gradient(name, forward):
    reference, candidate = network(), network().bfloat16()
    layer = candidate.get_submodule(name)
    layer.forward = types.MethodType(forward, layer)
    result = reprokit.compare_layers(reference, candidate, X, noise=True, backward=True)
    assert result.culprits == [name]
    assert result.details.culprits[0].message.endswith("in its backward pass")
    assert all(x.grad is None for x in (*reference.parameters(), *candidate.parameters()))


def test_gradients_with_tied_weights_and_work_in_place():
    def model(inplace):
        net = nn.Sequential(network()[0], nn.ReLU(inplace), nn.Linear(8, 8, bias=False))
        net[2].weight = net[0].weight
        return net

    reference, candidate = model(False), model(True)
    assert reprokit.compare_layers(reference, candidate, X, backward=True).verdict == "identical"
    candidate[2].forward = lambda x: steeper(x @ candidate[0].weight.T)
    result = reprokit.compare_layers(reference, candidate, X, backward=True, scaled=1e-5)
    assert result.culprits == ["2"]


@pytest.mark.parametrize("larger", ["reference", "candidate"])
def test_one_row_against_its_batch(larger):
    def forward(m, x):
        return m.head(m.mix(m.inner(x.flatten(0, 1)).view(*x.shape[:2], 4)))

    mix = Does(lambda m, x: x + m.leak * x.mean(0), leak=0)
    model = Does(forward, inner=network(), mix=mix, head=nn.Tanh())
    batch = torch.randn(4, 3, 8)
    ours, theirs = (batch, batch[2:3]) if larger == "reference" else (batch[2:3], batch)
    result = reprokit.compare_layers(model, model, ours, candidate_inputs=theirs, noise=True)
    assert (result.passed, result.warnings) == (True, [])
    assert {layer.status for layer in result.details.layers} == {"clean"}
    mix.leak = 0.01
    result = reprokit.compare_layers(model, model, ours, candidate_inputs=theirs, noise=True)
    assert result.culprits == ["mix"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidate_inputs": X[:1] + 1}, "neither side's inputs are a part"),
        ({"candidate_inputs": X[:1], "backward": True}, "gradients of different inputs"),
        ({"model": "net.onnx", "backward": True}, "are for two torch modules"),
    ],
)
def test_what_cannot_be_asked(options, message):
    with pytest.raises(reprokit.UsageError, match=message):
        reprokit.compare_layers(network(), network(), X, **options)
