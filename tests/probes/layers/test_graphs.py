"""`compare_layers` on plain graphs of steps, and on ONNX models."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import check_result
from onnx import helper, numpy_helper
from projects import Project

import reprokit
from reprokit import Step
from reprokit.cli import main

X = {"x": np.linspace(1, 2, 6)}
STEPS = [
    Step("scale", ["x"], ["a"]),
    Step("split", ["a"], ["left", "right"]),
    Step("negate", ["left"], ["n"]),
    Step("relu", ["n"], ["r"]),
    Step("branch", ["right"], ["b"]),
    Step("join", ["r", "b"], ["j"]),
    Step("last", ["j"], ["y"]),
]
SOUND = {
    "scale": lambda x: [2 * x],
    "split": lambda a: [a[:3].copy(), a[3:].copy()],
    "negate": lambda a: [-a],
    "relu": lambda a: [np.maximum(a, 0)],
    "branch": lambda a: [a * a],
    "join": lambda a, b: [a + b],
    "last": lambda a: [a + 1],
}
STRATEGIES = pytest.mark.parametrize("strategy", ["alone", "prefix"])


def backend(**changed):
    def run(steps, values, wanted):
        values, kept = dict(values), {}
        for step in steps:
            made = (SOUND | changed).get(step.name) or changed["any"]
            values |= dict(zip(step.outputs, made(*map(values.get, step.inputs)), strict=True))
            kept |= {name: values[name].copy() for name in step.outputs if name in wanted}
        return kept

    return run


def statuses(result):
    return {layer["name"]: layer["status"] for layer in result.to_json()["layers"]}


@STRATEGIES
def test_several_culprits_on_a_branch_masked_and_in_place(strategy, tmp_path):
    def in_place(a):
        a *= 3
        return [a]

    options = {"model": STEPS, "strategy": strategy, "dump": tmp_path}
    faulty = backend(negate=lambda a: [-2 * a], branch=in_place, last=lambda a: [a + 2])
    result = reprokit.compare_layers(backend(), faulty, X, **options)
    assert (result.verdict, result.culprits) == ("different", ["negate", "branch", "last"])
    assert [name for name, status in statuses(result).items() if status == "inherits"] == ["join"]
    assert (np.load(tmp_path / "2-branch/inputs.npz")["right"] == 2 * X["x"][3:]).all()
    assert (np.load(tmp_path / "2-branch/candidate.npz")["b"] == 6 * X["x"][3:]).all()
    clean = reprokit.compare_layers(backend(), backend(), X, **options)
    assert (clean.verdict, clean.culprits, {*statuses(clean).values()}) == (
        "identical",
        [],
        {"clean"},
    )
    assert not os.listdir(tmp_path)
    masked = reprokit.compare_layers(backend(), backend(negate=lambda a: [-2 * a]), X, **options)
    assert (masked.verdict, masked.culprits) == ("different", ["negate"])


@STRATEGIES
def test_drift_fails_without_a_culprit(strategy):
    steps = [Step(f"s{i}", [f"v{i}"], [f"v{i + 1}"]) for i in range(100)]
    sides = backend(any=lambda a: [a]), backend(any=lambda a: [a + 5e-6])
    result = reprokit.compare_layers(
        *sides, {"v0": np.zeros(2)}, model=steps, strategy=strategy, atol=1.1e-5
    )
    assert (result.verdict, result.culprits) == ("different", [])
    assert "No single culprit" in str(reprokit.Mismatch(result))
    assert "tolerance at s2." in result.to_json()["summary"]


def test_one_float32_step_at_128_passes_a_relative_rule():
    sides = backend(any=lambda a: [a]), backend(any=lambda a: [np.nextafter(a, np.inf)])
    inputs, steps = {"x": np.full(3, 128, "f4")}, [Step("s", ["x"], ["y"])]
    assert reprokit.compare_layers(*sides, inputs, model=steps, scaled=1e-6).verdict == "close"


@STRATEGIES
def test_faults_that_vanish_under_capture_are_reduced_beside_an_ordinary_one(strategy):
    steps = [Step(f"s{i}", [f"v{i}"], [f"v{i + 1}"]) for i in range(40)]

    def fusing(steps, values, wanted):
        names = {step.name for step in steps}
        fused = [
            i for i in (7, 30) if {f"s{i}", f"s{i + 1}"} <= names and f"v{i + 1}" not in wanted
        ]
        faults = {f"s{i}": lambda a: [a + 2] for i in [*fused, 35]}
        return backend(any=lambda a: [a + 1], **faults)(steps, values, wanted)

    plain = backend(any=lambda a: [a + 1])
    for sides in ((plain, fusing), (fusing, plain)):
        result = reprokit.compare_layers(
            *sides, {"v0": np.zeros(2)}, model=steps, strategy=strategy
        )
        pieces = [culprit["nodes"] for culprit in result.to_json()["culprits"]]
        assert pieces == [["s7", "s8"], *[["s30", "s31"]] * (strategy == "alone"), ["s35"]]


@pytest.mark.parametrize(
    ("candidate", "options", "word"),
    [
        (backend(relu=lambda a: 1 / 0), {}, "relu: the candidate raised ZeroDivisionError"),
        (lambda steps, values, wanted: {}, {}, "the candidate did not return this value"),
        (backend(), {"ignore": "*"}, "nothing was compared"),
        (backend(), {"only": "misspelt"}, "met nothing"),
    ],
)
def test_what_did_not_run_is_an_error(candidate, options, word):
    result = reprokit.compare_layers(backend(), candidate, X, model=STEPS, **options)
    assert (result.verdict, word in str(reprokit.Mismatch(result))) == ("error", True)


def test_steps_out_of_order_are_refused():
    with pytest.raises(reprokit.UsageError, match="put the steps in order"):
        reprokit.compare_layers(backend(), backend(), X, model=STEPS[::-1])


def save_model(path, nodes, opset=17, shape=(1, 2, 8, 8), **weights):
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, size)
        for name, size in (("x", shape), ("y", None))
    )
    held = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "net", [x], [y], held)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path
    )
    return str(path)


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], name=output, **attributes)


def layers(model, *options, reference="onnx", candidate="onnxruntime"):
    sides = ["--reference", reference, "--candidate", candidate, "--json", f"{model}.json"]
    return main(["layers", model, *sides, *options])


def test_softmax_of_opset_11_is_named_and_its_dump_runs(tmp_path, capsys):
    nodes = [node("Tanh", "x", "t"), node("Softmax", "t", "soft", axis=1), node("Exp", "soft", "y")]
    model = save_model(tmp_path / "m.onnx", nodes, opset=11)
    assert (
        layers(
            model, "--scaled", "1e-5", "--dump", str(tmp_path / "dump"), "--html", f"{model}.html"
        )
        == 1
    )
    (culprit,) = check_result(tmp_path / "m.onnx.json")["culprits"]
    assert (culprit["nodes"], culprit["ops"]) == (["soft"], ["Softmax"])
    assert "culprit    soft (Softmax)" in capsys.readouterr().out
    folder = tmp_path / "dump/1-soft"
    assert layers(str(folder / "model.onnx"), "--dump", str(tmp_path / "dump")) == 2
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    (again,) = session.run(None, dict(np.load(folder / "inputs.npz")))
    assert reprokit.diff(folder / "candidate.npz", {"soft": again}).verdict == "identical"
    assert (
        reprokit.diff(folder / "reference.npz", {"soft": again}, scaled=1e-5).verdict == "different"
    )


def test_a_mistyped_line_leaves_no_earlier_pass_and_replaces_no_model(tmp_path):
    model = save_model(tmp_path / "m.onnx", [node("Neg", "x", "y")])
    saved = (tmp_path / "m.onnx").read_bytes()
    assert layers(model) == 0
    with pytest.raises(SystemExit, match="2"):
        layers(model, "--scaledd", "1e-5")
    assert check_result(tmp_path / "m.onnx.json")["verdict"] == "error"
    np.savez(tmp_path / "x.npz", **X)
    with pytest.raises(SystemExit, match="2"):
        main(["layers", "--inputs", str(tmp_path / "x.npz"), "--json", model])
    assert (tmp_path / "m.onnx").read_bytes() == saved


@pytest.mark.slow
def test_the_fusion_of_pad_and_maxpool_in_onnxruntime_1_31(tmp_path):
    pads = numpy_helper.from_array(np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    nodes, last = [], "x"
    for i in range(12):
        nodes += [
            node("Conv", f"{last} w", f"conv{i}", pads=[1] * 4),
            node("Tanh", f"conv{i}", last := f"tanh{i}"),
        ]
        if i == 7:
            nodes += [
                node("Sub", f"{last} one", "negative"),
                node("Constant", "", "pads", value=pads),
                node("Pad", "negative pads", "pad"),
                node("MaxPool", "pad", "pool", kernel_shape=[3, 3]),
                node("Add", "pool tanh3", last := "skip"),
            ]
    weights = np.random.default_rng(0).normal(0, 0.2, (2, 2, 3, 3)).astype("f4")
    save_model(
        tmp_path / "m.onnx", [*nodes, node("Neg", last, "y")], w=weights, one=np.ones(1, "f4")
    )
    install = ["uv", "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target"]
    subprocess.run([*install, tmp_path / "old", "onnxruntime==1.31.0"], check=True)
    project = Project(tmp_path, env={"PYTHONPATH": str(tmp_path / "old")})
    rest = ["--candidate", "onnxruntime", "--scaled", "1e-4", "--json", "r.json"]
    for model, options in (
        ("m.onnx", ["--reference", "onnx", "--dump", "dump"]),
        ("m.onnx", ["--reference", "onnxruntime:unoptimized", "--strategy", "prefix"]),
        ("dump/1-pool/model.onnx", ["--reference", "onnx", "--inputs", "dump/1-pool/inputs.npz"]),
    ):
        assert project.run("reprokit", "layers", model, *options, *rest) == 1
        (culprit,) = check_result(tmp_path / "r.json")["culprits"]
        assert (culprit["nodes"], culprit["ops"]) == (["pad", "pool"], ["Pad", "MaxPool"])


@pytest.mark.slow
def test_a_real_transformer_is_clean(tmp_path):
    from huggingface_hub import hf_hub_download

    model = tmp_path / "m.onnx"
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), model)
    assert layers(str(model), "--scaled", "1e-4") == 0
    result = check_result(tmp_path / "m.onnx.json")
    assert [layer["status"] for layer in result["layers"]] == ["clean"] * 637
    assert (result["verdict"], result["culprits"]) == ("close", [])


def test_branches_sequences_and_a_backend_of_ones_own(tmp_path):
    def branch(op):
        out = helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node(op, "first", "inner")], op, [], [out])

    nodes = [
        helper.make_node("SplitToSequence", ["x"], ["parts"], axis=1),
        helper.make_node("SequenceAt", ["parts", "zero"], ["first"]),
        helper.make_node(
            "If", ["yes"], ["chosen"], then_branch=branch("Sin"), else_branch=branch("Cos")
        ),
        helper.make_node("Abs", ["chosen"], ["y"]),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, zero=np.array(0), yes=np.array(True))
    (tmp_path / "mine.py").write_text(
        "from onnx.reference import ReferenceEvaluator\n"
        "def run(model, inputs):\n"
        "    for node in model.graph.node:\n"
        "        for graph in (a.g for a in node.attribute if a.name == 'then_branch'):\n"
        "            graph.node[0].op_type = 'Tan'\n"
        "    return ReferenceEvaluator(model).run(None, inputs)\n"
    )
    assert layers(model, "--scaled", "1e-5") == 0
    assert (
        layers(
            model, "--scaled", "1e-5", reference="onnxruntime", candidate=f"{tmp_path}/mine.py:run"
        )
        == 1
    )
    assert check_result(tmp_path / "m.onnx.json")["culprits"][0]["nodes"] == ["If_2"]


@pytest.mark.parametrize(
    ("options", "candidate", "word"),
    [
        ([], "onnxruntime:cuda", "has no provider"),
        ([], "onnxruntime:azure", "accepted none of the nodes"),
        ([], "tensorrt", "unknown backend"),
        ([], "absent.py:run", "does not load"),
        (["--inputs", "absent.npz"], "onnxruntime", "np.savez"),
        (["--inputs", "named.npz"], "onnxruntime", "no input 'X'"),
        (["--inputs", "double.npz"], "onnxruntime", "the candidate raised"),
    ],
)
def test_what_was_not_run_as_asked_is_an_error(tmp_path, monkeypatch, options, candidate, word):
    monkeypatch.chdir(tmp_path)
    np.savez("named.npz", X=np.ones(3, "f4"))
    np.savez("double.npz", x=np.ones(3))
    model = save_model(tmp_path / "m.onnx", [node("Neg", "x", "y")], shape=[3])
    assert layers(model, *options, candidate=candidate) == 2
    assert word in json.dumps(check_result(tmp_path / "m.onnx.json"))


def test_backends_that_share_their_memory():
    workspace = np.empty(6)
    sides = [lambda _, x, __, k=k: {"y": np.multiply(x["x"], k, out=workspace)} for k in (2, 3)]
    assert reprokit.compare_layers(*sides, X, model=[Step("s", ["x"], ["y"])]).culprits == ["s"]


def arithmetic(*work):
    """Return a backend for a chain of steps that are named by their numbers."""

    def run(steps, values, wanted):
        for step in steps:
            values[step.outputs[0]] = work[int(step.name)](values[step.inputs[0]])
        return {name: values[name] for name in wanted}

    return run


CHAIN_OF_TWO = [reprokit.Step("0", ["x"], ["y"]), reprokit.Step("1", ["y"], ["z"])]


@pytest.mark.parametrize("strategy", ["alone", "prefix"])
def test_a_lone_step_that_passes_alone_is_named(strategy):
    sides = [arithmetic(lambda x, by=by: x + by, lambda y: y - 100) for by in (100, 100.005)]
    inputs = {"x": np.linspace(0, 1, 8)}
    result = reprokit.compare_layers(
        *sides, inputs, model=CHAIN_OF_TWO, scaled=1e-4, strategy=strategy
    )
    assert (result.verdict, result.culprits) == ("different", ["0"])


def test_a_mask_does_not_set_the_scale():
    mask, inputs = np.array([0, 0, -1e9]), {"x": np.arange(3.0)}
    sides = [arithmetic(np.copy, lambda y, gain=gain: y * gain + mask) for gain in (1, 2)]
    result = reprokit.compare_layers(*sides, inputs, model=CHAIN_OF_TWO, scaled=1e-4)
    assert result.culprits == ["1"]
    with pytest.raises(reprokit.UsageError, match="reference is a torch module"):
        reprokit.compare_layers(*sides, inputs, model=CHAIN_OF_TWO, noise=True)
