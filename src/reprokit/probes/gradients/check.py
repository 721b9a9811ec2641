"""Provides `check_grads`: it makes problems of its arguments, and a result of their trials."""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from reprokit import api
from reprokit.core.compare.comparer import Comparer
from reprokit.core.compare.judge import judge
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import UsageError, explain
from reprokit.core.numerics.kernel import measure
from reprokit.core.place import Place, path_of
from reprokit.core.probe_details import GradientsDetails, TaylorTest
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.rules import Settings
from reprokit.probes.copies import copied
from reprokit.probes.gradients import derivatives, frameworks, modules, parts, twins
from reprokit.probes.gradients.derivatives import Problem, Twin
from reprokit.probes.gradients.differences import SAFETY, largest
from reprokit.probes.gradients.lines import draw, real
from reprokit.probes.gradients.runner import TrialKey, TrialRunner
from reprokit.probes.gradients.trials import Trial, overall_verdict

_MODES = ("fwd", "rev")
_KEYS = {"atol", "rtol", "ignore", "only"}
_CURVES_KEPT = 40
_CAUSES = {
    "kink": "the function has a kink at or near this point; check at another point",
    "noise": "the function's noise hides the derivative; use float64, or tighten its solvers",
    "curvature": "the function varies too fast for steps in this precision; use float64",
}


@dataclass(frozen=True)
class _Each:
    """The values that one argument takes in turn."""

    values: tuple[Any, ...]


def each(*values: Any) -> Any:
    """Make `check_grads` try each of these values for an argument.

    With several such arguments, every combination is checked.
    """
    if not values:
        raise UsageError("each() has no values, so nothing would be checked; give it some")
    return _Each(values)


def check_grads(
    f: Callable[..., Any],
    /,
    *args: Any,
    grad: Callable[..., Any] | None = None,
    jvp: Callable[..., Any] | None = None,
    vjp: Callable[..., Any] | None = None,
    framework: str | None = None,
    modes: Sequence[str] | None = None,
    order: int = 1,
    argnums: int | Sequence[int] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    adjoint: bool = True,
    seed: int = 0,
    rules: api.Rules = (),
    **options: Any,
) -> Result:
    """Check derivatives of `f(*args, **kwargs)` against finite differences, or raise `Mismatch`.

    They are `grad(*args)`, `jvp(*args, v)` and `vjp(*args, w)`, or those that a `framework` makes
    in these `modes` up to this `order`. They are taken by the arguments `argnums`, by default all.
    With complex numbers, `adjoint=False` expects the plain transpose, as JAX gives it.
    A torch module, as `f` or among the arguments, stands for its parameters.
    """
    __tracebackhide__ = True
    claims = {name: x for name, x in (("grad", grad), ("jvp", jvp), ("vjp", vjp)) if x is not None}
    modes = [modes] if isinstance(modes, str) else modes
    _check_usage(bool(args), bool(claims), framework, modes, order)
    parsed = api.rules_of(rules, options)
    unknown = {key for rule in parsed for key, _ in rule.settings} - _KEYS
    if unknown:
        raise UsageError(
            f"{min(unknown)} has no meaning for a derivative; use rtol, atol, ignore or only"
        )
    forward_is_optional = bool(framework) and modes is None
    checker = _Checker(Comparer(parsed), seed, forward_is_optional=forward_is_optional)
    library = frameworks.load(framework) if framework else None
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for case, call in _cases(args, kwargs or {}, argnums):
            try:
                if library:
                    for place, function, x in _functions(f, call, by_all=argnums is None):
                        checker.check_chains(
                            (*case, *place), function, x, library, modes or _MODES, order
                        )
                else:
                    bound = {name: call.bind(claim) for name, claim in claims.items()}
                    checker.check(
                        case, derivatives.by_hand(call.bind(f), call.x, bound, adjoint=adjoint)
                    )
            except UsageError:
                raise
            except Exception as error:
                checker.tally.note(case, Verdict.ERROR, "raised", f"f raised {explain(error)}")
    result = checker.result()
    if not result.passed:
        raise api.Mismatch(result)
    return result


def _check_usage(
    has_args: bool, has_claims: bool, framework: str | None, modes: Sequence[str] | None, order: int
) -> None:
    """Raise `UsageError` if the arguments of `check_grads` do not fit together."""
    if not has_args:
        raise UsageError("give the point to check at, as in check_grads(f, x, grad=g)")
    if has_claims == bool(framework):
        raise UsageError("give either `grad`, `jvp` or `vjp`, or a `framework` that makes them")
    if modes is not None and not (modes and set(modes) <= set(_MODES)):
        raise UsageError(f"modes is {modes!r}, but must hold 'fwd', 'rev' or both")
    if type(order) is not int or order < 1:
        raise UsageError(f"order is {order!r}, but must be a whole number above 0")
    if has_claims and (order > 1 or modes):
        raise UsageError(
            "`order` and `modes` need a framework; to check a second derivative of your own, "
            "differentiate the gradient: check_grads(grad, x, jvp=hessian_times_v)"
        )


@dataclass(frozen=True)
class _Arguments:
    """The arguments of one case, and the positions of those that are differentiated by."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    argnums: int | Sequence[int]

    @property
    def x(self) -> Any:
        """What the derivatives are taken by: one argument, or a tuple of them."""
        if isinstance(self.argnums, int):
            return self.args[self.argnums]
        return tuple(self.args[i] for i in self.argnums)

    def bind(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function as one of `x` and any vector, with the other arguments fixed."""

        def bound(x: Any, *vector: Any) -> Any:
            args = list(self.args)
            moved = (
                {self.argnums: x}
                if isinstance(self.argnums, int)
                else dict(zip(self.argnums, x, strict=True))
            )
            for i, value in moved.items():
                args[i] = value
            return function(*args, *vector, **self.kwargs)

        return bound


def _cases(
    args: Sequence[Any], kwargs: Mapping[str, Any], argnums: int | Sequence[int] | None
) -> Iterator[tuple[Place, _Arguments]]:
    """Yield the place and the arguments of each combination of the values of `each`."""
    if argnums is None:
        argnums = 0 if len(args) == 1 else range(len(args))
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    has_repeats = len(set(numbers)) < len(numbers)
    if not numbers or has_repeats or not set(numbers) <= set(range(len(args))):
        raise UsageError(f"argnums is {argnums!r}, but must be positions from 0 to {len(args) - 1}")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    swept = {name: value.values for name, value in given.items() if isinstance(value, _Each)}
    for choice in itertools.product(*(range(len(values)) for values in swept.values())):
        chosen = dict(zip(swept, choice, strict=True))
        values = given | {name: swept[name][i] for name, i in chosen.items()}
        label = ", ".join(_label_of_choice(name, i, values[name]) for name, i in chosen.items())
        call = _Arguments(
            [values[i] for i in range(len(args))], {k: values[k] for k in kwargs}, argnums
        )
        case = (label,) if label else ()
        yield case, call


def _functions(
    f: Callable[..., Any], call: _Arguments, *, by_all: bool
) -> Iterator[tuple[Place, Callable[[Any], Any], Any]]:
    """Yield what a framework differentiates: a place, a function of one tree, and that tree.

    If `f` is a torch module and no `argnums` chose among its arguments, its parameters count too.
    """
    bound = call.bind(f)
    if not modules.is_module(f):
        yield (), *modules.opened(bound, call.x)
        return
    has_parameters = by_all and bool(modules.trained(f))
    if derivatives.inexact(call.x) or not has_parameters:
        yield (), *modules.opened(lambda x: modules.call([f], {}, lambda: bound(x)), call.x)
    if has_parameters:
        yield ("parameters",), *modules.opened(lambda _: bound(copied(call.x)), f)


def _label_of_choice(name: int | str, position: int, value: Any) -> str:
    shown = value if isinstance(value, int | float | str | None) else f"#{position}"
    return f"argument {name}={shown}" if isinstance(name, int) else f"{name}={shown}"


class _Checker:
    """Checks problems, and collects their findings into one result.

    The forward mode is optional if the user did not ask for it, since many functions lack it.
    """

    def __init__(self, comparer: Comparer, seed: int, *, forward_is_optional: bool) -> None:
        self.tally = Tally()
        self._comparer, self._forward_is_optional = comparer, forward_is_optional
        self._random = np.random.default_rng(seed)
        self._other_random = self._random.spawn(1)[0]
        """For parts and twins, so that their number does not change a seed's lines."""
        self._coarse: dict[str, float] = {}
        self._curves: dict[str, TaylorTest] = {}
        self._seed = seed

    def check_chains(
        self,
        case: Place,
        f: Callable[..., Any],
        x: Any,
        framework: frameworks.Framework,
        modes: Sequence[str],
        order: int,
    ) -> None:
        """Check a framework's derivatives in every chain of modes up to `order`."""
        chains = derivatives.Chains(f, x, framework)
        if chains.narrowed:
            self.tally.warnings.append(
                "the framework narrowed the arguments to a lower precision, as JAX does without x64"
            )
        pending: deque[tuple[str, ...]] = deque([()])
        while pending:
            chain = pending.popleft()
            problem = chains.problem(
                chain, modes, partial(draw, self._random), partial(draw, self._other_random)
            )
            tried = self.check(case, problem)
            working = [mode for mode in modes if ".".join([*chain, mode]) in tried]
            if len(chain) + 1 < order:
                pending.extend((*chain, mode) for mode in working)

    def check(self, case: Place, problem: Problem) -> set[str]:
        """Check one problem, and return the names of the claims that could be tried."""
        if hindrance := self._hindrance(problem):
            place, why = hindrance
            message = f"could not tell: {why}"
            self.tally.note((*case, *place), Verdict.ERROR, "could_not_tell", message)
            return set()

        def place_of(key: TrialKey) -> Place:
            return (*case, key.claim, *key.input, *_output_place(problem, key.output))

        aside: dict[Place, str] = {}

        def settings(key: TrialKey) -> Settings | None:
            scope = self._comparer.scope(place_of(key))
            if scope.aside:
                aside[place_of(key)] = scope.aside
            return None if scope.aside else scope.settings

        runner = TrialRunner(problem, self._random, settings)
        runner.run()
        parts.try_parts(runner, self._other_random)
        for (name, place), obstacle in runner.obstacles.items():
            if obstacle.reason == "raised" and self._forward_is_optional and "fwd" in name:
                self.tally.note(
                    (*case, name),
                    Verdict.IGNORED,
                    "ignored",
                    f"the forward mode was not asked for, and {obstacle.message}",
                )
            elif not self._comparer.scope((*case, name, *place)).aside:
                self.tally.note((*case, name, *place), *obstacle)
        for place, reason in aside.items():
            self.tally.note(place, Verdict.IGNORED, "ignored", reason)
        for key, trials in runner.trials.items():
            overall = max(
                trial.size
                for other, others in runner.trials.items()
                if (other.claim, other.output) == (key.claim, key.output)
                for trial in others
            )
            self._judge(path_of(place_of(key)), trials, overall)
        obstructed = {name for name, _ in runner.obstacles}
        for twin in problem.twins:
            if twin.claim not in obstructed:
                self._check_twin((*case, twin.claim), problem, twin)
        return {*problem.forward, *problem.reverse} - obstructed

    def _check_twin(self, start: Place, problem: Problem, twin: Twin) -> None:
        """Add a finding for each leaf in which a twin's two ways disagree."""
        label = f"({twin.label})"
        inner = list(problem.inputs)
        if twin.of_outputs:
            inner = [_output_place(problem, output) for output in problem.outputs]
        places = [(*start, *place, label) for place in inner]
        settings = [None if x.aside else x.settings for x in map(self._comparer.scope, places)]
        if not any(settings):
            return
        point = list(problem.inputs.values())
        try:
            found = list(twins.disagreements(twin, point, settings, self._other_random))
        except Exception as error:
            message = f"it raised {explain(error)}"
            if twin.is_optional:
                self.tally.note((*start, label), Verdict.IGNORED, "ignored", message)
            else:
                self.tally.note((*start, label), Verdict.ERROR, "raised", message)
            return
        subject = f"with this {twin.label}, the derivative"
        if twin.of_outputs:
            subject = (
                "compared with a plain call, the function's value that is returned with the "
                "derivative"
            )
        for position, how in found:
            self.tally.note(places[position], Verdict.DIFFERENT, "derivative", f"{subject} {how}")

    def _hindrance(self, problem: Problem) -> tuple[Place, str] | None:
        """Return the first place at which the problem cannot be checked, and why."""
        unchecked = [(x, why) for x, why in problem.unchecked if not self._comparer.scope(x).aside]
        if unchecked:
            return unchecked[0]
        why = _why_uncheckable(problem)
        return ((), why) if why else None

    def _judge(self, path: str, trials: list[Trial], overall: float) -> None:
        """Add the finding for all trials of one derivative."""
        verdict, trial = overall_verdict(trials, overall)
        finding = _finding(path, trial, verdict)
        if verdict is Verdict.CLOSE and trial.elements > 1 and not trial.is_zero:
            missed = min(one.missed for one in trials if one.verdict(overall) is Verdict.CLOSE)
            limit = (
                f"a fault in one element may be missed if it is below {missed:.1g} of a typical "
                "element"
            )
            finding = replace(finding, message=f"{finding.message}; {limit}")
            if missed >= 1:
                self._coarse[path] = missed
        self.tally.findings.append(finding)
        self.tally.compared += 1
        self.tally.values += len(trial.claimed)
        self._curves[path] = trial.taylor

    def result(self) -> Result:
        if self._coarse:
            path = max(self._coarse, key=self._coarse.__getitem__)
            self.tally.warnings.append(
                f"a wrong element may be missed in {len(self._coarse):,} of the derivatives: in "
                f"{path}, one that is off by {self._coarse[path]:.1g} times a typical element; "
                "use float64 or a smaller problem"
            )
        result = self.tally.result() + self._comparer.unused_rules()
        if not result.compared and not any(f.verdict.failed for f in result.findings):
            result += Result.error(
                "nothing_compared", "nothing was compared: the rules set it all aside"
            )
        ranked = sorted(result.findings, key=lambda finding: finding.verdict.passed)
        kept = [f.path for f in ranked if f.path in self._curves][:_CURVES_KEPT]
        curves = {path: self._curves[path] for path in kept}
        details = GradientsDetails(seed=self._seed, taylor=curves)
        return replace(result, sides=("finite differences", "the derivative"), details=details)


def _output_place(problem: Problem, output: Place) -> Place:
    """Name an output, if there are several."""
    return (f"(output {' '.join(map(str, output))})",) if len(problem.outputs) > 1 else ()


def _why_uncheckable(problem: Problem) -> str | None:
    """Say why no derivative can be checked at this point, or return None."""
    for side, arrays in (("arguments", problem.inputs), ("result", problem.outputs)):
        if not any(values.size for values in arrays.values()):
            return (
                f"there is no real or complex number in the {side}; integers are not differentiated"
            )
        if not all(np.isfinite(values).all() for values in arrays.values()):
            return f"there is NaN or infinity in the {side}; check at another point"
    if "grad" in problem.reverse and [real(y).size for y in problem.outputs.values()] != [1]:
        raise UsageError("`grad` needs a function that gives one real number; use `vjp` or `jvp`")
    again = problem.evaluate(list(problem.inputs.values()))
    for first, second in zip(problem.outputs.values(), again, strict=True):
        if not largest(first - second) <= 1000 * np.finfo(first.dtype).eps * largest(first):
            return (
                "the function is noisy: two calls at one point differ; seed its random numbers in "
                "each call"
            )
    return None


def _finding(path: str, trial: Trial, verdict: Verdict) -> Finding:
    """Describe a verdict with the figures of the trial that shows it."""
    slope = trial.slope
    if verdict is Verdict.CLOSE and trial.only_rounding:
        return Finding(path, verdict, "derivative", "is zero, apart from rounding errors")
    if not slope:
        message = (
            "could not tell: the function is not smooth and finite on both sides of this point"
        )
        return Finding(path, verdict, "could_not_tell", message)
    settings = Settings(atol=min(trial.allowed, 1e308))
    finding = judge(path, measure(slope.value, trial.claimed, settings), settings)
    scale = max(trial.size, trial.typical, largest(np.nan_to_num(trial.claimed)))
    resolution = f"{trial.allowed / scale:.1g} of its size" if scale else f"{trial.allowed:.1g}"
    if verdict is Verdict.CLOSE:
        message = f"agrees with finite differences, to {resolution}"
        if trial.is_zero:
            message = f"is zero, and so are the finite differences, to within {trial.allowed:.1g}"
    elif verdict is Verdict.DIFFERENT:
        off = largest(trial.claimed - slope.value) / (trial.size or np.nan)
        message = f"is off by {off:.2g} of its size" if off < np.inf else "is wrong"
        if trial.part:
            message += f" in {trial.part.words}"
        message += f", where finite differences are good to {SAFETY * slope.error / scale:.1g}"
    elif trial.contradicted:
        message = (
            "could not tell: it agrees with finite differences at large steps but not at small "
            "ones, so the function is rough"
        )
    elif slope.rough:
        message = (
            "could not tell: the function is noisy, or varies too fast for finite differences in "
            "this precision"
        )
    else:
        message = f"could not tell to better than {resolution}: {_CAUSES[slope.cause]}"
    reason = "could_not_tell" if verdict is Verdict.ERROR else "derivative"
    return replace(finding, verdict=verdict, reason=reason, message=message, would_pass=None)
