"""Times `reprokit diff --mesh` beside fieldcompare, on a shuffled mesh of a million points.

python benchmarks/meshes.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from diff import Race, row
from vtkmodules.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import VTK_HEXAHEDRON, vtkCellArray, vtkUnstructuredGrid
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

SIDE = 100
CORNERS = [(i, j, k) for k in (0, 1) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]


def write(path, points, cells, u, p):
    grid, coordinates, connectivity = vtkUnstructuredGrid(), vtkPoints(), vtkCellArray()
    coordinates.SetData(numpy_to_vtk(points, deep=True))
    connectivity.SetData(8, numpy_to_vtkIdTypeArray(cells.ravel(), deep=True))
    grid.SetPoints(coordinates)
    grid.SetCells(VTK_HEXAHEDRON, connectivity)
    for data, name, values in ((grid.GetPointData(), "u", u), (grid.GetCellData(), "p", p)):
        array = numpy_to_vtk(values, deep=True)
        array.SetName(name)
        data.AddArray(array)
    writer = vtkXMLUnstructuredGridWriter()
    writer.SetFileName(str(path))
    writer.SetInputData(grid)
    writer.SetDataModeToBinary()
    writer.SetCompressorTypeToNone()
    writer.Write()


def pair(folder):
    """A cube of hexahedra, and the same with its points and cells shuffled and its fields noisy."""
    paths, chance = [folder / "mesh.vtu", folder / "shuffled.vtu"], np.random.default_rng(0)
    numbers, n = np.arange(SIDE**3).reshape((SIDE,) * 3), SIDE - 1
    points = np.indices(numbers.shape).reshape(3, -1).T / n
    cells = np.stack([numbers[i : n + i, j : n + j, k : n + k].ravel() for i, j, k in CORNERS], 1)
    u, p = 1 + chance.random(len(points)), 1 + chance.random(len(cells))
    write(paths[0], points, cells, u, p)
    order, sequence = chance.permutation(len(points)), chance.permutation(len(cells))
    write(
        paths[1], points[order], np.argsort(order)[cells[sequence]], u[order] + 1e-13, p[sequence]
    )
    return paths


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    peer = "fieldcompare file -rtol 1e-9"
    race = Race("A shuffled mesh", "fieldcompare", peer, 0.33, "--mesh --rtol 1e-9")
    print(row(race, pair(folder), tries=3))
