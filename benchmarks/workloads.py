"""The pairs that `diff.py` times. Each is written once, into a folder of the caller's choice."""

import json
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

SIDE = 1024
Pair = tuple[Path, Path]
Record = dict[str, Any]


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


def records(count: int, save: Callable[[list[Record]], bytes], pair: Pair, scale: float) -> None:
    """Each has an id, a tag and eight floats."""
    random = np.random.default_rng(1)
    table = random.uniform(1, 1000, (round(count * scale), 8))
    for path, values in zip(pair, (table, jitter(table, random)), strict=True):
        listed = [
            {"id": number, "tag": f"p{number}", "e": e, "m": m, "state": state}
            for number, (e, m, *state) in enumerate(values.tolist())
        ]
        path.write_bytes(save(listed))


def in_cases(listed: list[Record]) -> dict[str, list[Record]]:
    return {f"case{i // 100}": listed[i : i + 100] for i in range(0, len(listed), 100)}


def as_pickle(listed: list[Record]) -> bytes:
    return pickle.dumps(in_cases(listed))


def as_json(listed: list[Record]) -> bytes:
    return json.dumps(in_cases(listed), indent=1).encode()


def as_json_lines(listed: list[Record]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in listed).encode()


def as_xml(listed: list[Record]) -> bytes:
    form = '<p id="{id}" tag="{tag}"><e>{e}</e><m>{m}</m><state>{0}</state></p>\n'
    lines = (form.format(" ".join(map(str, record["state"])), **record) for record in listed)
    return f'<?xml version="1.0"?>\n<run>\n{"".join(lines)}</run>\n'.encode()


def as_csv(listed: list[Record]) -> bytes:
    form = "{id},{tag},{e},{m},{0}\n"
    lines = (form.format(",".join(map(str, record["state"])), **record) for record in listed)
    return f"id,tag,e,m,x,y,z,u,v,w\n{''.join(lines)}".encode()


def log(noisy: bool, pair: Pair, scale: float) -> None:
    """Four lines for each step of a solver. In the third, the numbers may be noisy."""
    random = np.random.default_rng(1)
    table = random.uniform(1, 1000, (round(110_000 * scale), 2))
    for path, values in zip(pair, (table, jitter(table, random) if noisy else table), strict=True):
        with path.open("w") as file:
            for step, ((first, last), mean) in enumerate(zip(values, table[:, 0], strict=True)):
                file.write(
                    f"Time step {step} starts\n"
                    f"Courant number mean: {mean:.5f} max: {2 * mean:.5f}\n"
                    f"Solving for p, initial residual = {first:.16e}, "
                    f"final residual = {last:.16e}, iterations {step % 40}\n"
                    "Exchanging halos with all neighbours, and correcting the fluxes at the walls\n"
                )


def tables(pair: Pair, scale: float) -> None:
    """A log with two tables of one row for each step, as GROMACS writes its energies."""
    random = np.random.default_rng(1)
    table = random.uniform(1, 1000, (round(2000 * scale), 3))
    form = "Step  Time\n{}  {:.3f}\n\nEnergies (kJ/mol)\nBond  Angle  Potential\n{}  {}  {}\n\n"
    for path, values in zip(pair, (table, jitter(table, random)), strict=True):
        rows = enumerate(values.tolist())
        path.write_text("".join(form.format(step, step / 500, *row) for step, row in rows))


def small_files(count: int, suffix: str, pair: Pair, scale: float) -> None:
    """Folders of a hundred files with 64 values each. The first in each folder is noisy."""
    random, save = np.random.default_rng(1), np.save if suffix == ".npy" else np.savetxt
    for number, row in enumerate(random.uniform(1, 2, (round(count * scale), 64))):
        step, part = divmod(number, 100)
        for top, values in zip(pair, (row, row if part else jitter(row, random)), strict=True):
            (top / f"step{step}").mkdir(parents=True, exist_ok=True)
            save(top / f"step{step}" / f"u{part}{suffix}", values)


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
    "w8.pkl": partial(records, 20_000, as_pickle),
    "w9.nc": tiny,
    "w10.log": partial(log, True),
    "copy.log": partial(log, False),
    "w11.json": partial(records, 20_000, as_json),
    "w12.d": partial(small_files, 20_000, ".npy"),
    "texts.d": partial(small_files, 2000, ".txt"),
    "tables.log": tables,
    "jsonl.jsonl": partial(records, 100_000, as_json_lines),
    "xml.xml": partial(records, 100_000, as_xml),
    "words.csv": partial(records, 100_000, as_csv),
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
