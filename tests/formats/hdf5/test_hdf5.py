import os
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5s, h5t
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

from reprokit import diff, formats
from reprokit.core.blocks import Block, grid
from reprokit.core.rules import Settings
from reprokit.core.tree import opened
from reprokit.formats.io import read_ahead

RAMP = np.arange(6.0)
RECORD = np.dtype([("id", "i4"), ("at", [("x", "f8"), ("v", "f4", (2, 3))]), ("name", "S4")])


@pytest.fixture
def pair(tmp_path):
    """Two files in folders of their own, filled by `fill(file, value)`."""

    def write(fill, reference=1, candidate=2):
        paths = tmp_path / "r/a.h5", tmp_path / "c/a.h5"
        for path, value in zip(paths, (reference, candidate), strict=True):
            path.parent.mkdir(exist_ok=True)
            with h5py.File(path, "w") as file:
                fill(file, value)
        return paths

    return write


def put(file, values):
    file["v"] = values


def beside(file, name, **datasets):
    with h5py.File(os.path.join(os.path.dirname(file.filename), name), "w") as other:
        other.update(datasets)


def ragged(base, *rows):
    values = np.empty(len(rows), h5py.vlen_dtype(base))
    for i, row in enumerate(rows):
        values[i] = np.array(row, base)
    return values


def records(n):
    values = np.zeros(3, RECORD)
    values["at"]["v"][2, 1, 0] = n
    return values


def mixed_record(n):
    dtype = [("s", h5py.string_dtype()), ("hits", h5py.vlen_dtype("i4"))]
    return np.array([("a", np.int32([7])), ("b", np.int32([3, n]))], dtype)


TYPES = {
    "scalar": (np.float32, "", ()),
    "half": (lambda n: np.float16([0, n]), "", (1,)),
    "long double": (lambda n: 1 + np.longdouble([n]) * np.finfo(np.longdouble).eps, "", (0,)),
    "complex": (lambda n: np.array([1, 1 + n * 1j]), "", (1,)),
    "boolean": (lambda n: np.array([True, n == 1]), "", (1,)),
    "fixed string": (lambda n: np.array([b"a", b"\xff%d" % n]), "", (1,)),
    "string": (lambda n: np.array(["a", "é" * n], h5py.string_dtype()), "", (1,)),
    "lone string": (lambda n: "é" * n, "", ()),
    "enum": (lambda n: np.array([1, n], h5py.enum_dtype({"A": 1, "B": 2}, "i1")), "", (1,)),
    "opaque": (lambda n: np.array([b"abc", bytes([0, n, 0])], "V3"), "", (1,)),
    "date": (lambda n: np.array([0, n], h5py.opaque_dtype(np.dtype("M8[s]"))), "", (1,)),
    "nested compound": (records, "/at/v", (2, 1, 0)),
    "lone compound": (lambda n: records(n)[2], "/at/v", (1, 0)),
    "sequence": (lambda n: ragged("f8", [], [1], [5, n]), "/2", (1,)),
    "sequence of records": (lambda n: ragged(RECORD, records(n)), "/0/at/v", (2, 1, 0)),
    "sequence in a record": (mixed_record, "/hits/1", (1,)),
}


@pytest.mark.parametrize("kind", TYPES)
def test_each_type_as_dataset_and_attribute(pair, kind):
    make, below, index = TYPES[kind]

    def fill(file, n):
        file["v"] = file.attrs["a"] = make(n)

    assert diff(*pair(fill, 1, 1)).verdict == "identical"
    found = {f.path: f.worst[0].index for f in diff(*pair(fill)).findings}
    assert found == {f"v{below}": index, f"@a{below}": index}


def test_array_types_add_axes(pair):
    def fill(file, n):
        file.create_dataset("v", (2,), np.dtype(("f8", (3,))))[1] = [0, 0, n]

    reference, candidate = pair(fill)
    assert sole(diff(reference, candidate)).max_abs_index == (1, 2)
    assert diff(reference, {"v": np.array([[0.0, 0, 0], [0, 0, 1]])}).verdict == "identical"


def test_opaque_types_with_a_tag(pair):
    def fill(file, n):
        blob, record = h5t.create(h5t.OPAQUE, 2), h5t.create(h5t.COMPOUND, 2)
        blob.set_tag(b"sensor frame")
        record.insert(b"blob", 0, blob)
        space, values = h5s.create_simple((2,)), np.array([b"ab", bytes([n, 0])], "V2")
        h5d.create(file.id, b"v", blob, space).write(h5s.ALL, h5s.ALL, values, blob)
        h5d.create(file.id, b"w", record, space).write(h5s.ALL, h5s.ALL, values, record)
        h5a.create(file.id, b"a", blob, space).write(values, blob)

    assert diff(*pair(fill, 1, 1)).verdict == "identical"
    assert reasons(diff(*pair(fill))) == dict.fromkeys(["v", "w/blob", "@a"], "values")


def test_storage_does_not_count(pair):
    reordered = np.dtype([("name", "S9"), ("at", RECORD["at"]), ("id", ">i4")], align=True)
    other = np.zeros(3, reordered)
    other["at"] = records(1)["at"]
    assert diff(*pair(put, records(1), other)).verdict == "identical"
    assert diff(*pair(put, "abc", np.array(b"abc", "S8"))).verdict == "identical"


def test_big_endian_sequences(pair):
    def fill(file, order):
        stored = h5t.vlen_create(h5t.py_create(np.dtype(f"{order}i4")))
        rows = np.empty(1, object)
        rows[0] = np.array([1, 2], f"{order}i4")
        dataset = h5d.create(file.id, b"v", stored, h5s.create_simple((1,)))
        dataset.write(h5s.ALL, h5s.ALL, rows, h5t.py_create(h5py.vlen_dtype(rows[0].dtype)))

    assert diff(*pair(fill, "<", ">")).verdict == "identical"


def test_sequences_that_are_cut_elsewhere_differ(pair):
    result = diff(*pair(put, ragged("i4", [1], [2, 3]), ragged("i4", [1, 2], [3])))
    assert reasons(result) == {"v/0": "shape", "v/1": "shape"}


def test_enums_take_no_tolerance_and_their_names_count(pair):
    make = TYPES["enum"][0]
    assert diff(*pair(put, make(1), make(2)), atol=5, integers=True).verdict == "different"
    renamed = np.array([1, 1], h5py.enum_dtype({"B": 1, "A": 2}, "i1"))
    assert reasons(diff(*pair(put, make(1), renamed))) == {"v": "dtype"}


def test_named_datatypes(pair):
    def fill(file, value):
        file["v"], file["v"].attrs["note"] = value

    assert diff(*pair(fill, (RECORD, 1), (RECORD, 1))).verdict == "identical"
    result = diff(*pair(fill, (RECORD, 1), (RECORD["at"], 2)))
    assert reasons(result) == {"v": "values", "v@note": "values"}


def test_empty_things(pair):
    assert reasons(diff(*pair(put, h5py.Empty("f4"), h5py.Empty("f8")))) == {"v": "values"}
    assert reasons(diff(*pair(put, np.zeros((0, 2)), np.zeros((0, 3))))) == {"v": "shape"}
    result = diff(*pair(lambda file, name: file.create_group(name), "g", "g/empty"))
    assert reasons(result) == {"g/empty": "only_in_candidate"}


def test_attributes_everywhere(pair):
    def fill(file, n):
        file["g/v"] = records(0)
        file.attrs["history"] = n
        file["g"].attrs["units"] = file["g/v"].attrs["id"] = n
        file.attrs[f"only {n}"] = 0

    assert reasons(diff(*pair(fill))) == {
        "g@units": "values",
        "g/v@id": "values",
        "@only 1": "only_in_reference",
        "@only 2": "only_in_candidate",
    }


@pytest.mark.parametrize(
    ("refer", "place"),
    [
        (lambda file, name: file[f"{name}/x"].ref, "0/target"),
        (lambda file, name: file[name].ref, "0/target/x"),
        (lambda file, name: file[f"{name}/x"].regionref[1:3], "0/target"),
    ],
    ids=["dataset", "group", "region"],
)
def test_references_count_by_what_they_lead_to(pair, refer, place):
    def fill(file, name):
        file.update({"a/x": RAMP, "twin/x": RAMP, "other/x": -RAMP})
        reference = refer(file, name)
        region = isinstance(reference, h5py.RegionReference)
        dtype = h5py.regionref_dtype if region else h5py.ref_dtype
        file.create_dataset("v", (2,), dtype)[0] = reference

    assert diff(*pair(fill, "a", "twin")).verdict == "identical"
    assert reasons(diff(*pair(fill, "a", "other"))) == {f"v/{place}": "values"}


def test_references_in_a_circle_hide_nothing(pair):
    def fill(file, n):
        for name in "ab":
            file.create_dataset(name, (), h5py.ref_dtype).attrs["n"] = n
        file["a"][()] = file["b"][()] = file["a"].ref

    assert reasons(diff(*pair(fill))) == {"a@n": "values", "b@n": "values"}


def test_a_dimension_scale_does_not_repeat_its_users(pair):
    def fill(file, n):
        file.update(x=RAMP, u=RAMP * n, w=RAMP)
        file["x"].make_scale()
        for name in "uw"[:: 1 if n == 1 else -1]:
            file[name].dims[0].attach_scale(file["x"])

    assert reasons(diff(*pair(fill))) == {"u": "values"}


def test_dimension_labels_name_the_axes(pair):
    def fill(file, label):
        file.create_dataset("v", (2, 3), "f8").dims[0].label = label

    reference, candidate = pair(fill, "time", "depth")
    assert reasons(diff(reference, candidate)) == {"v": "shape", "v@DIMENSION_LABELS": "values"}
    with ExitStack() as resources:
        array = opened(formats.locate(f"{reference}::/v"), Settings(), resources)
        assert array.dimensions == ("time", "")


@pytest.mark.parametrize("storage", ["compression", "external"])
def test_a_record_along_an_inner_axis(pair, storage, tmp_path):
    values = np.arange(24.0).reshape(2, 3, 4)
    options = {storage: {"compression": "gzip", "external": tmp_path / "raw"}[storage]}
    path, _ = pair(lambda file, _: file.create_dataset("v", data=values, **options))
    block = Block.of(values.shape, (slice(0, 2), slice(0, 3), slice(1, 2)))
    with ExitStack() as resources:
        array = opened(formats.locate(f"{path}::/v"), Settings(), resources)
        assert array.flat(block).tolist() == values[:, :, 1].ravel().tolist()


def test_soft_links(pair):
    def fill(file, target):
        file.update(a=RAMP, twin=RAMP, other=-RAMP, link=h5py.SoftLink(target))

    assert reasons(diff(*pair(fill, "/a", "/twin"))) == {"link": "values"}
    assert diff(*pair(fill, "/a", "/twin"), follow_links=True).verdict == "identical"
    assert sole(diff(*pair(fill, "/a", "/other"), follow_links=True)).mismatches == 5


def test_external_links(pair):
    def fill(file, n):
        beside(file, "part.h5", x=RAMP * n)
        file["link"] = h5py.ExternalLink("part.h5", "/x")

    reference, candidate = pair(fill)
    assert "follow_links" in diff(reference, candidate).warnings[0]
    assert reasons(diff(reference, candidate, follow_links=True)) == {"link": "values"}
    for side in (reference, candidate):
        os.truncate(side.with_name("part.h5"), 100)
    assert reasons(diff(reference, candidate)) == {"link": "unreadable"}


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(
    "link",
    [h5py.SoftLink("/gone"), h5py.SoftLink("/link"), h5py.ExternalLink("gone.h5", "/x")],
    ids=["soft", "to itself", "external"],
)
def test_dangling_links(pair, link, follow):
    def fill(file, value):
        file.update(v=RAMP, link=value)

    result = diff(*pair(fill, link, link), follow_links=follow)
    assert (result.verdict, sole(result).verdict) == ("identical", "ignored")
    assert "does not exist" in result.warnings[0]
    for other in (h5py.SoftLink("/v"), h5py.SoftLink("/elsewhere")):
        assert reasons(diff(*pair(fill, link, other), follow_links=follow)) == {"link": "kind"}


def test_cycles_of_links_end(pair):
    def fill(file, n):
        file["g/v"] = RAMP * n
        file["g"].update(
            hard=file["g"], soft=h5py.SoftLink("/"), outer=h5py.ExternalLink("a.h5", "/g")
        )

    assert diff(*pair(fill, 1, 1), follow_links=True).verdict == "identical"
    assert reasons(diff(*pair(fill), follow_links=True)) == {"g/v": "values"}


def virtual(file, n):
    beside(file, "part.h5", x=RAMP * n)
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("part.h5", "x", (6,))[2:]
    file.create_virtual_dataset("v", layout)


def external(file, n):
    path = os.path.join(os.path.dirname(file.filename), "part.h5")
    (RAMP * n).tofile(path)
    file.create_dataset("v", (4,), "f8", external=[("part.h5", 16, 12), ("part.h5", 28, 20)])


@pytest.mark.parametrize("fill", [virtual, external])
def test_values_that_lie_in_other_files(pair, fill, monkeypatch):
    reference, candidate = pair(fill)
    monkeypatch.chdir(reference.parent)
    assert diff(candidate, {"v": RAMP[2:] * 2}).verdict == "identical"
    assert reasons(diff(reference, candidate)) == {"v": "values"}
    candidate.with_name("part.h5").unlink()
    assert "working directory" in sole(diff(reference, candidate)).message
    os.truncate("part.h5", 40)
    assert reasons(diff(reference, reference)) == {"v": "unreadable"}
    os.unlink("part.h5")
    assert "missing" in sole(diff(reference, candidate)).message


@pytest.mark.parametrize("datasets", [{"y": RAMP}, {"x": RAMP[:3]}], ids=["renamed", "short"])
def test_a_virtual_source_must_hold_what_is_taken(pair, datasets):
    def fill(file, n):
        virtual(file, n)
        beside(file, "part.h5", **datasets)

    assert reasons(diff(*pair(fill))) == {"v": "unreadable"}


def test_an_unlimited_virtual_dataset(pair):
    def fill(file, n):
        beside(file, "part.h5", x=RAMP * n)
        layout = h5py.VirtualLayout((2,), "f8", maxshape=(None,))
        source = h5py.VirtualSource("part.h5", "x", (2,), maxshape=(None,))
        layout[: h5s.UNLIMITED] = source[: h5s.UNLIMITED]
        file.create_virtual_dataset("v", layout)

    assert sole(diff(*pair(fill))).max_abs_index == (5,)


def test_plugin_filters_load_on_demand(pair):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    hdf5plugin.register(force=True)  # over the plugins that netCDF4 brings

    def fill(file, options):
        file.create_dataset("v", data=np.arange(999.0) % 7, **options)

    def run(preamble):
        code = f"import sys, reprokit; {preamble}; print(reprokit.diff(*sys.argv[1:]).to_json())"
        clean = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
        return subprocess.check_output([sys.executable, "-c", code, *paths], env=clean, text=True)

    paths = pair(fill, hdf5plugin.Zstd(), hdf5plugin.Blosc())
    assert "'verdict': 'identical'" in run("pass")
    assert "[hdf5-filters]" in run("sys.modules['hdf5plugin'] = None")


def test_damage_is_an_error_on_both_sides_too(pair):
    path, _ = pair(lambda file, _: file.create_dataset("v", data=RAMP, compression="gzip"))
    with h5py.File(path) as file:
        offset = file["v"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as raw:
        raw.seek(offset + 4)
        raw.write(b"????")
    assert reasons(diff(path, path)) == {"v": "unreadable"}
    os.truncate(path, path.stat().st_size - 1)
    assert reasons(diff(path, path)) == {".": "unreadable"}


def test_places_inside_a_file(pair):
    def fill(file, n):
        file.update({"fields/T": RAMP, "fields/p": RAMP * n, "last": h5py.SoftLink("/fields")})
        file["fields/T"].attrs["scale"] = n

    reference, candidate = pair(fill)

    def at(place):
        return diff(f"{reference}::{place}", f"{candidate}::{place}")

    assert reasons(at("/fields")) == {"T@scale": "values", "p": "values"}
    assert reasons(at("fields/T@scale")) == reasons(at("/last/p")) == {".": "values"}
    assert "follow_links" in at("/last").warnings[0]
    assert "did you mean 'fields'" in sole(at("/feilds/T")).message
    assert diff(f"{reference}::/fields/p", RAMP).verdict == "identical"


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_the_caller_holds_open(pair, mode):
    reference, candidate = pair(put)
    with h5py.File(reference, mode) as file:
        assert reasons(diff(reference, candidate)) == {"v": "values"}
        assert file["v"][()] == 1


@pytest.mark.parametrize("options", [{}, {"chunks": (40, 50, 50), "compression": "lzf"}])
def test_large_arrays_stream(pair, options, monkeypatch):
    monkeypatch.setattr(read_ahead, "MOST_BYTES", 4 << 20)

    def fill(file, n):
        file.create_dataset("v", (40, 500, 500), "f8", **options)[39, 498, 7] = n

    paths = pair(fill)
    tracemalloc.start()
    finding = sole(diff(*paths))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (finding.mismatches, finding.max_abs_index) == (1, (39, 498, 7))
    assert peak < 40 << 20  # of 160 MB


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 60), st.integers(1, 60))
def test_slabs_give_the_same_blocks(shape, slab_size, block_size):
    values = np.arange(np.prod(shape)).reshape(shape)
    read = read_ahead.buffered(values.shape, slab_size, lambda block: values[block.slices])
    blocks = list(grid(values.shape, block_size))
    for block in blocks + blocks[::-1]:
        assert read(block).ravel().tolist() == list(range(block.start, block.stop))
