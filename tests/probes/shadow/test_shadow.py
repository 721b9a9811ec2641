"""`shadow`: the candidate's answers, and what is learnt of them on the side."""

import logging
import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import check_result, reasons, sole
from projects import Project

import reprokit

X = np.linspace(1, 2, 8)


def always(reference, candidate, **options):
    return reprokit.shadow(reference, candidate, rate=1, **options)


def test_a_sample_of_the_calls_from_a_stream_of_its_own():
    def sampled(seed):
        seen = []
        checked = reprokit.shadow(lambda i: seen.append(i) or i / 2, lambda i: i * 0.5, seed=seed)
        assert [checked(i) for i in range(2000)] == [i / 2 for i in range(2000)]
        data = checked.result().to_json()
        assert (data["verdict"], data["calls"], data["checks"]) == ("identical", 2000, len(seen))
        return seen

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert 340 < len(sampled(1)) < 460
    assert sampled(1) == sampled(1) != sampled(None)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


@pytest.mark.parametrize(
    ("expected", "answer", "verdict", "largest"),
    [
        (X, X * np.nan, "different", np.inf),
        (1.0, np.inf, "different", np.inf),
        ([np.inf, 1.0], [np.inf, 1.00001], "close", pytest.approx(1e-5)),
        (0.0, 9e-6, "close", 9e-6),
        (1.0, 1.001, "different", pytest.approx(1e-3)),
        ("a.npy", "b.npy", "different", None),
    ],
)
def test_the_verdict_and_the_largest_error(expected, answer, verdict, largest):
    checked = always(lambda: expected, lambda: answer)
    assert checked() is answer
    assert (checked.result().verdict, sole(checked.result()).max_abs) == (verdict, largest)


def test_a_default_is_no_floor_below_a_given_tolerance():
    sides = (lambda: {"a": 1e-6, "b": 1e-6}), (lambda: {"a": 2e-6, "b": 2e-6})
    for options, failing in (
        ({}, []),
        ({"rtol": 1e-3}, ["a", "b"]),
        ({"ulp": 4}, ["a", "b"]),
        ({"rules": [{"match": "b", "rtol": 1e-3}]}, ["b"]),
    ):
        (checked := always(*sides, **options))()
        assert [*reasons(checked.result())] == failing


def test_totals_are_those_of_all_calls_together(tmp_path):
    rows = np.random.default_rng(0).uniform(1, 2, (30, 8))
    errors = rows * 10 ** np.random.default_rng(1).uniform(-16, -5, rows.shape)
    errors[5], errors[20, 3] = 0, 0.5
    checked = always(lambda i: {"u": rows[i], "n": i}, lambda i: {"u": rows[i] + errors[i], "n": i})
    for i in range(30):
        checked(i)
    total, whole = sole(checked.result()), sole(reprokit.diff(rows, rows + errors, rtol=1e-4))
    for name in ("count", "differing", "mismatches", "max_abs", "max_rel", "max_ulp", "histogram"):
        assert getattr(total, name) == getattr(whole, name)
    assert total.rms == pytest.approx(whole.rms)
    assert total.histogram["zero"] >= 8
    assert (total.worst[0].label, total.worst[0].index) == ("call 21", (3,))
    assert total.message.startswith("in 1 of 30 checks, first in call 21")
    reprokit.save(
        checked.result(), *(tmp_path / f"r.{end}" for end in ("json", "html", "xml", "md"))
    )
    assert check_result(tmp_path / "r.json")["failures"] == 1
    twice = pickle.loads(pickle.dumps(checked.totals())) + checked.totals()
    assert sole(twice.result()).count == 480


def test_memory_does_not_grow_with_the_calls(monkeypatch):
    monkeypatch.setattr("reprokit.probes.shadow.totals.MOST_PLACES", 5)
    checked = always(lambda i: {f"k{i}": X, "u": X}, lambda i: {f"k{i}": X, "u": X + 1e-9 * i})
    held = []
    for i in range(900):
        checked(i)
        held.append(len(pickle.dumps(checked.totals())) if i % 300 == 299 else 0)
    assert held[-1] < 1.2 * held[299]


def test_threads_lose_no_check():
    checked = always(lambda i: X, lambda i: X + (i % 50 == 0), on_failure=lambda _: None)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(checked, range(600)))
    sys.setswitchinterval(interval)
    data = checked.result().to_json()
    assert (data["calls"], data["checks"], data["failures"]) == (600, 600, 12)
    assert (data["findings"][0]["count"], data["findings"][0]["mismatches"]) == (4800, 96)


def test_a_projection_sees_the_untouched_inputs():
    def legal(logits, board, *, moves):
        assert board[0] == 1
        return np.exp(logits[moves]) / np.exp(logits[moves]).sum()

    def candidate(board, moves):
        board += 3
        board[5] = 99
        return board

    checked = always(lambda board, moves: board, candidate, project=legal)
    checked(X.copy(), moves=[0, 2])
    assert checked.result().passed
    checked(X.copy(), moves=[0, 5])
    assert checked.result().verdict == "different"


def test_backends_that_work_in_place():
    def scale(factor, status):
        def run(u, lock):
            u *= factor
            return status

        return run

    for status in (None, 0):
        for factor, failing in ((2, []), (1, ["(argument 0)"]), (3, ["(argument 0)"])):
            checked, u = always(scale(2, status), scale(factor, status)), X.copy()
            checked(u, threading.Lock())
            assert (u == factor * X).all()
            assert [*reasons(checked.result())] == failing
            assert checked.result().passed == (not failing)
    assert "cannot be copied" in checked.result().warnings[0]


def test_backends_that_share_their_output():
    out = np.empty(8)
    checked = always(lambda x: np.add(x, 1, out=out), lambda x: np.add(x, 2, out=out))
    assert (checked(X) == X + 2).all()
    assert checked.result().verdict == "different"


def test_torch_tensors_that_record_gradients():
    torch = pytest.importorskip("torch")
    x = torch.randn(5, requires_grad=True)
    checked = always(torch.relu, torch.relu_)
    checked(x * 2).sum().backward()
    assert (checked.result().verdict, x.grad.tolist()) == ("identical", (2.0 * (x > 0)).tolist())


@pytest.mark.parametrize(
    ("reference", "options", "word"),
    [
        (np.sin, {"rate": 0}, "none of 1 calls was sampled"),
        (lambda x: 1 / 0, {}, "the reference raised ZeroDivisionError"),
        (np.sin, {"project": lambda y, x: None}, "gave None"),
        (np.sin, {"project": lambda y: y}, "the projection raised"),
        (np.sin, {"project": lambda y, x: y[:0]}, "held no values"),
        (np.sin, {"only": "misspelt"}, "met nothing"),
        (np.sin, {"ignore": "/"}, "nothing was compared"),
    ],
)
def test_what_was_not_compared_is_no_pass_and_does_not_break_the_caller(reference, options, word):
    checked = reprokit.shadow(reference, np.sin, **{"rate": 1, "on_failure": "raise", **options})
    assert (checked(X) == np.sin(X)).all()
    result = checked.result()
    assert result.verdict == "error"
    assert word in " ".join(finding.message for finding in result.findings)


def test_backends_that_return_nothing_or_raise():
    (idle := always(lambda x: None, lambda x: None))(X)
    assert idle.result().verdict == "error"
    with pytest.raises(IndexError):
        (broken := always(np.sin, lambda x: x[99]))(X)
    assert "the candidate raised IndexError" in broken.result().findings[0].message


def test_a_failure_is_logged_raised_or_handed_on_and_can_be_replayed(tmp_path, caplog):
    def candidate(x, shift=0):
        x += shift
        return x

    checked = always(lambda x, shift=0: x, candidate, save=tmp_path / "first.{rank}.pkl")
    with caplog.at_level(logging.WARNING, "reprokit"):
        for shift in range(40):
            checked(X.copy(), shift=shift)
    assert len(caplog.records) == 10
    assert "call 2" in caplog.messages[0]
    assert sole(checked.replay()).max_abs == pytest.approx(1)
    mended = always(lambda x, shift: x + shift, candidate)
    assert mended.replay(tmp_path / "first.0.pkl").verdict == "identical"
    with pytest.raises(reprokit.Mismatch, match="8 of 8 values differ"):
        always(np.sin, np.cos, on_failure="raise")(X)
    results = []
    always(np.sin, np.cos, on_failure=results.append)(X)
    assert [result.verdict for result in results] == ["different"]


@pytest.mark.parametrize(
    ("show", "lines"),
    [
        ("verdict", ["close      call 1"]),
        ("errors", ["max_abs 2.22e-16, max_rel"]),
        ("histogram", ["0 " + "#" * 40 + " 2", "2.5e-16 " + "#" * 20 + " "]),
    ],
)
def test_each_check_can_be_shown(capsys, show, lines):
    always(np.array, lambda x: np.add(x, [0, 0, 2e-16]), show=show, rtol=1e-9)([1.0, 1.0, 1.0])
    start, rest = capsys.readouterr().err.split("\n", 1)
    assert all(word in start for word in ("<lambda>", "array", "on 1 of", "rtol 1e-09", show))
    assert all(line in rest for line in lines)


def test_a_method_and_backends_that_collect_a_batch():
    class Net:
        weight = 2
        run = always(lambda self, x: x * self.weight, lambda self, x: x + x)

    assert (Net().run(1.5), Net.run.result().verdict) == (3, "identical")
    checked = reprokit.shadow(list, list, 0.5, seed=3)
    for batch in range(20):
        if checked.due():
            checked.record([1.0, 2.0], [1.0, 2.0 + (batch > 9)], batch)
    assert 0 < checked.totals().failures < checked.totals().checks < 20


@pytest.mark.parametrize("options", [{"rate": 20}, {"show": "all"}, {"on_failure": 1}, {"rtl": 1}])
def test_bad_options(options):
    with pytest.raises(reprokit.UsageError):
        reprokit.shadow(abs, abs, **options)


def test_ranks_sample_the_same_calls_and_merge(tmp_path):
    program = """
        import reprokit
        from mpi4py.MPI import COMM_WORLD as world
        fault = lambda x: 3 * x + (world.rank == 2)
        checked = reprokit.shadow(world.allreduce, fault, 0.3, seed=5, on_failure=lambda _: None)
        for i in range(60):
            checked(float(i))
        reprokit.save(checked.result(world), f"{world.rank}.json")
    """
    assert Project(tmp_path, run__py=program).run("mpiexec", "-n", "3", "python", "run.py") == 0
    result = check_result(tmp_path / "0.json")
    assert result == check_result(tmp_path / "2.json")
    assert (result["calls"], result["checks"]) == (180, 3 * result["failures"])
    assert result["findings"][0]["worst"][0]["label"].endswith("rank 2")


def test_a_write_counts_also_where_the_reference_changes_nothing():
    def into(function):
        def run(x, out):
            out[:] = function(x)
            return 0

        return run

    (checked := always(into(lambda x: np.maximum(x, 0)), into(abs)))(-X, np.zeros(8))
    assert [*reasons(checked.result())] == ["(argument 1)"]
    checked = always(lambda x: x.clip(0, 9, x)[0], lambda x: x.clip(0, 1.5, x)[0])
    checked(X - 2)
    checked(X.copy())
    assert [*reasons(checked.result())] == ["(argument 0)"]


def test_the_reference_never_works_on_the_callers_objects():
    class State:
        def __init__(self):
            self.lock, self.u = threading.Lock(), np.zeros(3)

    out, state = np.empty(8), State()
    (checked := always(lambda state: state.u.fill(1), lambda state: state.u.fill(5)))(state)
    assert (state.u[0], checked.result().verdict) == (5, "different")
    checked = always(lambda x: {"y": np.add(x, 1, out=out)}, lambda x: {"y": np.add(x, 2, out=out)})
    assert (checked(X)["y"] == X + 2).all()
    (checked := always(sum, lambda items: 0 * sum(items)))(x for x in X)
    assert checked.result().verdict == "error"


def test_gradients_that_torch_leaves_on_the_arguments():
    torch = pytest.importorskip("torch")

    def backward(factor):
        return lambda net: (factor * net(torch.ones(2))).backward()

    for factor, failing in ((1, []), (2, ["(argument 0).grad/bias", "(argument 0).grad/weight"])):
        checked, net = always(backward(1), backward(factor)), torch.nn.Linear(2, 1)
        checked(net)
        checked(net)
        assert [*reasons(checked.result())] == failing
        assert checked.result().passed == (not failing)
