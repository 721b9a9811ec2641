"""Reads XDMF's grids as meshes, and its collections in time as steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import TEXT, Deferred, Group, Node, Tree, Values, constant, opened
from reprokit.formats.meshes import cells, grids, steps
from reprokit.formats.meshes.cells import NUMBERS, Cells, Faces, Unstructured, damaged
from reprokit.formats.meshes.grids import Structured
from reprokit.formats.meshes.xdmf_items import Document, shape_of, unsupported, word

# fmt: off
_TYPES = {
    1: ("polyvertex", "poly_vertex", 0), 2: ("polyline", "poly_line", 0),
    3: ("polygon", "polygon", 0), 4: ("triangle", "triangle", 3), 5: ("quadrilateral", "quad", 4),
    6: ("tetrahedron", "tetra", 4), 7: ("pyramid", "pyramid", 5), 8: ("wedge", "wedge", 6),
    9: ("hexahedron", "hexahedron", 8), 34: ("edge_3", "line3", 3),
    35: ("quadrilateral_9", "quad9", 9), 36: ("triangle_6", "triangle6", 6),
    37: ("quadrilateral_8", "quad8", 8), 38: ("tetrahedron_10", "tetra10", 10),
    39: ("pyramid_13", "pyramid13", 13), 40: ("wedge_15", "wedge15", 15),
    41: ("wedge_18", "wedge18", 18), 48: ("hexahedron_20", "hexahedron20", 20),
    49: ("hexahedron_24", "hexahedron24", 24), 50: ("hexahedron_27", "hexahedron27", 27),
}
"""By their numbers in a mixed topology: XDMF's name, ours, and the size if that is fixed."""
# fmt: on
_POLYHEDRON = 16
_SHORT = {"tri": "triangle", "quad": "quadrilateral", "tet": "tetrahedron", "hex": "hexahedron"}
_SIMPLEST = {("poly_vertex", 1): "vertex", ("poly_line", 2): "line"}
_IN_A_GRID = ("Topology", "Geometry", "Attribute", "Set", "Time", "Information", "DataItem")


def read(path: Path, files: Mapping[str, Path]) -> Node:
    """Return the grids by their names. Each is read when it is opened."""
    document = Document(path, files)
    domains = [child for child in document.children(document.root) if child.tag == "Domain"]
    members = [member for domain in domains for member in document.children(domain)]
    found = _named([member for member in members if member.tag == "Grid"])
    if not found:
        raise unsupported("XDMF without a grid")
    series = {name: grid for name, grid in found.items() if _is_temporal(grid)}
    lasting = {name: _tree(document, grid) for name, grid in found.items() if name not in series}
    lasting |= _information([*document.children(document.root), *members])
    skipped = "its descriptions of arrays, and any data that no grid refers to"
    if files:
        skipped += f" in it or in {', '.join(files)}"
    if series:
        return steps.in_steps(_steps(document, series), lasting, skipped)
    if len(lasting) == 1:
        return Group(children={"mesh": lasting.popitem()[1]}, skipped=skipped)
    return Group(children=lasting, own_rows=True, skipped=skipped)


def _named(elements: Sequence[Element]) -> dict[Name, Element]:
    """Return elements by their names, with their numbers where those are not distinct."""
    names = [element.get("Name", element.tag.lower()) for element in elements]
    return {
        name if names.count(name) == 1 and name != "time" else f"{name} ({number})": element
        for number, (name, element) in enumerate(zip(names, elements, strict=True))
    }


def _information(elements: Sequence[Element]) -> dict[Name, Tree]:
    notes = _named([element for element in elements if element.tag == "Information"])
    texts = {name: note.get("Value", "") + "".join(note.itertext()) for name, note in notes.items()}
    return {Attribute(str(name)): constant(TEXT, text.strip()) for name, text in texts.items()}


def _is_temporal(grid: Element) -> bool:
    return word(grid, "CollectionType") == "temporal"


def _steps(document: Document, series: Mapping[Name, Element]) -> list[Group]:
    """Return a step for each time, with each collection's grid at that time."""
    found: dict[tuple[float | None, int], dict[Name, Tree]] = {}
    for name, collection in series.items():
        members = document.children(collection)
        own = [member for member in members if member.tag == "Grid"]
        listed = _times(document, collection)
        seen: dict[float | None, int] = {}
        for number, grid in enumerate(own):
            time = next(iter(_times(document, grid) or listed[number:]), None)
            seen[time] = seen.get(time, 0) + 1  # a time may come again, as after a restart
            step = found.setdefault((time, seen[time]), {})
            step[name if len(series) > 1 else "mesh"] = _tree(document, grid, has_time=True)
            step |= _information(members)
    return [steps.step(time, children) for (time, _), children in found.items()]


def _times(document: Document, grid: Element) -> list[float]:
    times: list[float] = []
    for element in (child for child in document.children(grid) if child.tag == "Time"):
        given = element.get("Value", "").split() or np.ravel(document.arrays(element)).tolist()
        numbers = list(map(float, given))
        if word(element, "TimeType", "Type") == "hyperslab":
            start, stride, count = numbers
            numbers = [start + i * stride for i in range(min(int(count), len(grid)))]
        times += numbers
    return times


def _tree(document: Document, grid: Element, *, has_time: bool = False) -> Tree:
    return Deferred(partial(_grid, document, grid, has_time))


def _grid(
    document: Document, grid: Element, has_time: bool, settings: Settings, resources: ExitStack
) -> Node:
    """Return one grid, or a collection. `has_time` says that its step holds its time."""
    members, kind = document.children(grid), word(grid, "GridType", "Type", default="uniform")
    times = _times(document, grid)
    if has_time and len(times) == 1:  # of a range or a list, the step holds only the first
        times = []
    extras = _information(members)
    if _is_temporal(grid):
        return steps.in_steps(_steps(document, {"mesh": grid}))
    if kind in ("collection", "tree"):
        inner = _named([member for member in members if member.tag == "Grid"])
        if others := {member.tag for member in members} - {"Grid", "Time", "Information"}:
            raise unsupported(f"{min(others)} in a collection")
        trees = {name: _tree(document, own) for name, own in inner.items()}
        if kind == "collection" and settings.mesh and trees:
            trees = {"mesh": cells.of_pieces(list(trees.values()))}
        extras |= {"time": cells.leaf(np.array(times))} if times else {}
        if list(trees) == ["mesh"] and not extras:
            return opened(trees["mesh"], settings, resources)
        return Group(children=trees | extras, own_rows=True)
    if others := {member.tag for member in members} - set(_IN_A_GRID):
        raise unsupported(f"{min(others)} in a grid")
    content = _content(document, members)
    if times:
        content = content._replace(field_data={**content.field_data, "(time)": np.array(times)})
    node: Node
    if isinstance(content, Structured) and not settings.mesh:
        node = grids.tree([content], content.extent)
    else:
        node = cells.tree(grids.explicit(content) if isinstance(content, Structured) else content)
    return replace(node, children={**node.children, **extras})


def _content(document: Document, members: Sequence[Element]) -> Unstructured | Structured:
    topologies = [member for member in members if member.tag == "Topology"]
    geometries = [member for member in members if member.tag == "Geometry"]
    if (len(topologies), len(geometries)) != (1, 1):
        raise unsupported("a grid without exactly one topology and one geometry")
    topology, geometry = topologies[0], _geometry(document, geometries[0])
    if word(topology, "TopologyType", "Type").endswith("mesh"):
        lengths = (*shape_of(topology, "Dimensions", "NumberOfElements")[::-1], 1, 1)[:3]
        extent = tuple(end for length in lengths for end in (0, length - 1))
        counts = math.prod(lengths), math.prod(grids.cell_shape(extent))
        return Structured(extent, geometry, *_data(document, members, *counts))
    if "points" not in geometry:
        raise unsupported("cells on a geometry that has no points")
    points, found = geometry["points"], _cells(document, topology)
    return Unstructured(points, found, *_data(document, members, len(points), len(found.types)))


def _geometry(document: Document, element: Element) -> dict[str, Values]:
    kind, arrays = word(element, "GeometryType", "Type", default="xyz"), document.arrays(element)
    flat = [array.ravel() for array in arrays]
    rank = 3 if kind.endswith("z") else 2
    if kind in ("xyz", "xy") and len(flat) == 1:
        return {"points": flat[0].reshape(-1, rank)}
    if kind in ("x_y_z", "x_y") and len(flat) == rank:
        return {"points": np.stack(flat, axis=1)}
    if kind in ("vxvyvz", "vxvy") and len(flat) == rank:
        return dict(zip("xyz", [*flat, np.zeros(1, flat[0].dtype)], strict=False))
    if kind in ("origin_dxdydz", "origin_dxdy") and len(flat) == 2:
        origin, spacing = (np.append(values[::-1], 0.0)[:3] for values in flat)  # given z first
        return {"origin": origin, "spacing": spacing, "direction": np.eye(3)}
    raise unsupported(f"a geometry {kind} of {len(flat)} data items")


def _data(
    document: Document, members: Sequence[Element], points: int, count: int
) -> tuple[dict[str, Values], ...]:
    """Return the data on the points, on the cells, and all other."""
    data: dict[str, dict[str, Values]] = {"node": {}, "cell": {}, "other": {}}
    for centre, name, values in _arrays(document, members, {"node": points, "cell": count}):
        while name in data[centre]:
            name += " (again)"
        data[centre][name] = values
    return tuple(data.values())


def _arrays(
    document: Document, members: Sequence[Element], counts: Mapping[str, int]
) -> Iterator[tuple[str, str, Values]]:
    for element in (member for member in members if member.tag in ("Attribute", "Set")):
        name, arrays = element.get("Name", ""), document.arrays(element)
        keys = ["SetType", "Type"] if element.tag == "Set" else ["Center"]
        centre = word(element, *keys, default="node")
        if len(arrays) != 1:
            raise unsupported(f"{name}, which has {len(arrays)} data items,")
        values, count = arrays[0], counts.get(centre)
        if count is None:
            yield "other", name, values
        elif element.tag == "Set":
            numbers = cells.whole_numbers(values.ravel())
            if len(numbers) and not 0 <= numbers.min() <= numbers.max() < count:
                raise damaged(f"the set {name} has a number that is not below {count:,}")
            yield centre, f"set {name}", np.bincount(numbers, minlength=count)
        elif values.size % max(count, 1) or bool(values.size) != bool(count):
            raise damaged(f"{name} has {values.size:,} values for {count:,} {centre}s")
        else:
            yield centre, name, values.reshape(count, -1) if values.size > count else values.ravel()


def _cells(document: Document, topology: Element) -> Cells:
    kind, arrays = word(topology, "TopologyType", "Type"), document.arrays(topology)
    count = math.prod(shape_of(topology, "NumberOfElements", "Dimensions")[:1])
    if "Order" in topology.attrib or len(arrays) > 1:
        raise unsupported("a topology with an order of its own, or with several data items,")
    if kind == "mixed" and arrays:
        found = _mixed(cells.whole_numbers(arrays[0].ravel()).tolist())
        return found._replace(nodes=found.nodes - int(topology.get("BaseOffset", "0")))
    family, _, order = kind.partition("_")
    kind = "_".join(filter(None, [_SHORT.get(family, family), order]))
    name, size = next((known[1:] for known in _TYPES.values() if known[0] == kind), (kind, 0))
    size = size or int(topology.get("NodesPerElement", order if order.isdecimal() else "0"))
    if not arrays:  # the points are taken in turn
        arrays = [np.arange(count * (size or 1))]
    size = size or (arrays[0].shape[-1] if arrays[0].ndim > 1 else arrays[0].size // max(count, 1))
    if not size or arrays[0].size % size:
        raise damaged(f"its cells of the type {kind} do not each have {size or 'some'} points")
    nodes = cells.whole_numbers(arrays[0]).reshape(-1, size)
    offset = int(topology.get("BaseOffset", "0"))
    return cells.alike(_SIMPLEST.get((name, size), name), nodes - offset if offset else nodes)


def _mixed(stream: list[int]) -> Cells:
    """Return the cells in a stream of each one's type, its size if need be, and its points."""
    entries = iter(stream)
    types, nodes, offsets = [], list[int](), [0]
    face_counts, face_sizes, face_nodes = [], [], list[int]()

    def take(count: int) -> list[int]:
        taken = [entry for _, entry in zip(range(count), entries, strict=False)]
        if len(taken) != count:
            raise damaged("its mixed topology ends inside a cell")
        return taken

    for number in entries:
        faces = []
        if number == _POLYHEDRON:
            faces = [take(take(1)[0]) for _ in range(take(1)[0])]
            name, own = "polyhedron", sorted({node for face in faces for node in face})
        elif number in _TYPES:
            _, name, size = _TYPES[number]
            own = take(size or take(1)[0])
        else:
            raise unsupported(f"the cell type {number}")
        types.append(NUMBERS[_SIMPLEST.get((name, len(own)), name)])
        nodes += own
        offsets.append(len(nodes))
        face_counts.append(len(faces))
        face_sizes += [len(face) for face in faces]
        face_nodes += [node for face in faces for node in face]
    listed = Faces(*(np.array(x, np.int64) for x in (face_counts, face_sizes, face_nodes)))
    found = np.array(types, np.uint8), np.array(offsets), np.array(nodes, np.int64)
    return Cells(*found, listed if face_sizes else None)
