"""On real releases from the package index."""

import pytest
from helpers import check_result
from projects import Project, comparison, run_of

CONFIG = "examples/scipy-versions/audit.yaml"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("scipy")).link("examples")
    assert project.audit(config=CONFIG) == 0
    return project


@pytest.mark.parametrize(
    ("name", "changes", "groups"),
    [
        ("solve_ivp", [], [0, 0, 0, 0, 0]),
        ("simpson", ["1.11.0"], [0, 1, 1, 1, 1]),
        ("nnls", ["1.12.0", "1.15.0"], [0, 0, 1, 1, 0]),
    ],
)
def test_the_releases_that_changed_an_answer(project, name, changes, groups):
    result = check_result(project / f"results/{name}/result.json")
    differing = [c for c in result["comparisons"] if c["verdict"] == "different"]
    assert [c["varies"]["scipy"] for c in differing] == changes
    assert [value["group"] for value in result["agreements"][0]["values"]] == groups


def test_each_release_is_installed_once_and_recorded(project):
    result = project.result("solve_ivp")
    assert result["verdict"] == "identical"
    assert len(list(project.folder.glob("results/.software/*/pip"))) == 5
    assert run_of(result)["software"].keys() == {"numpy", "scipy", "python"}
    assert comparison(result, scipy="1.12.0")["software"] == {"scipy": ["1.11.0", "1.12.0"]}


@pytest.mark.long
def test_bisect(project):
    assert not project.run("reprokit", "bisect", CONFIG, "simpson", "1.10.1", "1.15.0")
    assert project.last.stdout.splitlines()[-1] == "1.11.0"
