"""`compare_layers` on a torch module and its ONNX export."""

import copy
import warnings

import numpy as np
import pytest

import reprokit

torch = pytest.importorskip("torch")
onnx = pytest.importorskip("onnx")
nn = torch.nn
X = torch.linspace(-2, 2, 72).view(2, 4, 9).roll(5)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.Tanh()
        self.drop, self.out, self.gain = nn.Dropout(), nn.Linear(9, 9), 2.0
        nn.init.uniform_(self.norm.running_mean)

    def forward(self, x):
        inner = self.drop(self.act(self.norm(self.conv(x))))
        return self.act(self.out(inner * self.gain) + x)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Sequential(Block(), Block()), nn.Linear(9, 2)).eval()
    path = tmp_path_factory.mktemp("export") / "net.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (X,), path, dynamo=False, input_names=["input"])
    return module, path


@pytest.mark.parametrize("rule", [{"scaled": 1e-5}, {"noise": True}])
def test_a_sound_export_is_clean(exported, rule):
    result = reprokit.compare_layers(*exported, {"input": X}, **rule)
    assert (result.verdict, result.warnings) == ("close", [])
    unclean = {x.name: x.status for x in result.details.layers if x.status != "clean"}
    assert unclean == {"0.0.conv": "not compared", "0.1.conv": "not compared"}  # folded into norm


FAULTS = {
    "0.1.out": lambda net: net[0][1].out.bias.data.add_(0.01),
    "0.0.norm": lambda net: setattr(net[0][0].norm, "eps", 0.01),
    "0.1": lambda net: setattr(net[0][1], "gain", 2.1),
    "0.0.act": lambda net: setattr(net[0][0], "act", nn.Softsign()),
    "0.1.drop": lambda net: setattr(net[0][1], "drop", nn.ReLU()),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_submodule_in_which_the_export_differs_is_named(exported, name):
    module = copy.deepcopy(exported[0])
    FAULTS[name](module)
    assert reprokit.compare_layers(module, exported[1], X, noise=True).culprits == [name]


def test_scopes_in_the_metadata_another_backend_and_a_dump(exported, tmp_path):
    model = onnx.load(exported[1])
    for number, node in enumerate(model.graph.node):
        scopes = ["", *node.name.split("/")[1:]]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
        node.name = f"node_{number}"
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    result = reprokit.compare_layers(exported[0], "onnx", X, model=model, noise=True, dump=tmp_path)
    assert result.culprits == ["0.0.act"]
    folder = tmp_path / "1-0.0.act"
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Sigmoid"]
    with np.load(folder / "inputs.npz") as given, np.load(folder / "reference.npz") as wanted:
        reprokit.assert_same(np.tanh(*given.values()), *wanted.values(), scaled=1e-6)


def test_an_export_without_names_is_judged_whole(exported):
    model = onnx.load(exported[1])
    for node in model.graph.node:
        node.name = ""
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
    result = reprokit.compare_layers(exported[0], model, X, scaled=1e-5)
    assert result.culprits == [""]
    assert "judged whole" in result.warnings[0]


def test_inputs_that_are_not_the_exports(exported):
    with pytest.raises(reprokit.UsageError, match=r"takes 1 inputs \(input\)"):
        reprokit.compare_layers(*exported, (X, X))
