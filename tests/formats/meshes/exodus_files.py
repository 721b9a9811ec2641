"""Writes a strip of three cells as Exodus, whole or in pieces."""

import numpy as np
import pytest

netcdf = pytest.importorskip("reprokit.formats.netcdf.classic", exc_type=ImportError).netCDF4

X, Y = np.tile([0.0, 1, 2, 3], 2), np.repeat([0.0, 1], 4)
QUADS = np.array([[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6]])
BLOCKS = {10: [0, 1], 20: [2]}
TIMES = np.array([[0.0], [0.5]])


def characters(names):
    return np.array([list(name.ljust(8, "\0")) for name in names], "S1")


def write(path, own=(0, 1, 2), *, backwards=False, kind="NETCDF3_64BIT_OFFSET", **faults):
    """Write the cells `own` of a strip. `backwards` reverses the nodes and the variables."""
    step = -1 if backwards else 1
    nodes = np.unique(QUADS[list(own)])[::step]
    numbers = np.zeros(8, np.int32)
    numbers[nodes] = np.arange(1, len(nodes) + 1)
    nodal = {"T": TIMES + X / 3 + Y, "p": TIMES * X}
    nodal["T"][1, 6] += faults.get("T", 0)
    stress = TIMES + np.arange(3.0)
    stress[1, 1] += faults.get("stress", 0)
    whole = {"energy": TIMES[:, 0] + faults.get("energy", 0), "mass": np.ones(2)}
    variables = {
        "time_whole": ("time_step", TIMES[:, 0]),
        "coordx": ("num_nodes", X[nodes]),
        "coordy": ("num_nodes", Y[nodes]),
        "node_num_map": ("num_nodes", np.int32(nodes + 1)),
        "eb_prop1": ("num_el_blk", np.int32(list(BLOCKS))),
        "eb_names": ("num_el_blk len_name", characters(["steel", faults.get("name", "air")])),
        "ns_prop1": ("num_node_sets", np.int32([1])),
        "ss_prop1": ("num_side_sets", np.int32([5])),
        "qa_records": ("num_qa_rec len_name", characters([faults.get("clock", "10:00")])),
        "name_nod_var": ("num_nod_var len_name", characters(list(nodal)[::step])),
        "name_elem_var": ("num_elem_var len_name", characters(["stress"])),
        "name_glo_var": ("num_glo_var len_name", characters(list(whole)[::step])),
        "vals_glo_var": ("time_step num_glo_var", np.stack(list(whole.values())[::step], 1)),
    }
    for number, values in enumerate(list(nodal.values())[::step], 1):
        variables[f"vals_nod_var{number}"] = ("time_step num_nodes", values[:, nodes])
    for number, members in enumerate(BLOCKS.values(), 1):
        if held := [cell for cell in members if cell in own]:
            along = f"num_el_in_blk{number}"
            variables[f"connect{number}"] = (f"{along} num_nod_per_el", numbers[QUADS[held]])
            if number == 1:
                variables["vals_elem_var1eb1"] = (f"time_step {along}", stress[:, held])
    if wall := [numbers[node] for node in faults.get("wall", [0, 4]) if numbers[node]]:
        variables["node_ns1"] = ("num_nod_ns1", np.int32(wall))
    if 2 in own:
        variables["elem_ss1"] = ("num_side_ss1", np.int32([len(own)]))
        variables["side_ss1"] = ("num_side_ss1", np.int32([faults.get("side", 2)]))
    path.parent.mkdir(exist_ok=True)
    with netcdf.Dataset(path, "w", format=kind) as file:
        file.floating_point_word_size = np.int32(8)
        for name, (axes, values) in variables.items():
            for axis, length in zip(axes.split(), values.shape, strict=True):
                if axis not in file.dimensions:
                    file.createDimension(axis, None if axis == "time_step" else length)
            variable = file.createVariable(name, values.dtype, axes.split())
            variable[:] = values
            if name.startswith("connect"):
                variable.elem_type = "QUAD4"
    return path


def in_pieces(folder, **faults):
    write(folder / "out.e.2.0", [0], backwards=True)
    write(folder / "out.e.2.1", [1, 2], **faults)
    return folder
