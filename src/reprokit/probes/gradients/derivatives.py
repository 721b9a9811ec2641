"""A function of a list of arrays with the derivatives that are claimed for it, from any source."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from reprokit.core.devices import to_host
from reprokit.core.place import Place
from reprokit.core.tree import Values
from reprokit.probes.copies import copied
from reprokit.probes.gradients import nests
from reprokit.probes.gradients.frameworks import Flat, Framework

Arrays = Sequence[Values]
Claim = Callable[[Arrays, Arrays], Mapping[Place, Any]]
"""From the point and a vector to the product, by the places that it has."""

_HARMLESS = (int, str, bytes, type(None), slice, range, type, Enum, PurePath, np.dtype, np.ufunc)


@dataclass(frozen=True)
class Problem:
    inputs: Mapping[Place, Values]
    outputs: Mapping[Place, Values]
    """At that point."""
    evaluate: Callable[[Arrays], Arrays]
    forward: Mapping[str, Claim] = field(default_factory=dict)
    reverse: Mapping[str, Claim] = field(default_factory=dict)
    adjoint: bool = True
    """Whether `reverse` gives the conjugate transpose, or else the plain one."""
    unseen: Sequence[tuple[Place, str]] = ()


def on_host(leaf: Any) -> Values:
    return np.array(to_host(leaf) if hasattr(leaf, "__dlpack__") else leaf)


def inexact(tree: Any) -> dict[Place, Values]:
    """Its real and complex leaves. Integers, text and the like are left alone."""
    found = {place: on_host(leaf) for place, leaf in nests.leaves(tree).items() if _is_array(leaf)}
    return {place: values for place, values in found.items() if values.dtype.kind in "fc"}


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.generic) or hasattr(leaf, "__dlpack__")


def hidden(side: str, tree: Any) -> Iterator[tuple[Place, str]]:
    """The leaves that may hold numbers which cannot be checked, and why."""
    for place, leaf in nests.leaves(tree).items():
        if _is_array(leaf):
            if re.search(r"float(16|8)|object", kind := str(getattr(leaf, "dtype", ""))):
                yield place, f"the {side} hold {kind}; check in float32 or float64"
        elif not (isinstance(leaf, _HARMLESS) or inspect.isroutine(leaf)):
            fix = "use dicts, lists or dataclasses of arrays, or leave it out"
            yield place, f"the {side} hold a {type(leaf).__name__}, which is not seen into; {fix}"


def like(original: Any, values: Values) -> Any:
    """A copy of the values, as the kind of thing that `original` is."""
    torch = sys.modules.get("torch")
    if torch and isinstance(original, torch.Tensor):
        return torch.tensor(values, dtype=original.dtype, device=original.device)
    if isinstance(original, np.ndarray):
        return np.array(values)
    if isinstance(original, float | complex | np.generic):
        return values[()]
    return original.__array_namespace__().asarray(values, device=original.device)


def _filled(tree: Any, places: Sequence[Place], arrays: Arrays) -> Any:
    old = nests.leaves(tree)
    return nests.replaced(tree, {p: like(old[p], x) for p, x in zip(places, arrays, strict=True)})


def by_hand(
    f: Callable[..., Any], x: Any, claims: Mapping[str, Callable[..., Any]], *, adjoint: bool
) -> Problem:
    """`f` takes the tree `x`. The `claims` are `grad(x)`, `jvp(x, v)` and `vjp(x, w)`."""
    inputs = inexact(x)
    point = partial(_filled, x, list(inputs))
    y = copied(f(point(list(inputs.values()))))
    outputs = inexact(y)

    def evaluate(arrays: Arrays) -> Arrays:
        found = nests.leaves(f(point(arrays)))
        return [on_host(found[place]) for place in outputs]

    def own(product: Any, tree: Any, wanted: Mapping[Place, Values]) -> dict[Place, Any]:
        """Whatever stands where the tree has an integer is passed over."""
        others = nests.leaves(tree).keys() - wanted.keys()
        found = nests.leaves(copied(product)).items()
        return {place: leaf for place, leaf in found if place not in others and leaf is not None}

    def jvp(arrays: Arrays, v: Arrays) -> Mapping[Place, Any]:
        return own(claims["jvp"](point(arrays), point(v)), y, outputs)

    def vjp(arrays: Arrays, w: Arrays) -> Mapping[Place, Any]:
        return own(claims["vjp"](point(arrays), _filled(y, list(outputs), w)), x, inputs)

    def grad(arrays: Arrays, w: Arrays) -> Mapping[Place, Any]:
        found = own(claims["grad"](point(arrays)), x, inputs)
        return {place: on_host(leaf) * w[0].item() for place, leaf in found.items()}

    forward = {"jvp": jvp} if "jvp" in claims else {}
    reverse = {name: claim for name, claim in (("grad", grad), ("vjp", vjp)) if name in claims}
    unseen = [*hidden("arguments", x), *hidden("outputs", y)]
    return Problem(inputs, outputs, evaluate, forward, reverse, adjoint, unseen)


class Chains:
    """The derivatives of `f` that a framework makes, for any chain of modes."""

    def __init__(self, f: Callable[..., Any], x: Any, framework: Framework) -> None:
        self._f, self._x, self._framework = f, x, framework
        originals, given = nests.leaves(x), inexact(x)
        self._like = [originals[place] for place in given]
        taken = self._taken(list(given.values()))
        self.inputs = dict(zip(given, map(on_host, taken), strict=True))
        self.narrowed = any(given[place].dtype != self.inputs[place].dtype for place in given)
        y = f(nests.replaced(x, dict(zip(given, taken, strict=True))))
        self._outputs, self._unseen = inexact(y), [*hidden("arguments", x), *hidden("outputs", y)]

    def problem(
        self, chain: tuple[str, ...], modes: Sequence[str], draw: Callable[[Values], Values]
    ) -> Problem:
        """The chain's derivative as a function of the point and of the vectors that it takes."""
        inputs, outputs = dict(self.inputs), list(self._outputs)
        for order, mode in enumerate(chain, 1):
            vectors = inputs if mode == "fwd" else self._values(chain[: order - 1], inputs, outputs)
            outputs = outputs if mode == "fwd" else list(inputs)
            name = f"({'tangent' if mode == 'fwd' else 'cotangent'} {order})"
            inputs = inputs | {(name, *place): draw(values) for place, values in vectors.items()}

        def claim(
            mode: str, places: list[Place], arrays: Arrays, vector: Arrays
        ) -> Mapping[Place, Any]:
            return dict(zip(places, self._run((*chain, mode), [*arrays, *vector]), strict=True))

        def named(mode: str, places: list[Place]) -> dict[str, Claim]:
            return {".".join([*chain, mode]): partial(claim, mode, places)} if mode in modes else {}

        return Problem(
            inputs,
            self._values(chain, inputs, outputs),
            partial(self._run, chain),
            named("fwd", outputs),
            named("rev", list(inputs)),
            self._framework.adjoint,
            () if chain else self._unseen,
        )

    def _values(
        self, chain: tuple[str, ...], inputs: Mapping[Place, Values], outputs: list[Place]
    ) -> dict[Place, Values]:
        return dict(zip(outputs, self._run(chain, list(inputs.values())), strict=True))

    def _taken(self, arrays: Arrays) -> list[Any]:
        models = [*self._like, *self._like[:1] * (len(arrays) - len(self._like))]
        return list(map(self._framework.array, arrays, models))

    def _run(self, chain: tuple[str, ...], arrays: Arrays) -> list[Values]:
        def plain(leaves: Sequence[Any]) -> list[Any]:
            found = nests.leaves(
                self._f(nests.replaced(self._x, dict(zip(self.inputs, leaves, strict=True))))
            )
            return [found[place] for place in self._outputs]

        flat: Flat = plain
        inputs, outputs = len(self.inputs), len(self._outputs)
        for mode in chain:
            flat = partial(_split, self._framework.product(mode, chain), flat, inputs)
            inputs, outputs = (2 * inputs, outputs) if mode == "fwd" else (inputs + outputs, inputs)
        return list(map(on_host, flat(self._taken(arrays))))


def _split(
    product: Callable[..., Sequence[Any]], flat: Flat, count: int, leaves: Sequence[Any]
) -> Sequence[Any]:
    return product(flat, list(leaves[:count]), list(leaves[count:]))
