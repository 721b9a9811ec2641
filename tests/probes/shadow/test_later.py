"""`shadow` with coroutines, futures and a queue: checks that end after the call has begun."""

import asyncio
import concurrent.futures
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import check_result

import reprokit


def plain(factor, pool=None):
    return lambda x: x * factor


def coroutine(factor, pool=None):
    async def backend(x):
        await asyncio.sleep(0)
        return x * factor

    return backend


def wrapped_coroutine(factor, pool):
    return lambda x: coroutine(factor)(x)


def task(factor, pool):
    return lambda x: asyncio.ensure_future(coroutine(factor)(x))


def future(factor, pool):
    return lambda x: pool.submit(np.multiply, x, factor)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as one_thread:
        yield one_thread


@pytest.mark.parametrize("queue", [None, 4])
@pytest.mark.parametrize("reference", [plain, coroutine, future])
@pytest.mark.parametrize("candidate", [plain, coroutine, wrapped_coroutine, task, future])
def test_any_two_kinds_of_backend_in_an_event_loop(reference, candidate, queue, pool):
    async def verdict(factor):
        checked = reprokit.shadow(reference(2, pool), candidate(factor, pool), rate=1, queue=queue)
        x = np.ones(3)
        answer = checked(x)
        if candidate is not plain:
            answer = await (asyncio.wrap_future(answer) if candidate is future else answer)
        assert answer.tolist() == [factor] * 3
        answer[:] = x[:] = -1  # both are the caller's again
        await asyncio.wait_for(checked.drain(), 60)
        return checked.result().verdict

    assert [asyncio.run(verdict(factor)) for factor in (2, 3)] == ["identical", "different"]


@pytest.mark.parametrize("reference", [plain, coroutine, future])
def test_without_an_event_loop_and_replayed(reference, pool):
    checked = reprokit.shadow(reference(2, pool), future(3, pool), rate=1, on_failure="raise")
    with pytest.raises(reprokit.Mismatch):
        checked(np.ones(3)).result(60)
    assert checked.result().verdict == checked.replay().verdict == "different"


def test_a_coroutine_is_checked_by_the_time_it_ends_and_its_crash_too():
    checked = reprokit.shadow(coroutine(2), coroutine(3), rate=1)
    asyncio.run(checked(np.ones(3)))
    assert checked.result().verdict == checked.replay().verdict == "different"
    checked = reprokit.shadow(coroutine(2), coroutine(None), rate=1)
    with pytest.raises(TypeError):
        asyncio.run(checked(1.0))
    assert "the candidate raised TypeError" in checked.result().findings[0].message
    checked = reprokit.shadow(coroutine(None), coroutine(2), rate=1)
    assert asyncio.run(checked(1.0)) == 2
    assert "the reference raised TypeError" in checked.result().findings[0].message


def test_a_cancelled_call_is_dropped_and_no_pass():
    never = concurrent.futures.Future()
    checked = reprokit.shadow(plain(2), lambda x: never, rate=1)
    returned = checked(1.0)
    assert "not checked yet" in checked.result().warnings[0]
    assert (returned.cancel(), never.cancelled()) == (True, True)
    assert concurrent.futures.wait([returned], 60).done
    assert (checked.result().verdict, checked.totals().dropped) == ("error", 1)

    checked = reprokit.shadow(plain(2), asyncio.sleep, rate=1, queue=1)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(checked(99), 0.01))
    assert (checked.result().verdict, checked.totals().dropped, checked.wait(0)) == (
        "error",
        1,
        True,
    )


def test_a_full_queue_drops_calls_and_the_caller_never_waits(tmp_path):
    gate, threads = threading.Event(), set()

    def slow(x):
        threads.add(threading.get_ident())
        assert gate.wait(60)
        return x

    checked = reprokit.shadow(slow, lambda x: x if x < 3 else -x, rate=1, queue=3)
    assert [checked(float(x)) for x in range(5)] == [0, 1, 2, -3, -4]
    assert (checked.wait(0), checked.totals(wait=False).result().verdict) == (False, "error")
    gate.set()
    reprokit.save(checked.result(), tmp_path / "r.json")
    data = check_result(tmp_path / "r.json")
    assert [data[key] for key in ("verdict", "calls", "checks", "dropped")] == [
        "identical",
        5,
        3,
        2,
    ]
    assert "2 of the sampled calls went unchecked" in data["warnings"][0]
    checked(5.0)
    totals = pickle.loads(pickle.dumps(checked.totals()))
    assert (totals.result().verdict, (totals + totals).dropped) == ("different", 4)
    assert threading.get_ident() not in threads


def test_a_queued_failure_reaches_a_function_that_may_ask_for_the_result():
    seen = []
    checked = reprokit.shadow(
        plain(2), plain(3), rate=1, queue=1, on_failure=lambda _: seen.append(checked.result())
    )
    checked(1.0)
    assert checked.wait(60)
    assert [result.verdict for result in seen] == ["different"]


@pytest.mark.parametrize(
    "options", [{"queue": 0}, {"queue": True}, {"queue": 1, "on_failure": "raise"}]
)
def test_a_queue_that_cannot_work_is_refused(options):
    with pytest.raises(reprokit.UsageError):
        reprokit.shadow(abs, abs, **options)
