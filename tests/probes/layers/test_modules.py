"""`compare_layers` on torch modules."""

import copy
import dataclasses

import pytest
from helpers import check_result

import reprokit

torch = pytest.importorskip("torch")
nn = torch.nn
STRATEGIES = pytest.mark.parametrize("strategy", ["alone", "prefix"])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.inner, self.side = nn.ReLU(), nn.Linear(6, 6), nn.Linear(6, 6)
        self.skip = 1.0

    def forward(self, x):
        return self.inner(self.first(x)) + self.side(x) + self.skip * x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Linear(4, 6), nn.ModuleList([Block(), Block()])
        self.dead, self.relu, self.head = nn.Linear(6, 6), nn.ReLU(inplace=True), nn.Linear(6, 2)
        self.norm, self.drop, self.unused = nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(1, 1)
        nn.init.constant_(self.dead.bias, -99)

    def forward(self, x, gain=1.0):
        x = self.drop(self.norm(self.embed(x)))
        for block in self.blocks:
            x = block(x)
        dead = self.dead(x)
        self.relu(dead)
        return {"logits": self.head(self.relu(x) + dead) * gain, "hidden": x}


class Shift(nn.Module):
    def __init__(self, by):
        super().__init__()
        self.by = by

    def forward(self, x):
        return x + self.by


@pytest.fixture
def pair():
    torch.manual_seed(0)
    return (net := Net()), copy.deepcopy(net), torch.randn(5, 4)


def statuses(result):
    return {layer["name"]: layer["status"] for layer in result.to_json()["layers"]}


@STRATEGIES
def test_equal_modules_are_clean_and_left_as_they_were(pair, strategy):
    before = copy.deepcopy(pair[0].state_dict()), torch.get_rng_state(), pair[2].clone()
    result = reprokit.compare_layers(*pair, strategy=strategy)
    assert (result.verdict, result.culprits, result.warnings) == ("identical", [], [])
    assert {*statuses(result).values()} == {"clean"}
    reprokit.assert_same(before, (pair[0].state_dict(), torch.get_rng_state(), pair[2]))
    assert not any(module._forward_hooks for module in pair[0].modules())


@STRATEGIES
def test_several_culprits_one_on_a_branch_and_one_masked(pair, strategy, tmp_path):
    reference, candidate, x = pair
    for layer in (candidate.blocks[0].side, candidate.dead, candidate.head):
        layer.bias.data += 0.01
    inputs = {"x": x, "gain": 2.0}
    result = reprokit.compare_layers(reference, candidate, inputs, strategy=strategy, dump=tmp_path)
    assert result.culprits == ["blocks.0.side", "dead", "head"]
    found = statuses(result)
    assert [
        found[name] for name in ("embed", "blocks.0.inner", "blocks.0", "blocks.1.side", "")
    ] == [*("clean", "clean", "inherits", "inherits", "inherits")]
    reprokit.save(result, tmp_path / "r.json", tmp_path / "r.html")
    folder = tmp_path / check_result(tmp_path / "r.json")["culprits"][0]["dump"]
    args, kwargs = torch.load(folder / "inputs.pt")
    for side, module in torch.load(folder / "modules.pt", weights_only=False).items():
        reprokit.assert_same(torch.load(folder / f"{side}.pt"), module(*args, **kwargs))
    assert reprokit.diff(folder / "reference.pt", folder / "candidate.pt").verdict == "different"


def test_a_masked_fault_alone_fails(pair):
    pair[1].dead.bias.data -= 1
    result = reprokit.compare_layers(*pair)
    assert (result.verdict, result.culprits) == ("different", ["dead"])
    assert "(output)" not in " ".join(finding.path for finding in result.findings)


@STRATEGIES
def test_what_a_module_does_between_its_layers(pair, strategy):
    pair[1].blocks[1].skip = 0.9
    pair[1].blocks[1].inner.bias.data += 1
    assert reprokit.compare_layers(*pair, strategy=strategy).culprits == [
        "blocks.1.inner",
        "blocks.1",
    ]


@STRATEGIES
def test_working_in_place_is_a_fault_only_where_the_input_is_used_again(pair, strategy):
    pair[1].blocks[1].first.inplace = True
    result = reprokit.compare_layers(*pair, strategy=strategy)
    assert result.culprits == ["blocks.1.first"]
    sides = [
        nn.Sequential(pair[0].embed, nn.ReLU(inplace), Shift(1 + inplace)) for inplace in (0, 1)
    ]
    assert reprokit.compare_layers(*sides, pair[2], strategy=strategy).culprits == ["2"]
    sides[1][1], sides[1][2] = nn.LeakyReLU(0.1, inplace=True), Shift(1)
    assert reprokit.compare_layers(*sides, pair[2], strategy=strategy).culprits == ["1"]


def test_drift():
    sides = (nn.Sequential(*(Shift(by) for _ in range(100))) for by in (0, 5e-6))
    result = reprokit.compare_layers(*sides, torch.zeros(3), atol=1e-5)
    assert (result.verdict, result.culprits) == ("different", [])
    assert "No single culprit" in result.to_json()["summary"]


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, 1e-5), (torch.bfloat16, 0.05)])
def test_two_types(pair, dtype, limit):
    reference, candidate, x = pair[0].eval(), pair[1].eval().to(dtype), pair[2]
    assert reprokit.compare_layers(reference, candidate, x, scaled=limit).verdict == "close"
    candidate.blocks[1].inner.weight.data *= 2
    assert reprokit.compare_layers(reference, candidate, x, scaled=limit).culprits == [
        "blocks.1.inner"
    ]


def test_another_implementation_is_judged_as_a_whole(pair):
    reference, candidate, x = pair
    candidate.embed = nn.Sequential(candidate.embed, Shift(0))
    result = reprokit.compare_layers(reference, candidate, x)
    assert (result.verdict, statuses(result)["embed.1"]) == ("identical", "not compared")
    candidate.embed[1].by = 1
    assert reprokit.compare_layers(reference, candidate, x).culprits == ["embed"]


def test_a_fused_path_that_hooks_turn_off(pair):
    class Fusing(Block):
        def forward(self, x):
            return super().forward(x) + (not self.inner._forward_hooks)

    pair[1].blocks[0].__class__ = Fusing
    result = reprokit.compare_layers(*pair)
    assert (result.verdict, result.culprits) == ("different", ["blocks.0"])
    assert result.warnings == ["watching the layers changes the outputs"]


def test_torchs_own_transformer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    reference = nn.TransformerEncoder(layer, 2).eval()
    candidate, x = copy.deepcopy(reference), torch.randn(2, 5, 8)
    assert reprokit.compare_layers(reference, candidate, x, scaled=1e-5).passed
    candidate.layers[1].self_attn.out_proj.bias.data += 0.1
    assert reprokit.compare_layers(reference, candidate, x, scaled=1e-5).culprits == [
        "layers.1.self_attn"
    ]


def test_a_candidate_that_raises_and_things_that_are_no_modules(pair):
    pair[1].head = nn.Linear(3, 3)
    result = reprokit.compare_layers(*pair)
    assert (result.verdict, "the candidate raised" in result.findings[0].message) == ("error", True)
    with pytest.raises(reprokit.UsageError, match="not a torch module"):
        reprokit.compare_layers(abs, abs, pair[2])


@pytest.mark.gpu
def test_two_devices(pair):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU that torch can use")
    reference, candidate, x = pair[0].eval(), pair[1].eval().cuda(), pair[2]
    assert reprokit.compare_layers(reference, candidate, x, scaled=1e-3).passed
    candidate.dead.bias.data -= 9
    assert reprokit.compare_layers(reference, candidate, x, scaled=1e-3).culprits == ["dead"]


@dataclasses.dataclass
class Batch:
    h: object


class Acting(nn.Module):
    """Does something with a factor, a layer and a buffer."""

    def __init__(self, act, factor):
        super().__init__()
        self.act, self.factor, self.layer = act, factor, Shift(1)
        self.register_buffer("memory", torch.zeros(3))

    def forward(self, *arguments):
        return self.act(self, *arguments)


@pytest.mark.parametrize(
    ("act", "inputs"),
    [
        (lambda m, b: setattr(b, "h", m.layer(b.h) * m.factor) or b, Batch(torch.ones(3))),
        (
            lambda m, x, cache: (cache.add_(m.factor), m.layer(x))[1],
            (torch.ones(3), torch.zeros(3)),
        ),
        (lambda m, x: (x.mul_(m.factor), None)[1], torch.ones(3)),
        (lambda m, x: m.memory.add_(x * m.factor), torch.ones(3)),
        (lambda m, x: setattr(m, "memory", m.memory + x * m.factor) or m.memory, torch.ones(3)),
    ],
)
def test_results_that_are_left_in_arguments_and_buffers(act, inputs):
    before, reference = copy.deepcopy(inputs), Acting(act, 2)
    assert reprokit.compare_layers(reference, Acting(act, 2), inputs).verdict == "identical"
    assert reprokit.compare_layers(reference, Acting(act, 3), inputs).culprits == [""]
    reprokit.assert_same((before, torch.zeros(3)), (inputs, reference.memory))


def test_layers_that_fill_a_dict():
    def model(factor):
        outer = Acting(lambda m, x: (m.inner(state := {"x": x}), state["y"])[1], 1)
        outer.inner = Acting(lambda m, state: state.update(y=m.layer(state["x"])), 1)
        outer.inner.layer.by = factor
        return outer

    result = reprokit.compare_layers(model(1), model(2), torch.ones(3))
    assert (result.errors, result.culprits) == (0, ["inner.layer"])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_transformer_with_padding():
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    inputs = {
        "src": torch.randn(2, 4, 8),
        "src_key_padding_mask": torch.arange(4) > torch.tensor([[1], [3]]),
    }
    assert reprokit.compare_layers(net, copy.deepcopy(net), inputs, scaled=1e-5).passed
