import base64
import json
import os
import shutil
import struct
import warnings

import h5py
import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")

FIELD = np.random.default_rng(0).random((6, 10))


@pytest.fixture(params=[2, 3])
def version(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    def write(version, values=FIELD, name="v", into=None, **options):
        path = into or tmp_path / f"store{len(list(tmp_path.iterdir()))}"
        with warnings.catch_warnings(action="ignore"):  # of types outside the standard
            group = zarr.open_group(path, mode="a", zarr_format=version)
            group.create_array(name, data=np.asarray(values), **options)
        return path

    return write


def chunk_of(path):
    return next(p for p in (path / "v").rglob("0*") if p.is_file())


@pytest.mark.parametrize(
    ("version", "options"),
    [
        (2, {"chunks": (4, 3), "compressors": None, "order": "F"}),
        (2, {"chunks": (1, 10), "compressors": numcodecs.Blosc(), "fill_value": 7}),
        (3, {"chunks": (5, 1), "compressors": zarr.codecs.GzipCodec()}),
        (3, {"chunks": (2, 2), "compressors": zarr.codecs.BloscCodec()}),
        (3, {"chunks": (2, 5), "shards": (4, 10)}),
    ],
)
def test_chunks_and_codecs_do_not_count(store, version, options):
    assert diff(store(3), store(version, **options)).verdict == "identical"
    faulty = FIELD.copy()
    faulty[5, 8] += 1e-9
    finding = sole(diff(store(3), store(version, faulty, **options)))
    assert (finding.path, finding.mismatches, finding.max_abs_index) == ("v", 1, (5, 8))


def test_an_array_of_many_blocks(store):
    values = np.arange(900_000, dtype="i4").reshape(9, 100, 1000)
    assert diff(store(3, values, chunks=(4, 33, 500)) / "v", values).verdict == "identical"


@pytest.mark.parametrize(
    "make",
    [
        np.float32,
        lambda n: np.array([2**62 + n]),
        lambda n: np.array([n * 1j]),
        lambda n: np.array(["é" * n], "U4"),
        lambda n: np.array(["é" * n], np.dtypes.StringDType()),
        lambda n: np.array([n], "M8[s]"),
        lambda n: np.array([(n, 0.5)], [("id", "i4"), ("x", "f8")]),
    ],
)
def test_types(store, version, make):
    assert diff(store(version, make(1)), {"v": np.asarray(make(1))}).verdict == "identical"
    assert sole(diff(store(version, make(1)), store(version, make(2)))).reason == "values"


def test_groups_and_attributes_against_hdf5(store, version, tmp_path):
    path = store(version, name="g/v", attributes={"units": "m", "origin": [0.5, 1.5]})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("g/v", data=FIELD).attrs.update(units="m", origin=[0.5, 1.5])
        file["g"].attrs["step"] = 1
    zarr.open_group(path)["g"].attrs["step"] = 1
    assert diff(path, tmp_path / "a.h5").verdict == "identical"
    zarr.open_group(path)["g"].attrs["step"] = 2
    zarr.open_group(path).create_group("empty")
    expected = {"g@step": "values", "empty": "only_in_reference"}
    assert reasons(diff(path, tmp_path / "a.h5")) == expected
    assert diff(f"{path}::/g/v@units", np.array("m")).passed


def test_the_conventions_of_xarray(store, version):
    def side(values):
        def named(fill=None, **attributes):
            if version == 2:
                return {"fill_value": fill, "attributes": attributes | {"_ARRAY_DIMENSIONS": ["x"]}}
            if fill:
                attributes["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
            return {"dimension_names": ["x"], "attributes": attributes}

        path = store(version, values, **named(-9.0))
        return store(version, np.int16([1, 3]), "x", path, **named(scale_factor=0.5))

    expected = {"v": np.ma.array([1.0, 0.0], mask=[False, True]), "x": np.array([0.5, 1.5])}
    assert diff(side([1.0, -9.0]), expected).verdict == "identical"
    finding = sole(diff(side([1.0, -9.0]), side([1.0, -9.1]), atol=1))
    assert (finding.reason, finding.worst[0].label) == ("mask", "x=1.5")


def test_a_lost_chunk_differs(store, version):
    chunk_of(candidate := store(version, chunks=(3, 5))).unlink()
    assert sole(diff(store(version), candidate)).mismatches == 15


@pytest.mark.parametrize("left", [0, 10, -1])
@pytest.mark.parametrize(
    ("version", "options"),
    [
        (2, {"compressors": None}),
        (2, {"compressors": numcodecs.Blosc()}),
        (3, {"compressors": zarr.codecs.BloscCodec()}),
        (3, {}),
        (3, {"chunks": (3, 5), "shards": (6, 10)}),
    ],
)
def test_a_chunk_cut_short_is_an_error(store, version, options, left):
    chunk = chunk_of(path := store(version, **options))
    os.truncate(chunk, left % chunk.stat().st_size)
    assert reasons(diff(path, path)) == {"v": "unreadable"}


def test_damaged_metadata_is_an_error(store, version, tmp_path):
    path = store(version)
    os.truncate(path / "v" / {2: ".zarray", 3: "zarr.json"}[version], 30)
    assert reasons(diff(path, path)) == {"v": "unreadable"}
    (path / {2: ".zgroup", 3: "zarr.json"}[version]).unlink()
    path = path.rename(tmp_path / "a.zarr")
    assert reasons(diff(path, path)) == {".": "unreadable"}


def test_nothing_hides_behind_consolidated_metadata(store, version):
    sides = store(version), store(version)
    for n, path in enumerate(sides):
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(path)
        zarr.create_array(path / "late", data=np.array([n]), zarr_format=version)
        np.save(path / "stray.npy", n)
    assert reasons(diff(*sides)) == {"late": "values", "stray.npy": "values"}
    shutil.rmtree(sides[1] / "v")
    assert reasons(diff(*sides))["v"] == "only_in_reference"


def test_pickled_chunks_are_not_loaded(store):
    metadata = (path := store(2, np.array(["a"], np.dtypes.StringDType()))) / "v/.zarray"
    metadata.write_text(
        json.dumps(json.loads(metadata.read_text()) | {"compressor": {"id": "pickle"}})
    )
    assert "pickles" in sole(diff(path, path)).message
