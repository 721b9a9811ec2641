import datetime
import json
import os
from decimal import Decimal

import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def table(tmp_path):
    def write(columns, metadata=None, **options):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}"
        pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path, **options)
        return path

    return write


def test_row_groups_and_codecs_do_not_count(table):
    columns = {"id": np.arange(200_000), "x": np.linspace(0, 1, 200_000)}
    reference = table(columns, row_group_size=7001, compression="zstd")
    assert diff(reference, columns).verdict == "identical"
    columns["x"][150_001] += 1e-9
    finding = sole(diff(reference, table(dict(reversed(columns.items())))))
    assert (finding.path, finding.mismatches, finding.max_abs_index) == ("x", 1, (150_001,))


TYPES = {
    "int64": (pa.int64(), lambda n: 2**62 + n),
    "uint8": (pa.uint8(), int),
    "half": (pa.float16(), np.float16),
    "bool": (pa.bool_(), lambda n: n == 1),
    "string": (pa.string(), lambda n: "a" + "\0" * n),
    "binary": (pa.binary(), lambda n: bytes(n)),
    "category": (pa.dictionary(pa.int8(), pa.string()), str),
    "decimal": (pa.decimal128(30, 25), lambda n: 1 + n * Decimal("1e-25")),
    "timestamp": (pa.timestamp("ns", "UTC"), lambda n: 2**60 + n),
    "duration": (pa.duration("ns"), int),
    "time": (pa.time32("ms"), int),
    "fine time": (pa.time64("ns"), int),
    "date": (pa.date32(), lambda n: datetime.date(2000, 1, n)),
    "uuid": (pa.uuid(), lambda n: bytes([n] * 16)),
}


@pytest.mark.parametrize("name", TYPES)
def test_each_type_with_nulls(table, name):
    kind, make = TYPES[name]

    def side(last):
        return table({"v": pa.array([None, make(1), last], kind)})

    assert diff(side(make(1)), side(make(1))).verdict == "identical"
    finding = sole(diff(side(make(1)), side(make(2))))
    assert (finding.reason, finding.worst[0].index) == ("values", (2,))
    assert sole(diff(side(make(1)), side(None), atol=1e300, integers=True)).reason == "mask"


def test_a_null_is_not_nan(table):
    assert reasons(diff(table({"v": [1.0, None]}), table({"v": [1.0, np.nan]}))) == {"v": "mask"}


def test_the_storage_of_text_does_not_count(table):
    words = pa.array(["b", "a", "b"])
    for other in (words.dictionary_encode(), words.cast(pa.large_string())):
        assert diff(table({"v": words}), table({"v": other}, row_group_size=2)).passed


def test_a_time_zone_counts(table):
    sides = (table({"v": pa.array([1], pa.timestamp("ms", zone))}) for zone in (None, "UTC"))
    assert reasons(diff(*sides)) == {"v": "dtype"}


@pytest.mark.parametrize(
    ("make", "kind", "place"),
    [
        (lambda n: {"at": {"x": n}}, None, "v/at/x"),
        (lambda n: [0.5, n], None, "v/2"),
        (lambda n: [[{"x": n}]], None, "v/2/0/x"),
        (lambda n: [("k", n)], pa.map_(pa.string(), pa.int8()), "v/2/value"),
        (lambda n: None if n == 1 else [], pa.list_(pa.int8()), "v/2"),
        (lambda n: None if n == 1 else {"x": None}, pa.struct({"x": pa.int8()}), "v@null"),
    ],
)
def test_nested_columns(table, make, kind, place):
    def side(n):
        return table({"v": pa.array([make(1), make(1), make(n)], kind)}, row_group_size=2)

    assert diff(side(1), side(1)).verdict == "identical"
    assert list(reasons(diff(side(1), side(2)))) == [place]


def test_lists_of_a_fixed_size_add_an_axis(table):
    def side(*rows):
        return table({"v": pa.array(rows, pa.list_(pa.float64(), 2))})

    assert diff(side([1, 2], [3, 4]), {"v": np.array([[1.0, 2], [3, 4]])}).verdict == "identical"
    finding = sole(diff(side(None, [None, 4]), side(None, [None, 5])))
    assert (finding.reason, finding.max_abs_index) == ("values", (1, 1))
    assert reasons(diff(side(None), side([None, None]))) == {"v@null": "only_in_reference"}


def test_rows_are_matched_on_a_key(table):
    reference = table({"id": [1, 2], "x": [0.5, None], "hits": [[1], [2, 3]]})
    candidate = table({"id": [2, 1], "x": [None, 0.5], "hits": [[2, 3], [1]]})
    assert diff(reference, candidate).verdict == "different"
    assert diff(reference, candidate, key="id").verdict == "identical"


def test_odd_columns(table):
    def side(n):
        return table({"a": [{"b": 0}], "a.b": [n], "void": pa.nulls(1)})

    assert reasons(diff(side(1), side(2))) == {"a.b": "values"}
    empty = table({"v": pa.array([], pa.int8())})
    assert reasons(diff(empty, table({"v": pa.array([1], pa.int8())}))) == {"v": "shape"}
    twice = table(pa.table([[1], [2]], names=["v", "v"]))
    assert "named 'v'" in sole(diff(twice, twice)).message


def test_metadata_counts_but_not_the_writers_notes(table):
    def side(seed, version, start=0):
        index = {"kind": "range", "name": None, "start": start, "stop": start + 1, "step": 1}
        notes = json.dumps({"pandas_version": version, "index_columns": [index]})
        return table({"v": [1]}, {"seed": seed, "pandas": notes})

    assert diff(side("1", "2.0"), side("1", "3.0")).verdict == "identical"
    assert reasons(diff(side("1", "2.0"), side("2", "2.0"))) == {"@seed": "values"}
    assert reasons(diff(side("1", "2.0", 5), side("1", "2.0", 6))) == {
        "__index_level_0__": "values"
    }


def test_damage_is_an_error_on_both_sides_too(table):
    path = table({"v": np.arange(500.0)}, compression=None, write_page_checksum=True)
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(b"?")
    assert reasons(diff(path, path)) == {"v": "unreadable"}
    os.truncate(path, path.stat().st_size - 1)
    assert reasons(diff(path, path)) == {".": "unreadable"}


def test_text_that_starts_like_parquet(tmp_path):
    (path := tmp_path / "input").write_text("PAR1 is 0.5\n")
    assert diff(path, path).verdict == "identical"
