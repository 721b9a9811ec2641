import collections
import copy
import datetime
import enum
import io
import os
import pickle
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from formats.written import differ, peak_memory, refusal, write
from helpers import reasons, sole
from hypothesis import given
from hypothesis import strategies as st

import reprokit

GRID = np.arange(24.0).reshape(2, 3, 4)
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
MODULE = "pickled_classes"


@dataclass
class State:
    x: object


@dataclass(slots=True)
class Slotted:
    x: object


class Packed:
    def __init__(self, x):
        self.x = x

    def __getstate__(self):
        return [self.x]


class Keywords:
    def __init__(self, x):
        self.x = x

    def __getnewargs_ex__(self):
        return (), {"x": self.x}

    def __getstate__(self):
        return None


def restore(target, state):
    target.x = state


class SetApart(Packed):
    def __reduce__(self):
        return SetApart, (None,), [self.x], None, None, restore


class Series(list): ...


class Options(dict): ...


class Metres(np.ndarray): ...


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


Point = collections.namedtuple("Point", "x")


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """pickle finds a class by its module's name."""
    named = State, Slotted, Packed, Keywords, SetApart, Series, Options, Metres, Colour, Point
    monkeypatch.setitem(sys.modules, MODULE, SimpleNamespace(**globals()))
    for value in (*named, restore):
        monkeypatch.setattr(value, "__module__", MODULE)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".pkl")


VALUES = {
    "scalars": [None, True, -5, 2**70, 0.1, 1j, "é\n\ud800", b"\xff", b"", bytearray(b"ab")],
    "containers": {1: (1, 2), "1": {3}, (1, b"k"): frozenset("ab"), np.int64(7): range(3)},
    "collections": [
        collections.OrderedDict(a=1),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
        collections.deque([1.5, "a"], 5),
    ],
    "times": [datetime.datetime(2020, 1, 2, 3), datetime.timedelta(3), Decimal("1.10")],
    "orders": [GRID, np.asfortranarray(GRID), GRID.transpose(1, 0, 2), GRID[::2, ::-1]],
    "types": [GRID.astype(name) for name in (">i2", "c8", "?", "M8[10ms]", "m8[D]", "U4", "S4")],
    "small": [np.float32(1.5), np.str_("a"), np.array(2), np.empty((0, 2)), np.dtype("f4")],
    "records": np.array([(1, (2.5, 3.5))], np.dtype([("n", "i1"), ("v", "f8", 2)], align=True)),
    "objects": np.asfortranarray(np.array([[1, "a"], [None, 2.5]], dtype=object)),
    "masked": [np.ma.masked_less(values, 5) for values in (GRID, np.asfortranarray(GRID))],
    "large": [np.arange(30_000.0).reshape(3, -1).T, bytes(100_000)],
    "namespace": SimpleNamespace(x=GRID),
    "instances": [State(GRID), Options(a=1), GRID.view(Metres), State, len],
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", VALUES)
def test_a_pickle_holds_what_was_dumped(tmp_path, name, protocol):
    path = write(tmp_path, pickle.dumps(VALUES[name], protocol), ".pkl")
    result = reprokit.diff(path, VALUES[name])
    assert (result.verdict, result.findings) == ("identical", [])


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("make", "place"),
    [
        (State, "x"),
        (Slotted, "x"),
        (Packed, "(state)/0"),
        (SetApart, "(state)/0"),
        (Point, "(arguments)/0"),
        (lambda x: Series([x]), "(items)/0"),
        (lambda x: Options(k=x), "k"),
        (lambda x: State({"deep": [State(x)]}), "x/deep/0/x"),
    ],
)
def test_a_fault_in_an_object_is_found(diff, make, place, protocol):
    faulty = GRID.copy()
    faulty[1, 0, 2] += 1e-9
    sides = [pickle.dumps(make(values), protocol) for values in (GRID, faulty)]
    finding = sole(diff(*sides))
    assert (finding.path, finding.max_abs_index) == (place, (1, 0, 2))
    assert diff(*sides, rtol=1e-9).verdict == "close"


def tagged(value, unit):
    value.unit = unit
    return value


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "pair",
    [
        (State(1), Slotted(1)),
        (Keywords(1), Keywords(2)),
        (Colour.RED, Colour.BLUE),
        (Fraction(1, 3), Fraction(1, 4)),
        (GRID, GRID.view(Metres)),
        (GRID.astype("M8[s]"), GRID.astype("M8[ms]")),
        (np.ma.masked_less(GRID, 5), np.ma.masked_less(GRID, 6)),
        (tagged(Options(a=1), "m"), tagged(Options(a=1), "km")),
        (tagged(Series([1]), "m"), tagged(Series([1]), "km")),
        (np.random.default_rng(1), np.random.default_rng(2)),
        ({State: 1}, {Slotted: 1}),
        (
            datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
            datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1))),
        ),
    ],
    ids=lambda pair: type(pair[0]).__name__,
)
def test_no_tolerance_excuses(diff, pair, protocol):
    reference, candidate = (pickle.dumps(value, protocol) for value in pair)
    assert diff(reference).verdict == "identical"
    assert diff(reference, candidate, atol=1e9).verdict == "different"


def test_a_frame_is_judged_by_its_arrays(diff):
    pandas = pytest.importorskip("pandas")
    sides = [pickle.dumps(pandas.DataFrame({"x": [1.0, x], "s": list("ab")})) for x in (2, 2.001)]
    assert [diff(*sides, rtol=rtol).verdict for rtol in (1e-2, 1e-6)] == ["close", "different"]


class Effect:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_run_unless_a_rule_asks(diff, tmp_path):
    one, other = (pickle.dumps([Effect(tmp_path / name)]) for name in ("one", "other"))
    assert reasons(diff(one, other)) == {"0/(arguments)/0": "values"}
    assert not (tmp_path / "one").exists()
    assert diff(one, other, reader="unpickle").verdict == "identical"
    assert (tmp_path / "one").exists()


def test_nothing_is_imported(diff, tmp_path, monkeypatch):
    (tmp_path / "solver_module.py").write_text("class State: ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert diff(b"csolver_module\nState\n)R}Vx\nI1\nsb.").compared == 1
    assert "solver_module" not in sys.modules


def test_a_call_whose_result_is_dropped_still_counts(diff):
    assert diff(*(b"I1\ncm\nf\n(I%d\ntR0." % n for n in (1, 2))).verdict == "different"


def test_python_2_arrays(tmp_path):
    content = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(L2L\ntcnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntb"
        b"I00\nS'\\x01\\xff'\ntb."
    )
    assert reprokit.diff(write(tmp_path, content, ".pkl"), np.uint8([1, 255])).passed


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_is_known_by_its_content(tmp_path, protocol):
    sides = (pickle.dumps({"x": GRID + offset}, protocol) for offset in (0, 1e-12))
    assert differ(tmp_path, ".dat")(*sides, atol=1e-9).verdict == "close"


def test_numbers_that_start_like_a_pickle_are_not_one(tmp_path):
    content = b"\x80\x03B" + np.random.default_rng(0).bytes(500)
    assert "as bytes" in differ(tmp_path, ".dat")(content).warnings[0]


def test_pickles_dumped_one_after_another_all_count(diff):
    first = pickle.dumps({"a": 1})
    assert reasons(diff(first + first, first + pickle.dumps({"a": 2}))) == {"1/a": "values"}
    assert "damaged" in refusal(diff(first + b"\xff"))


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_cut_short_is_an_error(diff, protocol):
    content = pickle.dumps(State(np.arange(10_000.0)), protocol)
    for length in (0, 20, len(content) // 2, len(content) - 1):
        assert "cut short" in refusal(diff(content[:length]))


def test_an_array_that_does_not_fit_its_data_is_an_error(diff):
    content = pickle.dumps(np.arange(77.0), 4)
    assert "damaged" in refusal(diff(content.replace(b"KM\x85", b"KL\x85")))
    assert "damaged" in refusal(diff(content.replace(b"f8", b"O8")))


def test_buffers_saved_apart_are_an_error(diff):
    assert "apart" in refusal(diff(pickle.dumps(GRID, 5, buffer_callback=[].append)))


def test_cycles_are_followed_once(diff):
    nodes = [State(float(i)) for i in range(40)]
    for node in nodes:
        node.others = list(nodes)
    changed = copy.deepcopy(nodes)
    changed[7].x = -1.0
    assert sole(diff(pickle.dumps(nodes), pickle.dumps(changed))).max_abs == 8
    outer = [[[]]]
    outer[0][0].append(outer[0])
    assert diff(pickle.dumps([1, outer])).verdict == "identical"


def test_an_array_may_hold_itself(tmp_path):
    values = np.array([None, None, 1.5], dtype=object)
    values[0] = values[1] = values
    assert reprokit.diff(write(tmp_path, pickle.dumps(values), ".pkl"), values).compared == 1


def test_a_character_that_does_not_exist_is_an_error(diff):
    damaged = pickle.dumps(np.str_("a")).replace(b"a\0\0\0", b"a\0\0\x7f")
    assert "damaged" in refusal(diff(damaged))


def test_limits(diff):
    doubled = [1]
    for _ in range(60):
        doubled = [doubled, doubled]
    assert "shared references" in refusal(diff(pickle.dumps(doubled)))
    assert "key made of" in refusal(diff(b"})" + b"\x85" * 100_000 + b"Ns."))
    assert "levels deep" in refusal(diff(b")" + b"\x85" * 3000 + b"."))
    assert "an integer of over" in refusal(diff(pickle.dumps(1 << 200_000)))
    assert "cut short" in refusal(diff(b"\x80\x04\x8d" + b"\xff" * 8))


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_large_array_is_streamed(tmp_path, protocol):
    path = write(tmp_path, pickle.dumps(State(np.ones(4_000_000)), protocol), ".pkl")
    result, peak = peak_memory(reprokit.diff, path, path)
    assert (result.verdict, result.values) == ("identical", 4_000_000)
    assert peak < 12e6


KEYS = st.integers() | st.text(max_size=3) | st.binary(max_size=3)
PLAIN = st.recursive(
    KEYS | st.none() | st.booleans() | st.floats(allow_nan=False) | st.frozensets(KEYS, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=8,
)


@given(PLAIN, st.sampled_from(PROTOCOLS))
def test_any_plain_value_reads_back(value, protocol):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder), pickle.dumps((0, value), protocol), ".pkl")
        assert reprokit.diff(path, (0, value)).verdict == "identical"


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_a_changed_byte_passes_only_if_the_value_is_the_same(position, flip):
    value = {"a": [1, 2.5, "b", (None, True)], "c": {3, 4}, "d": b"xyz"}
    damaged = bytearray(pickle.dumps(value, 4))
    damaged[position % len(damaged)] ^= flip
    with tempfile.TemporaryDirectory() as folder:
        result = reprokit.diff(write(Path(folder), damaged, ".pkl"), value)
    if result.passed:
        damaged[:11] = b""  # the protocol and the frame's length, which hold no value
        assert pickle.load(io.BytesIO(damaged)) == value
