"""What an earlier release stored still opens, holds the same values and gets the same verdicts."""

import json
import pickle
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import check_result, reasons
from projects import Project

import reprokit
import reprokit.job

STORED = Path(__file__).parent
RULES = [
    {"stitch": "u.{rank}.npy"},
    {"match": "atoms.csv", "key": "id"},
    {"match": "log.txt", "ignore_lines": "^took"},
]


def copy_of(name, tmp_path):
    return Project(shutil.copytree(STORED / name, tmp_path / name))


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("diff", "1 of 4 values differs"),
        ("audit", "energy.txt/text"),
        ("shadow", "in 1 of 1 checks"),
        ("gradients", "is off by 0.5 of its size"),
        ("layers", "1 of 3 values differs"),
    ],
)
def test_a_result_is_rendered_to_every_report(kind, shown, tmp_path):
    path = STORED / f"reports/{kind}.json"
    assert check_result(path)["kind"] == kind
    project = Project(tmp_path)
    reports = ("--html", "r.html", "--markdown", "r.md", "--junit", "r.xml")
    assert project.run("reprokit", "report", path, *reports) == 1
    for text in (project.last.stdout, *((project / name).read_text() for name in reports[1::2])):
        assert shown in text
    assert int(ElementTree.parse(project / "r.xml").getroot().get("failures")) > 0


def test_a_checkpoint_holds_its_values():
    state = reprokit.job.load(STORED / "job/checkpoints/round.1")
    reprokit.assert_same(state["field"], np.arange(4.0) * 2)
    reprokit.assert_same(state["grid"].value, np.arange(3))
    assert (state["total"], state["took"].value) == (198.0, 0.5)
    assert [unit.state.tolist() for unit in state["walkers"]] == [[30, 30], [69, 69]]


def test_checkpoints_are_compared_and_resumed_from(tmp_path):
    resumed = copy_of("job", tmp_path)
    fresh = Project(tmp_path / "fresh", job__py=(resumed / "job.py").read_text())
    assert fresh.run("python", "job.py", "1") == 0
    assert reprokit.diff(resumed / "checkpoints", fresh / "checkpoints").verdict == "identical"

    # Only a job that takes its state from the stored round can agree after this.
    resumed.edit("job.py", '"total": 0.0', '"total": 99.0')
    assert resumed.run("python", "job.py", "2") == fresh.run("python", "job.py", "2") == 0
    assert reprokit.diff(resumed / "checkpoints", fresh / "checkpoints").verdict == "identical"

    shutil.rmtree(resumed / "checkpoints")
    assert resumed.run("python", "job.py", "1") == 0
    changed = reprokit.diff(STORED / "job/checkpoints", resumed / "checkpoints")
    assert reasons(changed) == {"round.0/total": "values", "round.1/total": "values"}


def test_an_audit_is_compared_with_its_golden_copy_and_its_fingerprint(tmp_path):
    project = copy_of("audit", tmp_path)
    assert project.quick_audit() == 0
    assert [project.result(name)["verdict"] for name in ("files", "hashes")] == ["identical"] * 2

    project.edit("write.py", "np.arange(3.0) * round", "np.arange(3.0) * round**2")
    assert project.quick_audit() == 1
    for name in ("files", "hashes"):
        (failure,) = filter(None, (c["first_failure"] for c in project.result(name)["comparisons"]))
        assert (failure["round"], failure["path"]) == (2, "state.2.npy")


@pytest.mark.parametrize("stored", ["files", "hashes/fingerprint.json"])
@pytest.mark.parametrize(
    ("old", "new", "places"),
    [
        ("took", "took only", []),
        ("/ 4", "/ 5", ["u.{rank}.npy"]),
        ("2,1.5", "2,1.75", ["atoms.csv/x"]),
        ("7 steps", "8 steps", ["log.txt/text"]),
        ("arange(6.0)", "ones(6)", ["fields.h5/T"]),
        ('"K"', '"C"', ["fields.h5/T@units"]),
    ],
)
def test_each_stored_output_is_compared(stored, old, new, places, tmp_path):
    project = Project(tmp_path, write__py=(STORED / "audit/write.py").read_text().replace(old, new))
    assert project.run("python", "write.py", "4") == 0
    aside = ["write.py", "reprokit-golden.json"]
    result = reprokit.diff(STORED / "audit" / stored, tmp_path, rules=RULES, ignore=aside)
    assert list(reasons(result)) == places
    assert result.verdict == ("different" if places else "identical")


def test_the_golden_value_of_a_test(tmp_path):
    source = """
        import numpy as np

        def test_modes(golden):
            energies = np.array([0.5, 1.5], "f4")
            bands = [(1, 2.5), None]
            golden({"energies": energies, "iterations": 12, "name": "ring", "bands": bands})
    """
    shutil.copytree(STORED / "golden", tmp_path / "golden")
    project = Project(tmp_path, test_solver__py=source)
    assert project.run("pytest", "test_solver.py") == 0
    assert "1 passed" in project.last.stdout
    project.edit("test_solver.py", "(1, 2.5)", "(1, 2.75)")
    assert project.run("pytest", "test_solver.py") == 1
    assert "2.5 against 2.75" in project.last.stdout


def test_the_input_of_a_shadow_is_replayed():
    calls = []

    def reference(x, scale):
        calls.append((x.tolist(), scale))
        return x * scale

    path = STORED / "shadow-input.pickle"
    assert reprokit.shadow(reference, reference).replay(path).verdict == "identical"
    assert calls == [([0, 1, 2, 3], 3.0)] * 2
    faulty = reprokit.shadow(reference, lambda x, scale: x * scale + (x == 2))
    (finding,) = faulty.replay(path).findings
    assert (finding.verdict, finding.max_abs_index) == ("different", (2,))


def test_the_totals_of_a_shadow_are_reported_and_added_to(tmp_path):
    def reference(x):
        seconds = reprokit.NotReproducible(1)
        return {"u": x, "order": x, "loss": 1.0, "name": "a", "seconds": seconds}

    def candidate(x):
        return reference(x) | {"u": x + (x == 2), "order": x[::-1], "loss": 1.0 + 2**-30}

    checked = reprokit.shadow(reference, candidate, rate=1)
    for _ in range(2):
        checked(np.arange(8.0))
    fresh = checked.totals()
    stored = pickle.loads((STORED / "shadow-totals.pickle").read_bytes())

    result = stored.result()
    verdicts = {finding.path: finding.verdict for finding in result.findings}
    assert verdicts == {
        "u": "different",
        "order": "different",
        "loss": "close",
        "seconds": "ignored",
    }
    assert result.to_json() == fresh.result().to_json()
    reprokit.save(result, tmp_path / "r.json", tmp_path / "r.html")
    assert check_result(tmp_path / "r.json")["checks"] == 2
    assert "in 2 of 2 checks" in (tmp_path / "r.html").read_text()

    pickled_again = pickle.loads(pickle.dumps(stored))
    for total in (stored + fresh, fresh + stored, stored + pickled_again):
        assert total.result().to_json() == (fresh + fresh).result().to_json()
        (u,) = (finding for finding in total.result().findings if finding.path == "u")
        assert (u.max_abs_index, u.histogram["zero"], u.histogram["bins"]) == ((2,), 28, [(0, 4)])


def test_a_dumped_culprit_runs_and_is_replaced_by_the_next_dump(tmp_path):
    pytest.importorskip("onnxruntime")
    dump = copy_of("culprits", tmp_path).folder
    culprit = dump / "1-Relu_0"
    assert json.loads((culprit / "reprokit-culprit.json").read_text())["format"] == 1
    with np.load(culprit / "inputs.npz") as file:
        inputs = dict(file)
    reprokit.assert_same(inputs, {"x": np.array([-1, 0, 2], "f4")})
    reprokit.assert_same(culprit / "reference.npz", {"h": np.array([0, 0, 2], "f4")})
    reprokit.assert_same(culprit / "candidate.npz", {"h": np.array([1, 0, 2], "f4")})
    outputs = reprokit.diff(culprit / "reference.npz", culprit / "candidate.npz")
    assert reasons(outputs) == {"h": "values"}

    model = shutil.copy(culprit / "model.onnx", tmp_path)
    assert reprokit.compare_layers("onnx", "onnxruntime", inputs, model=model, dump=dump).passed
    assert not culprit.exists()
