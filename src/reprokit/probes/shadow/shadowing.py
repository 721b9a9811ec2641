"""Runs a reference beside a candidate, on a sample of its calls."""

from __future__ import annotations

import asyncio
import concurrent.futures
import inspect
import logging
import os
import pickle
import random
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any, Literal, NamedTuple

from reprokit import api, own_files
from reprokit.core.compare.comparer import PICTURES, Comparer
from reprokit.core.errors import UsageError, explain, suggest
from reprokit.core.objects import to_tree
from reprokit.core.place import Item
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import TOLERANCES, parse_rule
from reprokit.core.tree import Group, later
from reprokit.probes import copies
from reprokit.probes.copies import Call, copied
from reprokit.probes.shadow import futures
from reprokit.probes.shadow.backlog import Backlog, Ticket
from reprokit.probes.shadow.totals import Totals
from reprokit.report import terminal, wording

FORMAT = 1
"""The version of the file in which a failing input is saved."""
DEFAULTS = {"rtol": 1e-4, "atol": 1e-5}

_log = logging.getLogger("reprokit")
_EVERY_LEAF = parse_rule({"only": "/"})


def shadow(
    reference: Callable[..., Any],
    candidate: Callable[..., Any],
    rate: float = 0.2,
    *,
    project: Callable[..., Any] | None = None,
    seed: int | None = None,
    show: Literal["verdict", "errors", "histogram"] | None = None,
    on_failure: Literal["log", "raise"] | Callable[[Result], object] = "log",
    save: str | os.PathLike[str] | None = None,
    queue: int | None = None,
    rules: api.Rules = (),
    **options: Any,
) -> Shadow:
    """Wrap the candidate, so that a share `rate` of its calls is checked against the reference.

    `project(output, *args, **kwargs)` gives what is compared. One `seed` samples the same calls on
    every rank. `save` names a file for the first failing input. `options` and `rules` are those of
    `diff`; where they give no tolerance, it is rtol 1e-4 or atol 1e-5. With a `queue`, so many
    calls wait to be checked off the caller's path, and further ones are dropped.
    """
    if not (callable(reference) and callable(candidate)):
        raise UsageError("the reference and the candidate must be functions, or callable")
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise UsageError(f"rate is {rate!r}, but must be a number from 0 to 1")
    if show not in (None, *terminal.OF_A_CHECK):
        raise UsageError(f"show is {show!r}; {suggest(show, terminal.OF_A_CHECK)}")
    if on_failure not in ("log", "raise") and not callable(on_failure):
        raise UsageError(f"on_failure is {on_failure!r}, but must be 'log', 'raise' or a function")
    if queue is not None and (type(queue) is not int or queue < 1):
        raise UsageError(f"queue is {queue!r}, but must be a whole number above 0")
    if queue and on_failure == "raise":
        raise UsageError(
            "a queued check ends after its call, so it cannot raise; set on_failure to 'log' or a "
            "function"
        )
    user_rules = api.rules_of(rules, options)
    # A default must not be a floor below a tolerance that the user gave.
    cleared = [
        replace(rule, settings=tuple(dict.fromkeys(DEFAULTS).items()))
        for rule in user_rules
        if TOLERANCES & dict(rule.settings).keys()
    ]
    comparer = Comparer((_EVERY_LEAF, parse_rule(DEFAULTS), *cleared, *user_rules))
    return Shadow(
        reference, candidate, rate, project, seed, show, on_failure, save, comparer, queue
    )


@dataclass
class _Sample:
    """A sampled call, on its way to being checked."""

    number: int
    ticket: Ticket
    given: Call
    """A copy of the arguments from before the call."""
    shared: list[Any]
    """The parts of them that could not be copied."""
    left: Call
    """The arguments as the candidate left them."""
    loop: futures.Loop | None
    """The caller's event loop."""
    answer: Any = None
    """A copy of the candidate's."""

    @property
    def generators(self) -> list[Any]:
        return [x for x in self.shared if isinstance(x, GeneratorType | AsyncGeneratorType)]


class _ReferenceRun(NamedTuple):
    """A call of the reference, with its own copy of the arguments."""

    arguments: Call
    outcome: futures.Outcome


class Shadow:
    """A callable that runs the candidate, and checks a sample of its calls. `shadow` makes one."""

    def __init__(
        self,
        reference: Callable[..., Any],
        candidate: Callable[..., Any],
        rate: float,
        project: Callable[..., Any] | None,
        seed: int | None,
        show: str | None,
        on_failure: str | Callable[[Result], object],
        save: str | os.PathLike[str] | None,
        comparer: Comparer,
        queue: int | None = None,
    ) -> None:
        self._reference, self._candidate, self._project = reference, candidate, project
        self._rate, self._draw = rate, random.Random(None if seed is None else int(seed)).random
        self._show, self._on_failure, self._save = show, on_failure, save
        self._comparer, self._lock = comparer, threading.Lock()
        self._calls, self._totals = 0, Totals()
        self._is_queued, self._backlog = queue is not None, Backlog(queue)
        self._is_async = any(
            map(inspect.iscoroutinefunction, (candidate, type(candidate).__call__))
        )
        self._failure: Call | None = None
        self._written: list[Item] = []
        """The arguments to which the reference has been seen to write."""
        self._names = _name(reference), _name(candidate)
        limits = ", ".join(f"{key} {x:g}" for key, x in comparer.scope().settings.allowed.items())
        start = (
            f"{_name(candidate)} is checked against {_name(reference)} on {rate:.3g} of its calls, "
            f"with {limits or 'no tolerance'}"
        )
        _log.info("%s", start)
        if show:
            terminal.show([("shadow", f"{start}; showing the {show}")], sys.stderr)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        number = self.due()
        if not number:
            return self._candidate(*args, **kwargs)
        if self._is_async:
            return self._when_awaited(number, args, kwargs)
        return self._sampled(number, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind to an instance, so that a shadow can stand for a method."""
        return self if instance is None else MethodType(self, instance)

    def due(self) -> int:
        """Count a call, and return its number if it is sampled, or else 0.

        Pass the outputs of a sampled call to `record`.
        """
        with self._lock:
            self._calls += 1
            return self._calls if self._draw() < self._rate else 0

    def record(self, expected: Any, answer: Any, /, *args: Any, **kwargs: Any) -> None:
        """Add a check of two outputs that were made elsewhere, as by backends that take batches."""
        given = copied((args, kwargs))
        self._add_check(self._compare(expected, answer, given), given, self._calls)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until no sampled call is open, and return whether that came in time."""
        if futures.running_loop():
            raise UsageError("wait() would stop the event loop; use `await checked.drain()`")
        return bool(concurrent.futures.wait([self._backlog.emptied()], timeout).done)

    async def drain(self) -> None:
        """Wait in an event loop until no sampled call is open."""
        await asyncio.wrap_future(self._backlog.emptied())

    def totals(self, *, wait: bool = True) -> Totals:
        """Return the totals so far. They can be pickled and added up, and have a `result()`.

        It first waits for the checks in the queue, but never for an event loop or a candidate.
        """
        if wait:
            self._backlog.wait_for_thread()
        unfinished, dropped = self._backlog.open, self._backlog.dropped
        with self._lock:
            totals = replace(
                self._totals, calls=self._calls, dropped=dropped, unfinished=unfinished
            )
        if totals.checks:
            totals += replace(Totals.of(self._comparer.unused_rules(), "all"), checks=0)
        return totals

    def result(self, comm: Any = None) -> Result:
        """Return the result of all checks so far.

        With an MPI communicator it is that of all its ranks, which must all call this.
        """
        if comm is None:
            return self.totals().result(self._names, self._rate)
        parts = [part.named(f"rank {i}") for i, part in enumerate(comm.allgather(self.totals()))]
        return reduce(add, parts).result(self._names, self._rate)  # type: ignore[no-any-return]

    def replay(self, path: str | os.PathLike[str] | None = None) -> Result:
        """Check the first failing input again, or the one in a pickle that `save` wrote."""
        given = self._failure if path is None else _load_input(path)
        if given is None:
            raise UsageError("no check has failed; name a file that `save` wrote")
        args, kwargs = copied(given)
        if futures.running_loop() and self._is_async:
            raise UsageError("in an event loop, use `await asyncio.to_thread(checked.replay)`")
        outcome = futures.outcome_of(partial(self._candidate, *args, **kwargs), None)
        answer = copied(outcome.future.result())
        run = self._run_reference(given, None)
        return _without_identical(self._check(given, (args, kwargs), answer, run))

    async def _when_awaited(self, number: int, args: Any, kwargs: Any) -> Any:
        """Copy the arguments only when a coroutine would begin to read them."""
        return await self._sampled(number, args, kwargs)

    def _sampled(self, number: int, args: Any, kwargs: Any) -> Any:
        """Call the candidate, and have its answer checked as soon as there is one."""
        ticket = self._backlog.admit()
        if not ticket:
            return self._candidate(*args, **kwargs)
        shared: list[Any] = []
        given = copied((args, kwargs), shared)
        sample = _Sample(number, ticket, given, shared, (args, kwargs), futures.running_loop())
        with self._noting_a_crash(sample):
            answer = self._candidate(*args, **kwargs)
        if isinstance(answer, Future):
            return self._after_future(sample, answer)
        if asyncio.isfuture(answer):
            return answer.get_loop().create_task(self._after_awaiting(sample, answer))
        if inspect.isawaitable(answer):
            return self._after_awaiting(sample, answer)
        if self._is_queued:
            return self._enqueue(sample, answer)
        sample.answer = copied(answer)
        run = self._reference_for(sample)
        if not run.outcome.needs_loop:
            return self._conclude_for_caller(sample, run, answer)
        sample.left = copied(sample.left)
        run.outcome.future.add_done_callback(lambda _: self._conclude_quietly(sample, run))
        return answer

    async def _after_awaiting(self, sample: _Sample, pending: Awaitable[Any]) -> Any:
        sample.loop = futures.running_loop()
        with self._noting_a_crash(sample):
            answer = await pending
        if self._is_queued:
            return self._enqueue(sample, answer)
        sample.answer, sample.left = copied(answer), copied(sample.left)
        run = self._reference_for(sample)
        conclude = partial(self._conclude_for_caller, sample, run, answer)
        if run.outcome.future.done():
            return conclude()
        return await asyncio.wrap_future(futures.then(run.outcome.future, conclude))

    def _after_future(self, sample: _Sample, pending: Future[Any]) -> Future[Any]:
        """Return a future of the answer, which is copied before the caller can change it.

        Nothing here waits, since the two backends may share a pool of one thread.
        """
        run = None if self._is_queued else self._reference_for(sample)

        def on_answer() -> Any:
            if pending.cancelled():
                sample.ticket.close(checked=False)
                return pending
            with self._noting_a_crash(sample):
                answer = pending.result()
            if not run:
                return self._enqueue(sample, answer)
            sample.answer, sample.left = copied(answer), copied(sample.left)
            conclude = partial(self._conclude_for_caller, sample, run, answer)
            return futures.then(run.outcome.future, conclude)

        returned = futures.then(pending, on_answer)
        returned.add_done_callback(lambda _: returned.cancelled() and pending.cancel())
        return returned

    @contextmanager
    def _noting_a_crash(self, sample: _Sample) -> Iterator[None]:
        """Add a check that failed if the candidate raises, and drop a call that is cancelled."""
        try:
            yield
        except Exception as error:
            crash = Result.error("raised", f"the candidate raised {explain(error)}")
            try:
                self._add_check(crash, sample.given, sample.number)
            finally:
                sample.ticket.close(checked=True)
            raise
        except BaseException:
            sample.ticket.close(checked=False)
            raise

    def _enqueue(self, sample: _Sample, answer: Any) -> Any:
        """Leave the rest to the backlog's thread, with copies of what the caller may change."""
        sample.answer, sample.left = copied(answer), copied(sample.left)

        def work() -> None:
            run = self._reference_for(sample)
            conclude = partial(self._conclude_quietly, sample, run)
            if run.outcome.needs_loop:
                run.outcome.future.add_done_callback(
                    lambda _: self._backlog.run(sample.ticket, conclude)
                )
            else:
                conclude()

        self._backlog.run(sample.ticket, work)
        return answer

    def _reference_for(self, sample: _Sample) -> _ReferenceRun:
        """Start the reference, unless it would use up a generator that is the caller's."""
        if sample.generators:
            return _ReferenceRun(sample.given, futures.outcome_of(lambda: None, None))
        return self._run_reference(sample.given, sample.loop)

    def _run_reference(self, given: Call, loop: futures.Loop | None) -> _ReferenceRun:
        args, kwargs = copied(given)
        outcome = futures.outcome_of(partial(self._reference, *args, **kwargs), loop)
        return _ReferenceRun((args, kwargs), outcome)

    def _conclude_for_caller(self, sample: _Sample, run: _ReferenceRun, answer: Any) -> Any:
        self._conclude(sample, run)
        # The reference may have written over the answer, as when both sides use one buffer.
        return sample.answer if copies.differ(sample.answer, answer) else answer

    def _conclude_quietly(self, sample: _Sample, run: _ReferenceRun) -> None:
        """Conclude a check whose caller has gone on, so that an exception can only be logged."""
        try:
            self._conclude(sample, run)
        except Exception:
            _log.exception("the check of call %d raised", sample.number)

    def _conclude(self, sample: _Sample, run: _ReferenceRun) -> None:
        """Wait for the reference, and add the check. A cancelled reference drops the call."""
        checked = False
        try:
            with suppress(CancelledError):
                run.outcome.future.exception()
            if run.outcome.future.cancelled():
                return
            if generators := sample.generators:
                result = Result.error("raised", f"{_not_copied(generators[0])}; pass a list")
            else:
                warnings = [
                    f"{_not_copied(part)}, so both sides share the same object"
                    for part in sample.shared
                ]
                result = self._check(sample.given, sample.left, sample.answer, run)
                result += Result([], warnings)
            checked = True
            self._add_check(result, sample.given, sample.number)
        finally:
            sample.ticket.close(checked=checked)

    def _check(self, given: Call, left: Call, answer: Any, run: _ReferenceRun) -> Result:
        """Compare the reference's output and arguments with the candidate's.

        `left` are the `given` arguments as the candidate left them.
        """
        args, kwargs = run.arguments
        try:
            expected = run.outcome.future.result()
        except Exception as error:
            return Result.error("raised", f"the reference raised {explain(error)}")
        result = Result([], [])
        if self._project or expected is not None or answer is not None:
            result = self._compare(expected, answer, given)
        # A candidate that returns its answer may use up an argument. Any other writing counts.
        names = copies.changed_arguments(given, (args, kwargs), self._written)
        self._written = names
        if copies.is_status(expected):
            names = copies.changed_arguments(given, left, names)
        return result + self._comparer.compare(
            _arguments_tree((args, kwargs), names), _arguments_tree(left, names)
        )

    def _compare(self, expected: Any, answer: Any, given: Call) -> Result:
        """Compare the two outputs, or their projections if there is a `project`."""
        sides = [expected, answer]
        if self._project:
            for i, side in enumerate(sides):
                args, kwargs = copied(given)
                try:
                    sides[i] = self._project(side, *args, **kwargs)
                except Exception as error:
                    return Result.error("raised", f"the projection raised {explain(error)}")
                if sides[i] is None:
                    message = "the projection gave None; return what to compare"
                    return Result.error("raised", message)
        return self._comparer.compare(
            later(to_tree, sides[0]),
            later(to_tree, sides[1]),
            pictures=PICTURES if self._failure is None else 0,
        )

    def _add_check(self, result: Result, given: Call, number: int) -> None:
        """Add a check to the totals, show it, and act on it if it failed."""
        when = f"call {number}"
        failed = any(finding.verdict.failed for finding in result.findings)
        part = replace(Totals.of(result, when), failures=int(failed))
        with self._lock:
            self._totals += part
            failures = self._totals.failures
            is_first = failed and self._failure is None
            if is_first:
                self._failure = given
        if self._show:
            terminal.show(terminal.OF_A_CHECK[self._show](result, when), sys.stderr)
        if is_first and self._save:
            self._save_input(given)
        if not failed:
            return
        result = _without_identical(result)
        if callable(self._on_failure):
            self._on_failure(result)
        elif self._on_failure == "raise" and result.verdict is Verdict.DIFFERENT:
            raise api.Mismatch(result)
        elif failures <= 8 or failures.bit_count() == 1:  # then only at each power of two
            name = wording.visible(self._names[1])
            _log.warning("%s, %s, failure %d:\n%s", name, when, failures, api.Mismatch(result))

    def _save_input(self, given: Call) -> None:
        """Pickle the failing arguments into the file `save`, or warn that this failed."""
        from reprokit.launch.watch import Seen

        rank = Seen.placed_by(os.environ).rank or 0
        path = os.fspath(self._save or "").replace("{rank}", str(rank))
        try:
            own_files.check_replaceable(Path(path))
            own_files.write(Path(path), pickle.dumps({"format": FORMAT, "call": given}))
        except Exception as error:
            problem = f"the failing input could not be saved in {path}: {explain(error)}"
            _log.warning("%s", problem)
            with self._lock:
                self._totals += Totals(warnings={problem: None})


def _load_input(path: str | os.PathLike[str]) -> Call:
    """Read the arguments that `save` pickled."""
    saved = pickle.loads(Path(path).read_bytes())
    if saved["format"] != FORMAT:
        raise UsageError(f"{path} has format {saved['format']}, not {FORMAT}; upgrade reprokit")
    call: Call = saved["call"]
    return call


def _arguments_tree(call: Call, names: list[Item]) -> Group:
    arguments = copies.named_arguments(call)
    return Group(children={name: later(to_tree, arguments[name]) for name in names})


def _name(backend: object) -> str:
    return str(getattr(backend, "__qualname__", type(backend).__qualname__))


def _not_copied(part: object) -> str:
    return f"a {_name(type(part))} among the arguments cannot be copied"


def _without_identical(result: Result) -> Result:
    findings = [finding for finding in result.findings if finding.verdict is not Verdict.IDENTICAL]
    return replace(result, findings=findings)
