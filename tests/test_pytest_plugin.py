"""The pytest plugin, in a pytest of its own."""

import h5py
import pytest
from helpers import check_result
from projects import Project

TESTS = """
    import numpy as np, pytest, reprokit
    SHIFT = 0

    @pytest.mark.parametrize("name", ["A", "a/"])
    def test_tree(golden, name):
        u = np.linspace(0, 1, 500)
        u[7] += SHIFT
        golden({"u": u, "name": name, 1: (None, 2**70, np.float32(0.1))}, rtol=1e-9)
        golden("only text", "second")

    def test_files(golden, tmp_path):
        (tmp_path / "log.txt").write_text(f"energy {1.5 + SHIFT}\\n")
        golden(tmp_path)

    def test_assert():
        result = reprokit.diff([1.0], [1.0 + SHIFT])
        assert result.passed
"""


@pytest.mark.long
def test_golden_copies_change_only_by_the_flag(tmp_path):
    project = Project(tmp_path, test_it__py=TESTS)

    def run(*options):
        project.run("pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *options)
        return project.last.stdout.splitlines()[-1].partition(" in ")[0]

    assert run() == "3 failed, 1 passed"
    assert "there is no golden copy" in project.last.stdout
    assert not (project / "golden").exists()
    assert run("--reprokit-bless") == "1 passed, 3 skipped"
    stored = {path: path.read_bytes() for path in (project / "golden").rglob("*.*")}
    assert (len(stored), run("--reprokit-bless")) == (5, "4 passed")
    project.edit("test_it.py", "SHIFT = 0", "SHIFT = 0.25")
    assert run("--reprokit-reports", "reports") == "4 failed"
    for line in (
        "u: 1 of 500 values differs",
        "worst at [7]",
        "1.0 against 1.25",
        "1.5 against 1.75",
    ):
        assert line in project.last.stdout
    assert "site-packages" not in project.last.stdout
    assert [check_result(path)["verdict"] for path in (project / "reports").glob("*.json")] == [
        "different"
    ] * 4
    assert stored == {path: path.read_bytes() for path in stored}
    assert run("--reprokit-bless") == "1 failed, 3 skipped"
    assert run() == "1 failed, 3 passed"
    one, other = (path for path in stored if path.suffix == ".h5" and "second" not in path.name)
    assert project.run("reprokit", "diff", one, other) == 1
    assert "name: the value differs" in project.last.stdout
    with h5py.File(one, "r+") as file:
        file["tree"][11] = ord("2")
    assert project.run("reprokit", "diff", one, one) == 2
    assert "has format 2" in project.last.stdout
