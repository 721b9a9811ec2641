"""What the docs show must work: their commands, code, configs and links."""

import re
import shutil

import numpy as np
import onnx
import pytest
from helpers import ROOT
from projects import Project

from reprokit.audit.config import loading
from reprokit.audit.plan import planning
from reprokit.core.rules import parse_rules
from reprokit.formats.documents.yaml import load_settings

PAGES = [ROOT / "README.md", ROOT / "config/README.md", *sorted(ROOT.glob("docs/*.md"))]
# These are CI's own commands, or are run where they have what they need: in test_installed.py,
# test_examples.py (the demo) and test_slurm.py.
ELSEWHERE = re.compile(r"pip install |make |\.ci/run|.* --profile slurm")

EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A user's folder: a solver, its outputs on one and three ranks, and a model."""
    solver = f'#!/bin/sh\ntest -f "$1" && exec python "{ROOT}/examples/demo/heat.py"\n'
    project = Project(tmp_path_factory.mktemp("docs"), solver=solver, input__nml="&run /\n")
    for folder, ranks in (("serial", "1"), ("parallel", "3")):
        assert not Project(project / folder).run(
            "mpiexec", "-n", ranks, "../solver", "../input.nml"
        )
    graph = "net (float[4, 3] x) => (float[4, 2] y) { h = MatMul(x, w) \n y = Tanh(h) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 2), "f4"), "w"))
    onnx.save(model, project / "net.onnx")
    return project.folder


def check_yaml(path):
    """A whole config, some keys of an audit, or rules."""
    settings = load_settings(path)
    if isinstance(settings, list):
        parse_rules(settings)
    elif {"audits", "diffs", "pipelines"} & settings.keys():
        planning.make_plan(loading.validated(settings))
    else:
        loading.validated(
            settings.get("reprokit") or {"audits": {"a": {"command": "x", **settings}}}
        )


@EACH_PAGE
@pytest.mark.slow
def test_the_blocks_run(page, start, tmp_path, monkeypatch):
    if "import torch" in page.read_text():
        pytest.importorskip("torch")
    project = Project(shutil.copytree(start, tmp_path / "here"))
    project.link("Snakefile", "workflow", "config", "examples")
    monkeypatch.chdir(project.folder)
    script = ""
    for language, text in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()):
        named = re.match(r"# (\w+\.\w+|Snakefile)\n", text)
        path = project / (named[1] if named else f"block.{language}")
        path.unlink(missing_ok=True)
        path.write_text(text)
        if language == "yaml":
            check_yaml(path)
        elif language == "sh":
            for line in (line for line in text.splitlines() if not ELSEWHERE.match(line)):
                status = int(line.partition("# exits ")[2] or 0)
                assert project.run("bash", "-c", line) == status, line
                assert "Traceback" not in project.last.stderr
        elif language == "python" and not named:
            script += text
        else:
            assert named or language == "text", f"nothing runs this block: {text}"
    if script:
        assert project.run("python", "-c", script) == 0


@EACH_PAGE
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_readme_leads_to_every_page():
    """It links to each itself, except that formats.md links to the pages for each kind of file."""
    readme, formats = PAGES[0].read_text(), (ROOT / "docs/formats.md").read_text()
    names = [page.name for page in ROOT.glob("docs/*.md")]
    by_kind = [name for name in names if name.startswith("formats-") and f"({name})" in formats]
    assert [name for name in names if f"docs/{name}" not in readme and name not in by_kind] == []
