"""Brings a backend's outcome into one form, a `Future`, be it plain, awaited or a future."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple

Loop = asyncio.AbstractEventLoop


class Outcome(NamedTuple):
    """What a call gives or raises, now or later."""

    future: Future[Any]
    needs_loop: bool
    """Whether it waits for an event loop, so that the loop's own thread must not wait for it."""


def running_loop() -> Loop | None:
    """Return the event loop that runs in this thread, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def outcome_of(call: Callable[[], Any], loop: Loop | None) -> Outcome:
    """Make a call. What must be awaited runs on `loop`, or without one at once in a new loop."""
    future: Future[Any] = Future()
    try:
        value = call()
        if isinstance(value, Future):
            return Outcome(value, needs_loop=False)
        if inspect.isawaitable(value) and loop:
            return Outcome(_on_loop(value, loop), needs_loop=True)
        future.set_result(asyncio.run(_awaited(value)) if inspect.isawaitable(value) else value)
    except Exception as error:
        future.set_exception(error)
    return Outcome(future, needs_loop=False)


def _on_loop(awaitable: Awaitable[Any], loop: Loop) -> Future[Any]:
    """Await something on a loop. If that has closed, the future is cancelled."""
    coroutine = awaitable if inspect.iscoroutine(awaitable) else _awaited(awaitable)
    try:
        return asyncio.run_coroutine_threadsafe(coroutine, loop)
    except RuntimeError:
        coroutine.close()
        cancelled: Future[Any] = Future()
        cancelled.cancel()
        return cancelled


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def then(first: Future[Any], action: Callable[[], Any]) -> Future[Any]:
    """Return the future of an action that is taken once `first` is done. No thread waits for it.

    If the action gives a future, the one returned follows that.
    """
    result: Future[Any] = Future()

    def settle(done: Future[Any]) -> None:
        if done.cancelled():
            result.cancel()
            return
        with suppress(InvalidStateError):  # it was cancelled meanwhile
            if error := done.exception():
                result.set_exception(error)
            else:
                result.set_result(done.result())

    def act(_: Future[Any]) -> None:
        outcome: Future[Any] = Future()
        try:
            value = action()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(value)
            outcome = value if isinstance(value, Future) else outcome
        outcome.add_done_callback(settle)

    def tell_waiters(_: Future[Any]) -> None:
        if result.cancelled():
            result.set_running_or_notify_cancel()

    result.add_done_callback(tell_waiters)
    first.add_done_callback(act)
    return result
