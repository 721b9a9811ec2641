"""Sums 1/x over a mesh, shared among MPI ranks: integrate.py MESH forward|backward"""

import sys
from pathlib import Path

from mpi4py import MPI

world = MPI.COMM_WORLD
points = [float(word) for word in Path(sys.argv[1]).read_text().split()]
if sys.argv[2] == "backward":
    points.reverse()
total = world.reduce(sum(1 / x for x in points[world.rank :: world.size]))
if world.rank == 0:
    print("total", total)
