"""Meshes keep their verdicts under a fingerprint of release 0.1.0, which read them with meshio."""

import shutil
from pathlib import Path

import pytest
from helpers import reasons

import reprokit

pytest.importorskip("vtkmodules")

STORED = Path(__file__).parent / "meshes"


def test_the_same_files_match_the_fingerprint():
    assert reprokit.diff(STORED / "fingerprint.json", STORED / "outputs").verdict == "identical"


def test_a_change_is_found_where_it_was(tmp_path):
    folder = shutil.copytree(STORED / "outputs", tmp_path / "outputs")
    for name in ("image.vtk", "surface.vtk", "out.pvd"):
        (folder / name).write_text((folder / name).read_text().replace(".25", ".26"))
    assert set(reasons(reprokit.diff(STORED / "fingerprint.json", folder))) == {
        "image.vtk/field_data/TIME",
        "image.vtk/point_data/my%20T",
        "surface.vtk/text",
        "out.pvd/text",
    }
