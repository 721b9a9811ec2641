"""The pairs that `diff.py` times. Each is written once, into a folder of the caller's choice."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

SIDE = 1024
Pair = tuple[Path, Path]


def jitter(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Every value moved by one to four representable ones."""
    whole = np.dtype(f"i{values.itemsize}")
    steps = random.integers(1, 5, values.shape, whole) * random.choice([-1, 1], values.shape)
    return (values.view(whole) + steps.astype(whole)).view(values.dtype)


def planes(count: int, dtype: str, noisy: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A wave around 280 with a little white noise, as each side has it."""
    random, angle = np.random.default_rng(1), np.linspace(0, 2 * np.pi, SIDE)
    for number in range(count):
        wave = 280 + 30 * np.sin(angle + number / 10)[:, None] * np.cos(angle)
        plane = random.normal(wave, 0.01).astype(dtype)
        yield plane, jitter(plane, random) if noisy else plane


def netcdf(count: int, dtype: str, noisy: bool, gzip: bool, pair: Pair, scale: float) -> None:
    import netCDF4

    count = max(round(count * scale), 1)
    packed = {"zlib": True, "complevel": 4, "chunksizes": (1, 128, SIDE)}
    with netCDF4.Dataset(pair[0], "w") as one, netCDF4.Dataset(pair[1], "w") as other:
        for file in (one, other):
            file.set_fill_off()
            axes = [file.createDimension(*x) for x in (("time", count), ("y", SIDE), ("x", SIDE))]
            file.createVariable("time", "f8", axes[:1])[:] = range(count)
            file["time"].units = "hours since 2000-01-01"
            file.createVariable("field", dtype, axes, **packed if gzip else {"contiguous": True})
        for number, sides in enumerate(planes(count, dtype, noisy)):
            one["field"][number], other["field"][number] = sides


def tiny(pair: Pair, scale: float) -> None:
    import netCDF4

    for path, plane in zip(pair, next(planes(1, "f8", noisy=True)), strict=True):
        with netCDF4.Dataset(path, "w") as file:
            axes = [file.createDimension(*x) for x in (("time", 1), ("y", 8), ("x", 8))]
            file.createVariable("time", "f8", axes[:1])[:] = 0
            file.createVariable("field", "f8", axes)[0] = plane[:8, :8]


def datasets(pair: Pair, scale: float) -> None:
    """Of 64 values each, three levels deep. One in a hundred has a fault."""
    import h5py

    rows = np.random.default_rng(1).uniform(1, 2, (round(20_000 * scale), 64))
    for path in pair:
        with h5py.File(path, "w") as file:
            for number, row in enumerate(rows):
                file["run{}/block{}/var{}".format(*np.unravel_index(number, (999, 20, 50)))] = row
        rows[::100, 7] *= 1.001


def text(delimiter: str, pair: Pair, scale: float) -> None:
    random = np.random.default_rng(1)
    table = random.uniform(1, 1000, (round(435_000 * scale), 10))
    for path, values in zip(pair, (table, jitter(table, random)), strict=True):
        np.savetxt(path, values, "%.16e", delimiter)


def objects(pair: Pair, scale: float) -> None:
    """Lists of a hundred records, each with an id, a tag and eight floats."""
    random = np.random.default_rng(1)
    table = random.uniform(1, 1000, (round(20_000 * scale), 8))
    for path, values in zip(pair, (table, jitter(table, random)), strict=True):
        records = [
            {"id": number, "tag": f"p{number}", "e": e, "m": m, "state": state}
            for number, (e, m, *state) in enumerate(values.tolist())
        ]
        cases = {f"case{i // 100}": records[i : i + 100] for i in range(0, len(records), 100)}
        path.write_bytes(pickle.dumps(cases))


def mapped(create: Callable[[Path, tuple[int, ...]], np.ndarray], pair: Pair, scale: float) -> None:
    count = max(round(128 * scale), 1)
    one, other = (create(path, (count, SIDE, SIDE)) for path in pair)
    for number, sides in enumerate(planes(count, "f8", noisy=True)):
        one[number], other[number] = sides


def new_npy(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    return np.lib.format.open_memmap(path, "w+", "f8", shape)


def new_zarr(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    import zarr

    return zarr.create_array(path, shape=shape, dtype="f8", chunks=(1, SIDE, SIDE))


def adios(pair: Pair, scale: float) -> None:
    import adios2

    with adios2.Stream(str(pair[0]), "w") as one, adios2.Stream(str(pair[1]), "w") as other:
        count = max(round(128 * scale), 1)
        for number, sides in enumerate(planes(count, "f8", noisy=True)):
            for file, plane in zip((one, other), sides, strict=True):
                file.write("field", plane, [count, SIDE, SIDE], [number, 0, 0], [1, SIDE, SIDE])


def keyed(pair: Pair, scale: float) -> None:
    """Ids and three coordinates. The candidate's rows are in another order."""
    import h5py

    random, count = np.random.default_rng(1), round(10**7 * scale)
    ids, positions = random.permutation(count), random.uniform(1, 2, (count, 3))
    order = random.permutation(count)
    sides = (ids, positions), (ids[order], jitter(positions, random)[order])
    for path, columns in zip(pair, sides, strict=True):
        with h5py.File(path, "w") as file:
            file["id"], file["x"] = columns


WRITERS = {
    "w1.nc": partial(netcdf, 128, "f8", False, False),
    "w2.nc": partial(netcdf, 128, "f8", True, False),
    "w3.nc": partial(netcdf, 256, "f4", True, False),
    "w4.nc": partial(netcdf, 32, "f8", False, True),
    "w5.nc": partial(netcdf, 32, "f8", True, True),
    "w6.h5": datasets,
    "w7.txt": partial(text, " "),
    "w8.pkl": objects,
    "w9.nc": tiny,
    "csv.csv": partial(text, ","),
    "npy.npy": partial(mapped, new_npy),
    "zarr.zarr": partial(mapped, new_zarr),
    "adios.bp": adios,
    "key.h5": keyed,
}


def pair_of(name: str, folder: Path, scale: float) -> Pair:
    """A pair that lies there already, such as `w1_ref.nc` and `w1_cand.nc`, is taken as it is."""
    (file,) = (Path(known) for known in WRITERS if Path(known).stem == name)
    reference, candidate = (folder / f"{name}_{side}{file.suffix}" for side in ("ref", "cand"))
    if not candidate.exists():
        draft = candidate.with_stem("unfinished")
        WRITERS[file.name]((reference, draft), scale)
        draft.rename(candidate)
    return reference, candidate
