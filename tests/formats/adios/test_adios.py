import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import reasons, sole

from reprokit import diff, formats
from reprokit.core.compare.comparer import compare
from reprokit.core.errors import ReadError
from reprokit.core.rules import Settings
from reprokit.core.tree import opened
from reprokit.formats.adios import files, isolated, variables

adios2 = pytest.importorskip("adios2")

RAMP = np.arange(1.0, 7.0)


@pytest.fixture(params=["BP3", "BP4", "BP5"])
def engine(request):
    return request.param


@pytest.fixture
def bp(tmp_path):
    """A new `out.bp`. A step is a list of what `Stream.write` takes; `@` marks an attribute."""

    def write(engine, *steps, onto=None):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        owner = adios2.Adios()
        io = owner.declare_io("writer")
        io.set_engine(engine)
        with adios2.Stream(io, str(onto or folder / "out.bp"), "a" if onto else "w") as stream:
            for step in steps:
                stream.begin_step()
                for name, *rest in step:
                    if name.startswith("@"):
                        stream.write_attribute(name[1:], *rest)
                    else:
                        stream.write(name, *rest)
                stream.end_step()
        return onto or folder / "out.bp"

    return write


def split(values, *cuts, name="v", axis=0):
    """The blocks of a global array."""
    parts = np.split(values, cuts, axis)
    starts = [[first * (i == axis) for i in range(values.ndim)] for first in (0, *cuts)]
    return [
        (name, part.copy(), list(values.shape), start, list(part.shape))
        for part, start in zip(parts, starts, strict=True)
    ]


def local(*blocks):
    return [("v", np.array(block), [], [], list(np.shape(block))) for block in blocks]


def test_the_partition_and_the_engine_do_not_count(bp, engine):
    field = np.arange(24.0).reshape(4, 6)
    reference = bp("BP5", split(field, 1))
    assert diff(reference, bp(engine, split(field, 2, 5, axis=1)[::-1])).verdict == "identical"
    assert diff(bp(engine, split(field, 3)), {"v": field}).verdict == "identical"


def test_a_fault_in_a_later_block_of_a_later_step(bp, engine):
    faulty = RAMP + (RAMP == 5) * 1e-9
    sides = (bp(engine, split(RAMP, 2), split(RAMP, 2), split(last, 2)) for last in (RAMP, faulty))
    finding = sole(diff(*sides))
    assert (finding.path, finding.mismatches, finding.max_abs_index) == ("step2/v", 1, (4,))


def test_steps_may_differ_in_variables_and_shapes(bp, engine):
    path = bp(engine, split(RAMP), split(RAMP[:2]) + split(-RAMP, name="w"), split(RAMP, name="w"))
    expected = {"step0": {"v": RAMP}, "step1": {"v": RAMP[:2], "w": -RAMP}, "step2": {"w": RAMP}}
    assert diff(path, expected).verdict == "identical"
    assert diff(f"{path}::/step1/w", -RAMP).verdict == "identical"
    two, three = (bp(engine, *[split(RAMP)] * count) for count in (2, 3))
    assert reasons(diff(two, three)) == {"step2": "only_in_candidate"}


def test_steps_can_be_taken_in_any_order(bp, engine):
    path = bp(engine, *[[*split(RAMP * n), ("@dt", np.array([0.5]))] for n in (1, 2, 3)])
    with ExitStack() as resources:
        steps = opened(formats.at(path), Settings(), resources).steps
        assert len(steps) == 3
        for n in (3, 1, 2):
            alone = formats.at(bp(engine, [*split(RAMP * n), ("@dt", np.array([0.5]))]))
            result = compare(steps[n - 1], alone, ())
            assert (result.verdict, result.compared) == ("identical", 2)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", "u8", "f4", "c8", "c16"])
def test_types(bp, engine, dtype):
    values = np.frombuffer(b"\xa5" * 16 + b"\x5a" * 16 + bytes(range(16)), dtype)
    path = bp(engine, [*split(values, 1), ("s", np.array(values[-1]))])
    assert diff(path, {"v": values, "s": values[-1]}).verdict == "identical"
    sides = (bp(engine, local(values[:1], values[1:2], block)) for block in (values, values[::-1]))
    assert reasons(diff(*sides)) == {"v/2": "values"}


def test_arrays_are_read_in_parts(bp, engine, monkeypatch):
    monkeypatch.setattr(variables, "_SLAB", 200_000)
    values = np.arange(600_000, dtype="i4").reshape(6, 100, 1000)
    assert diff(bp(engine, split(values, 300, axis=2)), {"v": values}).verdict == "identical"
    path = bp(engine, local(values[:1], values))
    assert diff(f"{path}::/v/1", values).verdict == "identical"


def test_threads_read_a_large_array_through_several_processes(bp, monkeypatch):
    monkeypatch.setattr(variables, "_WORTH_A_PROCESS", 1000)
    monkeypatch.setattr("reprokit.core.blocks.BLOCK_SIZE", 500)
    values = np.arange(12_000.0).reshape(12, 10, 100)
    reference = bp("BP5", split(values, 30, 60, axis=2))
    values[7, 3, 10] += 1
    first, _, last = split(values, 30, 60, axis=2)
    candidate = bp("BP5", [first, last])
    result = diff(reference, candidate, jobs=2)
    assert (sole(result).reason, sole(result).mismatches) == ("mask", 12 * 10 * 30 + 1)
    assert result.to_json() == diff(reference, candidate, jobs=1).to_json()


def test_an_answer_may_be_larger_than_the_shared_memory():
    for count in (5, isolated.SHARED_BYTES // 8 + 1):
        assert np.array_equal(isolated.call("numpy:arange", count), np.arange(count))


def test_local_arrays(bp, engine):
    reference = bp(engine, local([1.0], [2.0, 3.0]))
    assert diff(f"{reference}::/v/1", np.array([2.0, 3.0])).verdict == "identical"
    finding = sole(diff(reference, bp(engine, local([1.0], [2.0, 4.0]))))
    assert (finding.path, finding.max_abs_index) == ("v/1", (1,))
    assert reasons(diff(reference, bp(engine, local([1.0])))) == {"v/1": "only_in_reference"}


def test_cells_that_nobody_wrote_are_masked(bp, engine):
    first, _, last = split(zeros := np.zeros(6), 2, 3)
    assert diff(bp(engine, [first, last]), bp(engine, [last, first])).verdict == "identical"
    finding = sole(diff(bp(engine, [first, last]), bp(engine, split(zeros))))
    assert (finding.reason, finding.worst[0].index) == ("mask", (2,))


def test_overlapping_blocks_are_pointed_out(bp, engine):
    assert "overlap" in diff(bp(engine, split(RAMP) + split(RAMP, 2)), {"v": RAMP}).warnings[0]


@pytest.mark.parametrize("engine", ["BP3", "BP4"])  # in BP5, one process keeps only its last value
@pytest.mark.parametrize("make", [np.array, lambda n: np.array(1 + n * 1e-12), str])
def test_a_scalar_from_each_writer(bp, engine, make):
    def side(*last):
        return bp(engine, [("n", make(0))] * 2, split(RAMP), [("n", make(n)) for n in last])

    assert diff(side(3, 3, 3), side(3)).verdict == "identical"
    assert reasons(diff(side(3, 3), side(3, 4))) == {"step2/n": "shape"}
    finding = sole(diff(side(3, 4), side(3, 5)))
    assert (finding.path, finding.worst[0].index) == ("step2/n", (1,))


@pytest.mark.parametrize(
    ("first", "printed", "verdict", "note"),
    [
        (np.int32(3), ("3", "3"), "identical", None),
        (np.int32(3), ("3", "4"), "different", "shape"),
        (np.float64(3), ("3", "3"), "identical", "ignored"),
        (np.float64(3), ("3", "3.5"), "error", "unreadable"),
    ],
)
def test_what_bp5_tells_of_other_writers(bp, monkeypatch, first, printed, verdict, note):
    # Several writers need a build with MPI, so their part of the library's answer is put in here.
    real = isolated.call

    def call(function, *arguments):
        answer = real(function, *arguments)
        return answer._replace(printed=printed) if function.endswith("describe") else answer

    monkeypatch.setattr(isolated, "call", call)
    result = diff(bp("BP5", [("n", np.array(first))]), {"n": first})
    assert (result.verdict, [f.reason for f in result.findings]) == (
        verdict,
        [note] if note else [],
    )


def test_a_struct_is_an_error_though_the_library_does_not_list_it(bp):
    # Only C++ can write one, so another variable's spelling is changed to that of a struct.
    path = bp("BP5", split(RAMP) + split(RAMP, name="0a1b_particles"))
    formats_file = path / "mmd.0"
    original = formats_file.read_bytes()
    formats_file.write_bytes(original.replace(b"_8_10_0a1b_", b"_8_16_0a1b_"))
    layout = files.survey(path)
    formats_file.write_bytes(original)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "survey", lambda _: layout)
        assert reasons(diff(path, path)) == {"particles": "unreadable"}


def padded(blocks, width, *, fill=0.0, sizes=True, offsets=None):
    """SPECFEM's layout, with one number from each writer in each of the arrays beside `array`."""
    count = len(blocks)
    array = np.concatenate([[*block, *[fill] * (width - len(block))] for block in blocks])
    placing = {
        "local_dim": [width] * count,
        "global_dim": [width * count] * count,
        "offset": offsets or range(0, width * count, width),
    }
    if sizes:
        placing["size"] = list(map(len, blocks))
    step = split(array, *range(width, width * count, width), name="rho/array")
    return step + [split(np.array(v), name=f"rho/{name}")[0] for name, v in placing.items()]


def test_padding_is_dropped(bp, engine):
    reference = bp(engine, padded([[1, 2, 3], [4, 5, 6, 7]], 4))
    result = diff(reference, bp(engine, padded([[1, 2], [], [3, 4, 5], [6, 7]], 3, fill=9.0)))
    assert (result.verdict, result.values) == ("identical", 7)
    assert (sole(result).path, sole(result).verdict) == ("rho/array", "ignored")
    faulty = diff(reference, bp(engine, padded([[1, 2], [3, 4, -5, 6, 7]], 5)))
    assert [f.max_abs_index for f in faulty.findings if f.verdict == "different"] == [(4,)]


@pytest.mark.parametrize("engine", ["BP3", "BP4"])
def test_padding_that_scalars_describe(bp, engine):
    def side(writers):
        step = padded([[1, 2, 3], [4]], 3, fill=9.0)
        scalars = [(name, np.array(n)) for name, values, *_ in step[2:] for n in values[:writers]]
        return bp(engine, step[:2] + scalars)

    assert diff(side(2), {"rho": {"array": RAMP[:4]}}).verdict == "identical"
    assert diff(f"{side(1)}::/rho/array", np.array([1.0, 2, 3, 4, 9, 9])).verdict == "identical"


@pytest.mark.parametrize("doubt", [{"sizes": False}, {"offsets": [0, 1]}])
def test_nothing_is_dropped_in_doubt(bp, engine, doubt):
    sides = (bp(engine, padded([[1], [2, 3]], 2, fill=fill, **doubt)) for fill in (0.0, 9.0))
    assert reasons(diff(*sides)) == {"rho/array": "values"}


def test_names_and_attributes(bp, engine):
    def side(n):
        names = ["/mesh/x", "mesh/x", "T", "T/mean", "/__adios__/timer_1"]
        attributes = [("@T/units", f"m{n}"), ("@no/owner", np.array([1 + n * 1e-15]))]
        return bp(engine, [*((name, np.array(n)) for name in names), *attributes])

    places = ["/mesh/x", "mesh/x", "T", "T/mean", "T@units", "@no/owner"]
    result = diff(side(1), side(2))
    assert reasons(result) == dict.fromkeys(places, "values")
    assert "/__adios__/" in sole(diff(side(1), side(1))).message


def test_attributes_over_the_steps(bp, engine):
    def side(engine, title):
        return bp(engine, split(RAMP), [*split(RAMP), ("@title", title), ("@v/units", "m")])

    assert diff(side(engine, "a"), side("BP5", "a")).verdict == "identical"
    assert reasons(diff(side(engine, "a"), side(engine, "b"))) == {"@title": "values"}


@pytest.mark.parametrize("engine", ["BP4", "BP5"])
def test_an_attribute_that_changes_as_steps_are_appended(bp, engine):
    def side(*phases):
        path = None
        for phase in phases:
            path = bp(engine, [*split(RAMP), ("@phase", phase)], onto=path)
        return path

    assert reasons(diff(side("a", "b", "c"), side("a", "x", "c"))) == {"step1@phase": "values"}


def test_in_folders_and_by_content(bp, engine):
    sides = bp(engine, split(RAMP)), bp("BP3", split(RAMP, 2))
    assert diff(*(side.parent for side in sides)).verdict == "identical"
    if engine != "BP3":
        assert diff(sides[0].rename(sides[0].with_name("plain")), {"v": RAMP}).passed


def parts(path):
    return [p for p in path.parent.rglob("*") if p.is_file() and p.name != "profiling.json"]


@pytest.mark.parametrize("share", [0, 0.5, 0.75, None], ids=["empty", "half", "most", "lost"])
def test_any_part_cut_short_is_an_error(bp, engine, tmp_path, share):
    whole = bp(engine, *[split(np.arange(2000.0) + step, 50) for step in range(3)])
    for number, part in enumerate(parts(whole)):
        copy = shutil.copytree(whole.parent, tmp_path / f"copy{number}")
        damaged = copy / part.relative_to(whole.parent)
        if share is None:
            damaged.unlink()
        else:
            os.truncate(damaged, int(part.stat().st_size * share))
        assert diff(copy / "out.bp", copy / "out.bp").verdict == "error", part.name
    assert diff(whole, whole).verdict == "identical"


@pytest.mark.parametrize(("engine", "flag"), [("BP4", 38), ("BP5", 39)])
def test_a_file_that_was_never_closed(bp, engine, flag):
    path = bp(engine, split(RAMP), split(-RAMP))
    with (path / "md.idx").open("r+b") as index:
        index.seek(flag)
        index.write(b"\1")
    result = diff(path, {"step0": {"v": RAMP}, "step1": {"v": -RAMP}})
    assert result.verdict == "identical"
    assert "did not close" in result.warnings[0]


def test_as_bytes_the_data_beside_bp3_counts(bp, monkeypatch):
    reference = bp("BP3", split(RAMP))
    candidate = Path(shutil.copytree(reference.parent, f"{reference.parent}.copy")) / "out.bp"
    monkeypatch.setitem(sys.modules, "adios2", None)
    assert diff(reference, candidate).verdict == "identical"
    data = candidate.parent / "out.bp.dir/out.bp.0"
    data.write_bytes(data.read_bytes().replace(RAMP[2].tobytes(), RAMP[3].tobytes()))
    assert "[adios]" in sole(diff(reference, candidate)).message
    assert diff(reference.parent, candidate.parent, reader="bytes").verdict == "different"


@pytest.mark.parametrize("fault", [("os:_exit", 1), ("time:sleep", 60)])
def test_a_crash_or_hang_is_an_error_and_the_next_call_works(monkeypatch, fault):
    with monkeypatch.context() as patch:
        patch.setattr(isolated, "LONGEST_CALL", 0.1)
        with pytest.raises(ReadError, match="crashed or hung"):
            isolated.call(*fault)
    assert isolated.call("builtins:print", "noise") is None
    assert isolated.call("operator:add", 1, 2) == 3
