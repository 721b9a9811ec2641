"""In an audit, the steps of a series and the times of Exodus' pieces are rounds."""

import pytest
from formats.meshes import exodus_files, vtk_data
from projects import Project

CONFIG = """
audits:
  series: &copied
    command: cp -r {v}/. .
    inputs: [sound, faulty]
    checkpoints: {file: out.pvd, along: time}
    vary: {v: [sound, faulty]}
    repeats: 1
  exodus:
    <<: *copied
    checkpoints: {file: "out.e*", along: time_step}
    rules: [{mesh: true, stitch: "out.e.{#}.{rank}"}]
"""


@pytest.mark.slow
def test_the_first_step_that_differs_is_named(tmp_path):
    for folder, shift in [(tmp_path / "sound", 0), (tmp_path / "faulty", 1)]:
        for step, by in enumerate([0, shift]):
            vtk_data.write(folder / f"{step}.vtp", vtk_data.filled(vtk_data.polydata(), by))
        entries = "".join(f'<DataSet timestep="{step}" file="{step}.vtp"/>' for step in (0, 1))
        vtk_data.index(folder / "out.pvd", "Collection", entries)
    exodus_files.write(tmp_path / "sound/out.e")
    exodus_files.in_pieces(tmp_path / "faulty", T=1)
    project = Project(tmp_path, CONFIG)
    assert project.quick_audit() == 1
    places = {"series": "out.pvd/mesh/point_data/T", "exodus": "out.e.{rank}/point_data/T"}
    for name, place in places.items():
        (found,) = project.result(name)["comparisons"]
        failed = [
            (part["round"], finding["path"])
            for part in found["rounds"]
            for finding in part["findings"]
            if finding["verdict"] != "ignored"
        ]
        assert failed == [(1, place)]
