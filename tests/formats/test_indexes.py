"""An index never passes without the files that it names."""

import gzip
import json
import sys

import h5py
import numpy as np
import pytest
from formats.written import refusal
from helpers import reasons

from reprokit import diff
from reprokit.core.compare.comparer import Comparer
from reprokit.formats import at
from reprokit.formats.own import fingerprint
from reprokit.formats.registry import REFERS_TO

pytest.importorskip("vtkmodules")


def vtk(kind, body):
    return f'<?xml version="1.0"?>\n<VTKFile type="{kind}"><{kind}>{body}</{kind}></VTKFile>\n'


def series(*names):
    return vtk("Collection", "".join(f'<DataSet file="{name}"/>' for name in names))


def xdmf(body, declarations=""):
    return f'\n<?xml version="1.0"?>\n<!DOCTYPE Xdmf [{declarations}]>\n<Xdmf>{body}</Xdmf>\n'


INDEXES = {
    "o.pvd": series("steps/s.h5"),
    "o.pvtu": vtk("PUnstructuredGrid", '<Piece Source="steps/s.h5"/>'),
    "o.pvtt": vtk("PTable", '<Piece Source="./steps/s.h5"/>'),
    "o.vtm": vtk("vtkMultiBlockDataSet", '<Block><DataSet file="steps/s.h5"/><DataSet/></Block>'),
    "o.visit": "!NBLOCKS 1\nsteps/s.h5\n",
    "o.vtu.series": json.dumps({"file-series-version": "1.0", "files": [{"name": "steps/s.h5"}]}),
    "o.xdmf": xdmf('<DataItem Format="HDF">\n  steps/s.h5:/u\n</DataItem>'),
    "entity.xmf": xdmf('<DataItem Format="HDF">&d;:/u</DataItem>', '<!ENTITY d "steps/s.h5">'),
    "binary.xmf": xdmf('<DataItem Format="Binary">steps/s.h5</DataItem>'),
    "included.xml": xdmf('<xi:include href="steps/s.h5"/><xi:include xpointer="element(/1)"/>'),
}
STEP = "step 0/mesh/u"
PLACES = {"o.pvd": STEP, "o.vtu.series": STEP, "o.pvtu": "pieces/0/u", "o.vtm": "0/0/u"}


@pytest.fixture
def sides(tmp_path):
    def write(files, values=(1.0, 1.5)):
        for side, value in zip("rc", values, strict=True):
            (tmp_path / side / "steps").mkdir(parents=True)
            with h5py.File(tmp_path / side / "steps/s.h5", "w") as file:
                file["u"] = np.array([0.0, value])
            for name, text in files.items():
                (tmp_path / side / name).write_text(text)
        return tmp_path / "r", tmp_path / "c"

    return write


@pytest.mark.parametrize("name", INDEXES)
def test_an_index_brings_its_data(sides, name):
    r, c = sides({name: INDEXES[name]})
    assert reasons(diff(r / name, c / name)) == {PLACES.get(name, "(data)/steps/s.h5/u"): "values"}
    assert diff(r / name, c / name, rules=[{"match": "steps/*.h5", "atol": 1}]).verdict == "close"
    for side in (r, c):
        (side / "steps/s.h5").unlink()
    assert "steps/s.h5 is missing" in refusal(diff(r / name, c / name))
    assert "steps/s.h5 is missing" in refusal(diff(r, c))
    assert diff(r / name, c / name, reader="text").verdict == "identical"


def test_in_a_folder_the_data_is_compared_once_where_it_lies(sides):
    r, c = sides(INDEXES)
    assert reasons(diff(r, c)) == {"steps/s.h5/u": "values"}
    assert diff(r, c, rules=[{"match": "/steps/s.h5/u", "atol": 1}]).verdict == "close"
    assert diff(r, c, ignore="/steps").passed


def test_an_index_that_is_picked_out_of_a_folder_brings_its_data(sides):
    r, c = sides({"o.pvd": series("steps/s.h5")})
    assert reasons(diff(r, c, only="*.pvd")) == {f"o.pvd/{STEP}": "values"}
    assert reasons(diff(f"{r}::/o.pvd", f"{c}::/o.pvd")) == {STEP: "values"}


def test_data_outside_the_folder_is_brought_in(sides):
    r, c = sides({})
    for side in (r, c):
        (side / "views").mkdir()
        (side / "views/o.pvd").write_text(series("../steps/s.h5"))
    assert reasons(diff(r / "views", c / "views")) == {f"o.pvd/{STEP}": "values"}


def test_indexes_of_indexes_also_in_a_circle(sides):
    files = {"o.pvd": series("p.pvd", "o.pvd"), "p.pvd": series("o.pvd", "steps/s.h5")}
    r, c = sides(files)
    assert reasons(diff(r / "o.pvd", c / "o.pvd")) == {"step 0/mesh/0/step 0/mesh/1/u": "values"}


def test_a_compressed_index_finds_its_data(sides):
    r, c = sides({})
    for side in (r, c):
        (side / "o.pvd.gz").write_bytes(gzip.compress(series("steps/s.h5").encode()))
    assert reasons(diff(r / "o.pvd.gz", c / "o.pvd.gz")) == {STEP: "values"}


def test_a_caller_says_where_the_data_lies_and_whether_it_is_compared_anyway(sides, tmp_path):
    r, c = sides({"o.pvd": series("steps/s.h5")})
    (copy := tmp_path / "o.pvd").write_text(series("steps/s.h5"))
    trees = [at(copy, original=side / "o.pvd") for side in (r, c)]
    assert reasons(diff(*trees)) == {STEP: "values"}
    trees = [at(side / "o.pvd", lambda path: path.name == "s.h5") for side in (r, c)]
    assert diff(*trees).compared == 1


def test_a_copy_of_an_index_with_whole_paths_reads_the_data_beside_it(sides, tmp_path):
    r, c = sides({"steps/o.pvd": series(tmp_path / "r/steps/s.h5")})
    assert diff(r / "steps/o.pvd", c / "steps/o.pvd").verdict == "different"


def test_xdmf_that_holds_its_own_data_needs_no_other_file(sides):
    r, c = sides({"o.xdmf": xdmf('<DataItem Format="XML">1.5 2.5</DataItem>')})
    assert diff(r / "o.xdmf", c / "o.xdmf").verdict == "identical"


def test_an_index_that_is_cut_short_is_an_error(sides):
    r, c = sides({"o.xdmf": INDEXES["o.xdmf"][:-9]})
    assert "cut short" in refusal(diff(r / "o.xdmf", c / "o.xdmf"))


def test_the_data_is_announced(sides, monkeypatch):
    r, _ = sides({"o.pvd": series("steps/s.h5")})
    events = []
    monkeypatch.setattr(sys, "audit", lambda *event: events.append(event))
    diff(r / "o.pvd", r / "o.pvd")
    assert (REFERS_TO, str(r / "steps/s.h5")) in events


def test_a_fingerprint_of_an_index_holds_its_data(sides, tmp_path):
    r, c = sides({"o.pvd": series("steps/s.h5")})
    tree = fingerprint.stored(*Comparer(()).fingerprint(at(r / "o.pvd")))
    (stored := tmp_path / "fingerprint.json").write_text(fingerprint.as_text({"": tree}, {}))
    assert diff(stored, r / "o.pvd").verdict == "identical"
    assert reasons(diff(stored, c / "o.pvd")) == {STEP: "fingerprint"}
