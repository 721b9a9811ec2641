import shutil

import pytest
from helpers import ROOT, check_result, needs
from projects import Project

pytestmark = [pytest.mark.slow, needs("bwa", "samtools", "bcftools", "kallisto")]


@pytest.fixture
def project(tmp_path):
    unwanted = shutil.ignore_patterns("reprokit-results", "data")
    project = Project(shutil.copytree(ROOT / "examples/reads", tmp_path / "reads", ignore=unwanted))
    assert not project.run("python", "make_data.py")
    return project


def test_only_the_mapping_of_the_large_sample_is_at_fault(project):
    assert project.run("reprokit", "pipeline", "--threads", "1,2", "--json", "out.json") == 1
    result = check_result(project / "out.json")
    found = [(job["rule"], job["wildcards"], job["status"]) for job in result["jobs"]]
    assert len(found) == 12
    assert [job for job in found if job[2] != "clean"] == [
        ("map", {"s": "A"}, "culprit"),
        ("sort", {"s": "A"}, "inherits"),
        ("call", {"s": "A"}, "inherits"),
        ("table", {}, "inherits"),
    ]
    failing = [found["path"] for found in result["findings"] if found["verdict"] == "different"]
    assert failing[0] == "out/A.sam/MAPQ"


@pytest.mark.long
def test_a_fixed_batch_cures_it(project):
    entry = "{targets: out/A.sam, config: {bwa_extra: -K 10000000}, vary: {threads: [1, 2]}}"
    project.write("audit.yaml", f"pipelines: {{cured: {entry}}}")
    assert project.quick_audit() == 0
