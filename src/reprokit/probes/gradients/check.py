"""`check_grads`: from what the user passes to problems, and from their trials to a result."""

from __future__ import annotations

import itertools
import warnings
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
from reprokit.probes.gradients import derivatives, frameworks
from reprokit.probes.gradients.derivatives import Problem
from reprokit.probes.gradients.differences import SAFETY, largest
from reprokit.probes.gradients.trials import Examiner, Key, Trial, draw, overall_verdict, real

_MODES = ("fwd", "rev")
_KEYS = {"atol", "rtol", "ignore", "only"}
_CURVES_KEPT = 40
_CAUSES = {
    "kink": "the function has a kink here, or next to here; check at another point",
    "noise": "the function's noise hides the derivative; use float64, or tighten its solvers",
    "curvature": "the function varies too fast for its type's steps; use float64",
}


@dataclass(frozen=True)
class _Each:
    values: tuple[Any, ...]


def each(*values: Any) -> Any:
    """As an argument of `check_grads`: every one of these, with every one of the others'."""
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
    """
    __tracebackhide__ = True
    claims = {name: x for name, x in (("grad", grad), ("jvp", jvp), ("vjp", vjp)) if x is not None}
    modes = [modes] if isinstance(modes, str) else modes
    _check_usage(bool(args), bool(claims), framework, modes, order)
    parsed = api.rules_of(rules, options)
    if odd := {key for rule in parsed for key, _ in rule.settings} - _KEYS:
        raise UsageError(
            f"{min(odd)} has no meaning for a derivative; use rtol, atol, ignore or only"
        )
    checker = _Checker(Comparer(parsed), seed, optional=bool(framework) and modes is None)
    library = frameworks.load(framework) if framework else None
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for case, call in _cases(args, kwargs or {}, argnums):
            try:
                if library:
                    checker.chains(case, call.bind(f), call.x, library, modes or _MODES, order)
                else:
                    bound = {name: call.bind(claim) for name, claim in claims.items()}
                    checker.check(
                        case, derivatives.by_hand(call.bind(f), call.x, bound, adjoint=adjoint)
                    )
            except UsageError:
                raise
            except Exception as error:
                checker.tally.note(case, Verdict.ERROR, "raised", f"f raised {explain(error)}")
    if not (result := checker.result()).passed:
        raise api.Mismatch(result)
    return result


def _check_usage(
    args: bool, claims: bool, framework: str | None, modes: Sequence[str] | None, order: int
) -> None:
    if not args:
        raise UsageError("give the point to check at, as in check_grads(f, x, grad=g)")
    if claims == bool(framework):
        raise UsageError("give either `grad`, `jvp` or `vjp`, or a `framework` that makes them")
    if modes is not None and not (modes and set(modes) <= set(_MODES)):
        raise UsageError(f"modes is {modes!r}, but must hold 'fwd', 'rev' or both")
    if type(order) is not int or order < 1:
        raise UsageError(f"order is {order!r}, but must be a whole number above 0")
    if claims and (order > 1 or modes):
        raise UsageError(
            "`order` and `modes` need a framework; check a second derivative of your own as the "
            "first of the gradient: check_grads(grad, x, jvp=hessian_times_v)"
        )


@dataclass(frozen=True)
class _Call:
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
) -> Iterator[tuple[Place, _Call]]:
    if argnums is None:
        argnums = 0 if len(args) == 1 else range(len(args))
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not set(numbers) <= set(range(len(args))) or len(set(numbers)) < max(len(numbers), 1):
        raise UsageError(f"argnums is {argnums!r}, but must be positions from 0 to {len(args) - 1}")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    swept = {name: value.values for name, value in given.items() if isinstance(value, _Each)}
    for choice in itertools.product(*(range(len(values)) for values in swept.values())):
        chosen = dict(zip(swept, choice, strict=True))
        values = given | {name: swept[name][i] for name, i in chosen.items()}
        label = ", ".join(_chosen(name, i, values[name]) for name, i in chosen.items())
        call = _Call([values[i] for i in range(len(args))], {k: values[k] for k in kwargs}, argnums)
        yield (label,) * bool(label), call


def _chosen(name: int | str, position: int, value: Any) -> str:
    shown = value if isinstance(value, int | float | str | None) else f"#{position}"
    return f"argument {name}={shown}" if isinstance(name, int) else f"{name}={shown}"


class _Checker:
    def __init__(self, comparison: Comparer, seed: int, *, optional: bool) -> None:
        """`optional`: nobody asked for the forward mode, which many functions lack."""
        self.tally = Tally()
        self._comparison, self._optional = comparison, optional
        self._random = np.random.default_rng(seed)
        self._curves: dict[str, TaylorTest] = {}
        self._seed = seed

    def chains(
        self,
        case: Place,
        f: Callable[..., Any],
        x: Any,
        framework: frameworks.Framework,
        modes: Sequence[str],
        order: int,
    ) -> None:
        chains = derivatives.Chains(f, x, framework)
        if chains.narrowed:
            self.tally.warnings.append(
                "the framework narrowed the arguments, as JAX does without x64"
            )
        pending: list[tuple[str, ...]] = [()]
        for chain in pending:
            problem = chains.problem(chain, modes, partial(draw, self._random))
            tried = self.check(case, problem)
            working = [mode for mode in modes if ".".join([*chain, mode]) in tried]
            pending += [(*chain, mode) for mode in working if len(chain) + 1 < order]

    def check(self, case: Place, problem: Problem) -> set[str]:
        """Gives the names of the claims that could be tried."""
        unseen = [(x, why) for x, why in problem.unseen if not self._comparison.scope(x).aside]
        for place, trouble in unseen or [((), found) for found in [_trouble(problem)] if found]:
            message = f"could not tell: {trouble}"
            self.tally.note((*case, *place), Verdict.ERROR, "could_not_tell", message)
            return set()

        def place_of(key: Key) -> Place:
            name, input, output = key
            several = len(problem.outputs) > 1
            return (*case, name, *input, *[f"(output {' '.join(map(str, output))})"] * several)

        aside: dict[Place, str] = {}

        def settings(key: Key) -> Settings | None:
            scope = self._comparison.scope(place_of(key))
            if scope.aside:
                aside[place_of(key)] = scope.aside
            return None if scope.aside else scope.settings

        examiner = Examiner(problem, self._random, settings)
        examiner.run()
        for (name, place), flaw in examiner.flaws.items():
            if flaw.reason == "raised" and self._optional and "fwd" in name:
                self.tally.note(
                    (*case, name), Verdict.IGNORED, "ignored", f"not asked for, and {flaw.message}"
                )
            elif not self._comparison.scope((*case, name, *place)).aside:
                self.tally.note((*case, name, *place), *flaw)
        for place, reason in aside.items():
            self.tally.note(place, Verdict.IGNORED, "ignored", reason)
        for key, trials in examiner.trials.items():
            beside = (
                t.size for k, some in examiner.trials.items() if k[::2] == key[::2] for t in some
            )
            self._judge(path_of(place_of(key)), trials, max(beside))
        flawed = {name for name, _ in examiner.flaws}
        return {*problem.forward, *problem.reverse} - flawed

    def _judge(self, path: str, trials: list[Trial], overall: float) -> None:
        verdict, trial = overall_verdict(trials, overall)
        self.tally.findings.append(_finding(path, trial, verdict))
        self.tally.compared += 1
        self.tally.values += len(trial.claimed)
        self._curves[path] = trial.taylor

    def result(self) -> Result:
        result = self.tally.result() + self._comparison.unused_rules()
        if not result.compared and not any(
            f.verdict in ("error", "different") for f in result.findings
        ):
            result += Result.error(
                "nothing_compared", "nothing was compared: the rules set it all aside"
            )
        ranked = sorted(result.findings, key=lambda finding: finding.verdict.passed)
        kept = [f.path for f in ranked if f.path in self._curves][:_CURVES_KEPT]
        curves = {path: self._curves[path] for path in kept}
        details = GradientsDetails(seed=self._seed, taylor=curves)
        return replace(result, sides=("finite differences", "the derivative"), details=details)


def _trouble(problem: Problem) -> str | None:
    """Why no derivative can be checked here."""
    for side, arrays in (("arguments", problem.inputs), ("result", problem.outputs)):
        if not any(values.size for values in arrays.values()):
            return f"there is no real or complex number in the {side}; integers are left alone"
        if not all(np.isfinite(values).all() for values in arrays.values()):
            return f"there is NaN or infinity in the {side}; check at another point"
    if "grad" in problem.reverse and [real(y).size for y in problem.outputs.values()] != [1]:
        raise UsageError("`grad` needs a function that gives one real number; use `vjp` or `jvp`")
    again = problem.evaluate(list(problem.inputs.values()))
    for first, second in zip(problem.outputs.values(), again, strict=True):
        if not largest(first - second) <= 1000 * np.finfo(first.dtype).eps * largest(first):
            return "the function is noisy: two calls at one point differ; fix its random numbers"
    return None


def _finding(path: str, trial: Trial, verdict: Verdict) -> Finding:
    if not (slope := trial.slope):
        message = (
            "could not tell: the function is not smooth and finite on both sides of this point"
        )
        return Finding(path, verdict, "could_not_tell", message)
    settings = Settings(atol=min(trial.allowed, 1e308))
    finding = judge(path, measure(slope.value, trial.claimed, settings), settings)
    scale = max(trial.size, trial.typical, largest(np.nan_to_num(trial.claimed)))
    sight = f"{trial.allowed / scale:.1g} of its size" if scale else f"{trial.allowed:.1g}"
    if verdict is Verdict.CLOSE:
        message = f"agrees with finite differences, to {sight}"
        if max(trial.size, trial.typical) <= trial.allowed:
            message = f"is zero, as finite differences are to {trial.allowed:.1g}"
    elif verdict is Verdict.DIFFERENT:
        off = largest(trial.claimed - slope.value) / (trial.size or np.nan)
        message = f"is off by {off:.2g} of its size" if off < np.inf else "is wrong"
        message += f", where finite differences are good to {SAFETY * slope.error / scale:.1g}"
    elif trial.contradicted:
        message = "could not tell: it fits large steps but not small ones, so the function is rough"
    elif slope.rough:
        message = "could not tell: the function is noisy, or varies too fast for its type's steps"
    else:
        message = f"could not tell to better than {sight}: {_CAUSES[slope.cause]}"
    reason = "could_not_tell" if verdict is Verdict.ERROR else "derivative"
    return replace(finding, verdict=verdict, reason=reason, message=message, would_pass=None)
