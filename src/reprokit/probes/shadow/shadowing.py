"""Runs a reference beside a candidate, on a sample of its calls."""

from __future__ import annotations

import logging
import os
import pickle
import random
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from types import GeneratorType, MethodType
from typing import Any, Literal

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
    rules: api.Rules = (),
    **options: Any,
) -> Shadow:
    """Wrap the candidate, so that a share `rate` of its calls is checked against the reference.

    `project(output, *args, **kwargs)` gives what is compared. One `seed` samples the same calls on
    every rank. `save` names a file for the first failing input. `options` and `rules` are those of
    `diff`; where they give no tolerance, it is rtol 1e-4 or atol 1e-5.
    """
    if not (callable(reference) and callable(candidate)):
        raise UsageError("the reference and the candidate must be functions, or callable")
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise UsageError(f"rate is {rate!r}, but must be a number from 0 to 1")
    if show not in (None, *terminal.OF_A_CHECK):
        raise UsageError(f"show is {show!r}; {suggest(show, terminal.OF_A_CHECK)}")
    if on_failure not in ("log", "raise") and not callable(on_failure):
        raise UsageError(f"on_failure is {on_failure!r}, but must be 'log', 'raise' or a function")
    user_rules = api.rules_of(rules, options)
    # A default must not be a floor below a tolerance that the user gave.
    cleared = [
        replace(rule, settings=tuple(dict.fromkeys(DEFAULTS).items()))
        for rule in user_rules
        if TOLERANCES & dict(rule.settings).keys()
    ]
    comparer = Comparer((_EVERY_LEAF, parse_rule(DEFAULTS), *cleared, *user_rules))
    return Shadow(reference, candidate, rate, project, seed, show, on_failure, save, comparer)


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
    ) -> None:
        self._reference, self._candidate, self._project = reference, candidate, project
        self._rate, self._draw = rate, random.Random(None if seed is None else int(seed)).random
        self._show, self._on_failure, self._save = show, on_failure, save
        self._comparer, self._lock = comparer, threading.Lock()
        self._calls, self._totals = 0, Totals()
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
        shared: list[Any] = []
        given = copied((args, kwargs), shared)
        try:
            answer = self._candidate(*args, **kwargs)
        except Exception as error:
            crash = Result.error("raised", f"the candidate raised {explain(error)}")
            self._add_check(crash, given, number)
            raise
        kept = copied(answer)
        generators = [part for part in shared if isinstance(part, GeneratorType)]
        if generators:
            result = Result.error("raised", f"{_not_copied(generators[0])}; pass a list")
        else:
            warnings = [f"{_not_copied(part)}, so both sides get that one" for part in shared]
            result = self._check(given, (args, kwargs), kept) + Result([], warnings)
        self._add_check(result, given, number)
        # The reference may have written over the answer, as when both sides use one buffer.
        return kept if copies.differ(kept, answer) else answer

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

    def totals(self) -> Totals:
        """Return the totals so far. They can be pickled and added up, and have a `result()`."""
        with self._lock:
            totals = replace(self._totals, calls=self._calls)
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
        result = self._check(given, (args, kwargs), copied(self._candidate(*args, **kwargs)))
        return _without_identical(result)

    def _check(self, given: Call, left: Call, answer: Any) -> Result:
        """Run the reference on the `given` arguments, and compare its output and its arguments.

        `left` are the arguments as the candidate left them.
        """
        args, kwargs = copied(given)
        try:
            expected = self._reference(*args, **kwargs)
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
