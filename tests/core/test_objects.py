import array
import collections
import dataclasses
import datetime
import enum
import functools
import io
import pickle
import random
import re
import threading
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import reasons, sole

import reprokit


@dataclasses.dataclass
class State:
    x: object = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Hidden:
    x: int = dataclasses.field(repr=False)


class Slotted:
    __slots__ = ("__secret", "unset")

    def __init__(self, x):
        self.__secret = x


class Both(Slotted):
    def __init__(self, x):
        super().__init__(0)
        self.x = x


class Agreeable:
    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        return True

    def __getstate__(self):
        return {}


def with_unit(base, content):
    cls = type("WithUnit", (base,), {})

    def make(unit):
        value = np.ones(2).view(cls) if base is np.ndarray else cls(content)
        value.unit = unit
        return value

    return make


def advanced(steps):
    generator = np.random.default_rng(1)
    generator.random(steps)
    return generator


Point = collections.namedtuple("Point", "x y")
Colour = enum.IntEnum("Colour", "RED GREEN")

MAKERS = {
    "dataclass": State,
    "slots": Slotted,
    "slots and dict": Both,
    "own __eq__": Agreeable,
    "namespace": lambda x: SimpleNamespace(x=x),
    "named tuple": lambda x: Point(0, x),
    "tuple": lambda x: (0, "a", x),
    "ragged list": lambda x: [[0], [0, x]],
    "matrix": lambda x: [[0, 0], [0, x]],
    "deque": lambda x: collections.deque([x]),
    "user dict": lambda x: collections.UserDict(x=x),
    "integer keys": lambda x: {x: 0},
    "object keys": lambda x: {Hidden(x): 0},
    "set": lambda x: {0, x},
    "set of tuples": lambda x: {(0, x), "a"},
    "object array": lambda x: np.array([{"x": x}, None]),
    "object scalar": lambda x: np.array({"x": x}),
    "record": lambda x: np.array((x, [1, 2]), [("a", "i4"), ("b", "f8", 2)])[()],
    "array subclass": with_unit(np.ndarray, None),
    "float subclass": with_unit(float, 1),
    "dict subclass": with_unit(dict, {"a": 1}),
    "list subclass": with_unit(list, [1]),
    "generator": advanced,
    "bit generator": np.random.MT19937,
    "philox": np.random.Philox,
    "random state": np.random.RandomState,
    "python random": random.Random,
    "enum": Colour,
    "bytes": bytes,
    "trailing nul": lambda x: "a" + "\0" * x,
    "buffer": lambda x: io.BytesIO(bytes(x)),
    "array.array": lambda x: array.array("d", [x]),
    "date": lambda x: datetime.date(2000, 1, x),
    "path": lambda x: Path(str(x)),
    "decimal": lambda x: Decimal(f"1.{'0' * 80}{x}"),
    "fraction": lambda x: Fraction(x, 7),
    "huge": lambda x: 10**5000 + x,
    "pattern": lambda x: re.compile("a" * x),
    "partial": lambda x: functools.partial(max, x),
    "method": lambda x: [x].append,
    "function": lambda x: [None, advanced, with_unit][x],
    "exception": ValueError,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_state_is_seen(kind):
    make = MAKERS[kind]
    assert reprokit.diff({"v": make(1)}, {"v": make(1)}).verdict == "identical"
    result = reprokit.diff({"v": make(1)}, {"v": make(2)})
    assert result.verdict == "different"
    assert "v" in str(reprokit.Mismatch(result))


def test_data_frames_are_compared_with_their_labels():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    assert reprokit.diff(frame, frame.copy()).verdict == "identical"
    for other in (frame.rename(columns={"a": "c"}), frame.assign(a=[1.0, 3.0]), frame[::-1]):
        assert reprokit.diff(frame, other).verdict == "different"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, 1.0),
        (1, True),
        (None, 0),
        ("a", b"a"),
        ({1: 0}, {"1": 0}),
        ([1, 2], (1, 2)),
        (["a", 1], {"0": "a", "1": 1}),
        (State(1), SimpleNamespace(x=1)),
        (Colour.RED, 1),
        (reprokit.NotReproducible(1), 1),
    ],
)
def test_types_count(one, other):
    assert reprokit.diff({"v": one}, {"v": other}, rtol=1).verdict == "different"


@pytest.mark.parametrize("make", [threading.Lock, lambda: lambda: 1, lambda: (x for x in [1])])
def test_state_that_cannot_be_seen_is_an_error(make):
    result = reprokit.diff({"x": 1, "v": make()}, {"x": 1, "v": make()})
    assert (result.verdict, reasons(result)) == ("error", {"v": "unreadable"})


def test_no_tolerance_makes_generators_alike():
    assert not reprokit.diff(advanced(1), advanced(2), rtol=2, integers=True).passed


def test_tolerances_reach_into_objects_and_sets():
    one, other = (State({"a": [x, 2.0], "s": {x, 5.0}}) for x in (1.0, 1 + 1e-12))
    assert reprokit.diff(one, other, rtol=1e-9).verdict == "close"
    assert set(reasons(reprokit.diff(one, other))) == {"x/a", "x/s/members"}


def test_an_integer_among_floats_must_be_equal():
    assert not reprokit.diff([1000, 0.5], [1001, 0.5], rtol=0.1).passed
    assert reprokit.diff([1000, 0.5], [1000, 0.51], rtol=0.1).passed


def ring(values):
    nodes = [SimpleNamespace(value=value) for value in values]
    for node, following in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        node.next = following
    return nodes[0]


def test_cycles():
    assert reprokit.diff(ring([1, 2]), ring([1, 2])).verdict == "identical"
    assert set(reasons(reprokit.diff(ring([1, 2]), ring([1, 3])))) == {"next/value"}
    assert not reprokit.diff(ring([1]), ring([1, 1, 2])).passed
    selfish = [1]
    selfish.append(selfish)
    assert reprokit.diff(selfish, selfish).verdict == "identical"
    one, other = [], []
    one.append(other), other.append(one)
    assert not reprokit.diff(one, [[[1]]]).passed


def test_a_densely_linked_graph_is_walked_once():
    def graph(last):
        nodes = [SimpleNamespace(value=value) for value in [*range(29), last]]
        for node in nodes:
            node.neighbours = nodes[:]
        return nodes[0]

    assert reprokit.diff(graph(0), graph(0)).compared == 30
    assert sole(reprokit.diff(graph(0), graph(1))).worst[0].candidate == 1


def test_a_shared_value_is_judged_by_the_rules_of_each_place():
    one, other = ring([1.0]), ring([1.1])
    result = reprokit.diff(
        {"a": one, "b": one}, {"a": other, "b": other}, rules=[{"match": "a", "rtol": 1}]
    )
    assert set(reasons(result)) == {"b/value"}


def test_deep_nesting_is_walked_and_beyond_the_limit_is_an_error():
    assert reprokit.diff(ring(range(1500)), ring([*range(1499), 0])).verdict == "different"
    assert reprokit.diff(ring(range(2500)), ring(range(2500))).verdict == "error"


def test_a_registered_view():
    class Mesh:
        def __init__(self, points):
            self.points, self.cache = points, threading.Lock()

    reprokit.register(Mesh, lambda mesh: {"points": mesh.points})
    assert reprokit.diff(Mesh([1.0]), Mesh([1.0])).verdict == "identical"
    assert set(reasons(reprokit.diff(Mesh([1.0]), Mesh([2.0])))) == {"points"}
    assert not reprokit.diff(Mesh([1.0]), {"points": [1.0]}).passed


def test_a_value_marked_as_not_reproducible_is_listed():
    one, other = ({"x": 1, "t": reprokit.NotReproducible(t, "a timing")} for t in (1, 2))
    result = reprokit.diff(one, other)
    assert (result.verdict, sole(result).message) == ("identical", "a timing")
    assert reprokit.diff(one["t"], other["t"]).verdict == "error"


def test_assert_same_raises_on_a_difference_and_on_an_error():
    reprokit.assert_same([1.0], [1.0 + 1e-12], rtol=1e-9)
    with pytest.raises(
        AssertionError, match=r"T: 1 of 2 values.*\n.*\[1\]: 2.0 against 2.5"
    ) as caught:
        reprokit.assert_same({"T": [1.0, 2.0]}, {"T": [1.0, 2.5]})
    assert pickle.loads(pickle.dumps(caught.value)).result.verdict == "different"
    with pytest.raises(reprokit.Mismatch, match="nothing was compared"):
        reprokit.assert_same({}, {})


def test_a_result_cannot_be_taken_for_true():
    with pytest.raises(TypeError, match="passed"):
        bool(reprokit.diff(1, 2))
