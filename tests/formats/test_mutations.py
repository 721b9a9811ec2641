"""Whatever is changed, dropped, added or swapped in a file of any format, it does not pass.

REPROKIT_TEST_SEEDS sets how many tables are tried in each format.
"""

import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from formats.every_format import WRITERS, Table

import reprokit
from reprokit.formats import registry
from reprokit.formats.own.checkpoint import JOB_MARK

SEEDS = range(int(os.environ.get("REPROKIT_TEST_SEEDS", "1")))
every_writer = pytest.mark.parametrize("name", WRITERS)


def random_table(rng):
    length = rng.randint(4, 8)
    names = "abcd"[: rng.randint(2, 4)]
    columns = {name: np.array([rng.uniform(1, 9) for _ in range(length)]) for name in names}
    return Table(columns, {"units": "metres", "method": "euler"})


def changed_tables(table, writer, rng):
    """Give each kind of change once, at a random place."""
    columns, notes = table.columns, table.notes
    one, other = rng.sample(list(columns), 2)
    i, j = rng.sample(range(len(table.rows)), 2)

    def with_column(values):
        return replace(table, columns={**columns, one: values})

    def with_rows(change):
        return replace(table, columns={name: change(x) for name, x in columns.items()})

    def swapped(values):
        order = list(range(len(values)))
        order[i], order[j] = j, i
        return values[order]

    is_row = np.arange(len(table.rows)) == i
    rest = {name: x for name, x in columns.items() if name != one}
    yield "last bit", with_column(np.where(is_row, np.nextafter(columns[one], 99), columns[one]))
    yield "NaN", with_column(np.where(is_row, np.nan, columns[one]))
    yield "two values swapped", with_column(swapped(columns[one]))
    yield "two rows swapped", with_rows(swapped)
    yield "row dropped", with_rows(lambda values: np.delete(values, i))
    yield "row of zeros added", with_rows(lambda values: np.insert(values, i + 1, 0))
    yield "column dropped", replace(table, columns=rest)
    yield "column added", replace(table, columns={**columns, "z": columns[one] * 0})
    exchanged = {**columns, one: columns[other], other: columns[one]}
    yield "columns swapped", replace(table, columns=exchanged)
    if writer.keeps_names:
        yield "column renamed", replace(table, columns={**rest, "z": columns[one]})
    if writer.keeps_notes:
        yield "note changed", replace(table, notes={**notes, "units": "feet"})
        yield "note dropped", replace(table, notes={"method": notes["method"]})


def written(folder, writer, table):
    """Return the path to compare, in a new folder that holds all that was written."""
    side = folder / str(len(list(folder.iterdir())))
    side.mkdir()
    writer.write(side / f"out{writer.suffix}", table)
    return side / f"out{writer.suffix}"


def copied(path):
    side = path.parent.with_name(str(len(list(path.parent.parent.iterdir()))))
    return shutil.copytree(path.parent, side) / path.name


def files_of(path):
    """Return the files that hold some of the table: not timers, offsets or empty attributes."""
    files = (file for file in sorted(path.parent.rglob("*")) if file.is_file())
    idle = ("profiling.json", "out.bam.bai")
    return [file for file in files if file.name not in idle and file.read_bytes() != b"{}"]


def changed_files(path, other, rng):
    """Give copies with bytes or files dropped or added. `other` holds another table."""
    names = [file.relative_to(path.parent) for file in files_of(path)]
    # ADIOS tells nobody where its data ends.
    ending = [name for name in names if not name.name.startswith(("data.", "mmd."))]
    name = rng.choice(ending)
    own = (path.parent / name).read_bytes()
    second = (other.parent / name).read_bytes()
    junk = b"7 " + rng.randbytes(rng.randint(8, 40)).hex().encode() + b" [\n"
    contents = {
        "bytes after": own + junk,
        "bytes before": junk + own,
        "another file after": own + second,
        "another file before": second + own,
        "cut in half": own[: len(own) // 2],
    }
    for change, content in contents.items():
        copy = copied(path)
        (copy.parent / name).write_bytes(content)
        yield f"{change} ({name})", copy
    if len(names) > 1 and name.name != JOB_MARK:  # without it, the rounds are compared all the same
        copy = copied(path)
        (copy.parent / name).unlink()
        yield f"{name} dropped", copy
    folders = [folder for folder in sorted(path.parent.rglob("*")) if folder.is_dir()]
    if folders:
        folder = rng.choice(folders).relative_to(path.parent)
        copy = copied(path)
        (copy.parent / folder / "extra.txt").write_text("1.5\n")
        yield f"a file added to {folder}", copy


def passes(reference, candidate, writer, rng):
    """A line above a CSV table is its title, which may be on one side only if that is listed."""
    sides = [reference, candidate]
    rng.shuffle(sides)
    result = reprokit.diff(*sides, **writer.rule)
    return result.passed and "@title" not in [finding.path for finding in result.findings]


def test_every_built_in_format_has_a_writer():
    assert {writer.reader for writer in WRITERS.values()} == set(registry.BUILT_IN)


@every_writer
def test_a_table_written_twice_passes_with_nothing_left_over(tmp_path, name):
    writer, table = WRITERS[name], random_table(random.Random(name))
    sides = [written(tmp_path, writer, table) for _ in range(2)]
    result = reprokit.diff(*sides, **writer.rule, only="*" if writer.keeps_names else None)
    assert result.verdict == "identical"
    assert not [f.path for f in result.findings if "(bytes" in f.path or "(other" in f.path]
    if not (writer.rule or name in ("gzip", "bzip2", "xz")):
        assert registry.recognise(sides[0]) is registry.BUILT_IN[writer.reader]


@every_writer
@pytest.mark.parametrize("seed", SEEDS)
def test_no_changed_table_passes(tmp_path, name, seed):
    writer, rng = WRITERS[name], random.Random(f"{name} {seed}")
    table = random_table(rng)
    reference = written(tmp_path, writer, table)
    missed = [
        change
        for change, changed in changed_tables(table, writer, rng)
        if passes(reference, written(tmp_path, writer, changed), writer, rng)
    ]
    assert missed == []


@every_writer
@pytest.mark.parametrize("seed", SEEDS)
def test_no_changed_file_passes(tmp_path, name, seed):
    writer, rng = WRITERS[name], random.Random(f"{name} {seed}")
    table = random_table(rng)
    alike = replace(table, columns={name: x[::-1].copy() for name, x in table.columns.items()})
    reference, other = written(tmp_path, writer, table), written(tmp_path, writer, alike)
    missed = [
        change
        for change, changed in changed_files(reference, other, rng)
        if passes(reference, changed, writer, rng)
    ]
    assert missed == []
