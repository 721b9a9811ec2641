"""Writes the outputs that the samples were made from, into the current folder."""

import sys
from pathlib import Path

import h5py
import numpy as np

ranks = int(sys.argv[1])
for rank, piece in enumerate(np.split(np.arange(8.0) / 4, ranks)):
    np.save(f"u.{rank}.npy", piece)
rows = ["1,0.5\n", "2,1.5\n", "3,2.5\n"]
order = rows if ranks == 2 else rows[::-1]
Path("atoms.csv").write_text("total energy 1.5\n\nid,x\n" + "".join(order))
Path("log.txt").write_text(f"took {ranks} seconds\nthe residual is 0.125 after 7 steps\n")
with h5py.File("fields.h5", "w") as file:
    file["T"] = np.arange(6.0).reshape(2, 3)
    file["T"].attrs["units"] = "K"
for round in (1, 2):
    np.save(f"state.{round}.npy", np.arange(3.0) * round)
