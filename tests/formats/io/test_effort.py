"""Small files that stand for huge data are answered or refused."""

import bz2
import io

import h5py
import numpy as np
import pytest
from formats.written import refusal, write
from helpers import reasons, sole

from reprokit import diff
from reprokit.formats.io import effort

HUGE = (10**7, 10**7)


def refused(path):
    return "would take too long" in refusal(diff(path, path))


@pytest.mark.parametrize(
    ("shape", "dtype", "chunks"),
    [
        (HUGE, "f8", (100, 100)),
        (HUGE, "f8", None),
        ((10**7,), "f8", (1,)),
        ((10**6,), ("f8", (10**6,)), None),
        ((10**9,), "S1", None),
        ((10**6,), h5py.vlen_dtype("f8"), None),
    ],
)
def test_hdf5_that_was_never_written(tmp_path, shape, dtype, chunks):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", shape, np.dtype(dtype), chunks=chunks)
        file["x"] = 1.5
    assert refused(path)
    assert diff(path, path, ignore="u").verdict == "identical"


def test_a_sparse_dataset_is_compared_or_refused_and_a_rule_lifts_the_limit(tmp_path, monkeypatch):
    sides = tmp_path / "r.h5", tmp_path / "c.h5"
    for path, value in zip(sides, (1.0, 2.0), strict=True):
        with h5py.File(path, "w") as file:
            file.create_dataset("u", (3000, 3000), "f8", chunks=(20, 20))[2500, 17] = value
    assert sole(diff(*sides)).max_abs_index == (2500, 17)
    monkeypatch.setattr(effort, "FREE", 1000)
    assert "name its `reader`" in refusal(diff(*sides))
    assert sole(diff(*sides, reader="hdf5")).max_abs_index == (2500, 17)


def test_an_element_that_spans_many_blocks_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 100)
    values = np.arange(20_000.0).reshape(2, -1)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (2,), np.dtype(("f8", (10_000,))))[...] = values
    reads, create = [], h5py.h5s.create_simple
    monkeypatch.setattr(h5py.h5s, "create_simple", lambda shape: reads.append(1) or create(shape))
    assert diff(path, {"u": values}).verdict == "identical"
    assert len(reads) == 2


def test_virtual_datasets(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["level0"] = np.arange(2.0)
        file.create_virtual_dataset("wide", h5py.VirtualLayout(HUGE, "f8"))
        for level in range(30):
            layout = h5py.VirtualLayout((2,), "f8")
            for _ in range(2):
                layout[:] = h5py.VirtualSource(".", f"level{level}", (2,))
            file.create_virtual_dataset(f"level{level + 1}", layout)
    assert refused(f"{path}::/wide")
    assert refused(f"{path}::/level30")
    assert diff(f"{path}::/level3", np.arange(2.0)).verdict == "identical"


@pytest.mark.parametrize("unlimited", [False, True])
def test_netcdf4(tmp_path, unlimited):
    with pytest.importorskip("netCDF4").Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("y", None if unlimited else 10**7)
        file.createDimension("x", 10**7)
        file.createVariable("u", "f8", ("y", "x"), chunksizes=(100, 100))
        file.createVariable("t", "f8", ("y",), chunksizes=(1000,))[10**7 - 1] = 1
    assert reasons(diff(path, path)) == {"u": "unreadable"}


@pytest.mark.parametrize(("shape", "chunks"), [(HUGE, (1000, 1000)), ((10**6,), (1,))])
def test_zarr(tmp_path, shape, chunks):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(path := tmp_path / "a.zarr", shape=shape, chunks=chunks, dtype="f8")
    assert refused(path)


def test_adios(tmp_path):
    with pytest.importorskip("adios2").Stream(str(path := tmp_path / "a.bp"), "w") as stream:
        stream.write("u", np.ones((2, 2)), list(HUGE), [0, 0], [2, 2])
    assert refused(path)


def test_parquet(tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.table({"u": arrow.nulls(10**6, arrow.float64())})
    parquet.write_table(table, path := tmp_path / "a.parquet")
    monkeypatch.setattr(effort, "FREE", 1000)
    assert refused(path)


def test_npy_with_items_of_no_size(tmp_path):
    header = {"descr": "|V0", "fortran_order": False, "shape": HUGE}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    assert refused(write(tmp_path, file.getvalue(), ".npy"))


def test_compression(tmp_path, monkeypatch):
    path = write(tmp_path, bz2.compress(bytes(3 << 20)), ".bz2")
    monkeypatch.setattr(effort, "FREE", 1000)
    assert "out of all proportion" in refusal(diff(path, path))
    assert diff(path, path, reader="raw", dtype="f8").verdict == "identical"
