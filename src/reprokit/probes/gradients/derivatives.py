"""Brings a function and its derivatives, by hand or from a framework, into one form: `Problem`."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.devices import to_host
from reprokit.core.place import Place
from reprokit.core.tree import Values
from reprokit.probes import containers
from reprokit.probes.copies import copied
from reprokit.probes.gradients import layouts
from reprokit.probes.gradients.differences import largest
from reprokit.probes.gradients.frameworks import Flat, Framework, Product

Arrays = Sequence[Values]
Claim = Callable[[Arrays, Arrays], Mapping[Place, Any]]
"""A derivative under test: takes a point and a vector, and gives the product's leaves by place."""

_WITHOUT_FLOATS = (
    int,
    str,
    bytes,
    type(None),
    slice,
    range,
    type,
    Enum,
    PurePath,
    np.dtype,
    np.ufunc,
)


class Twin(NamedTuple):
    """Two ways from a point to the same arrays, which the claim of this name stands for."""

    claim: str
    label: str
    usual: Callable[[Arrays], Arrays]
    other: Callable[[Arrays], Arrays]
    of_outputs: bool
    """Whether there is an array for each output, or else for each input."""
    is_optional: bool = False


@dataclass(frozen=True)
class Problem:
    """A function of a list of arrays, a point, and the derivatives that are to be checked there."""

    inputs: Mapping[Place, Values]
    outputs: Mapping[Place, Values]
    """The function's value at `inputs`."""
    evaluate: Callable[[Arrays], Arrays]
    forward: Mapping[str, Claim] = field(default_factory=dict)
    reverse: Mapping[str, Claim] = field(default_factory=dict)
    adjoint: bool = True
    """Whether `reverse` gives the conjugate transpose, or else the plain one."""
    unchecked: Sequence[tuple[Place, str]] = ()
    """The leaves that may hold numbers which cannot be checked, each with the reason."""
    twins: Sequence[Twin] = ()
    terms: float = 0.0
    """If the function is itself a derivative, the size of the terms that may cancel in it."""


def on_host(leaf: Any) -> Values:
    """Copy a number, or an array on any device, into a NumPy array."""
    return np.array(to_host(leaf) if hasattr(leaf, "__dlpack__") else leaf)


def inexact(tree: Any) -> dict[Place, Values]:
    """Return the real and complex leaves by place, without integers, text and the like."""
    found = {
        place: on_host(leaf) for place, leaf in containers.leaves(tree).items() if _is_array(leaf)
    }
    return {place: values for place, values in found.items() if values.dtype.kind in "fc"}


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.generic) or hasattr(leaf, "__dlpack__")


def _unchecked_leaves(side: str, tree: Any) -> Iterator[tuple[Place, str]]:
    """Yield the leaves that may hold numbers which cannot be checked, each with the reason."""
    for place, leaf in containers.leaves(tree).items():
        if _is_array(leaf):
            kind = str(getattr(leaf, "dtype", ""))
            if re.search(r"float(16|8)|object", kind):
                yield place, f"the {side} hold {kind}; check in float32 or float64"
        elif not (isinstance(leaf, _WITHOUT_FLOATS) or inspect.isroutine(leaf)):
            fix = "use dicts, lists or dataclasses of arrays, or leave it out"
            yield (
                place,
                f"the {side} hold a {type(leaf).__name__}, whose contents cannot be checked; {fix}",
            )


def like(original: Any, values: Values) -> Any:
    """Copy the values into the same kind of array or number as `original`, with its strides."""
    torch = sys.modules.get("torch")
    if torch and isinstance(original, torch.Tensor):
        tensor = torch.tensor(values, dtype=original.dtype, device=original.device)
        return layouts.torch_like(original, tensor)
    if isinstance(original, np.ndarray):
        return layouts.numpy_like(original, values)
    if isinstance(original, float | complex | np.generic):
        return values[()]
    return original.__array_namespace__().asarray(values, device=original.device)


def _filled(tree: Any, places: Sequence[Place], arrays: Arrays) -> Any:
    """Rebuild the tree with these arrays at these places."""
    old = containers.leaves(tree)
    return containers.replaced(
        tree, {p: like(old[p], x) for p, x in zip(places, arrays, strict=True)}
    )


def by_hand(
    f: Callable[..., Any], x: Any, claims: Mapping[str, Callable[..., Any]], *, adjoint: bool
) -> Problem:
    """Make the problem for derivatives that the user wrote.

    `f` takes the tree `x`. The `claims` are `grad(x)`, `jvp(x, v)` and `vjp(x, w)`.
    """
    inputs = inexact(x)
    point = partial(_filled, x, list(inputs))
    y = copied(f(point(list(inputs.values()))))
    outputs = inexact(y)

    def evaluate(arrays: Arrays) -> Arrays:
        found = containers.leaves(f(point(arrays)))
        return [on_host(found[place]) for place in outputs]

    def float_leaves(product: Any, tree: Any, wanted: Mapping[Place, Values]) -> dict[Place, Any]:
        """Return a product's leaves, without those at which the tree holds no float."""
        others = containers.leaves(tree).keys() - wanted.keys()
        found = containers.leaves(copied(product)).items()
        return {place: leaf for place, leaf in found if place not in others and leaf is not None}

    def jvp(arrays: Arrays, v: Arrays) -> Mapping[Place, Any]:
        return float_leaves(claims["jvp"](point(arrays), point(v)), y, outputs)

    def vjp(arrays: Arrays, w: Arrays) -> Mapping[Place, Any]:
        return float_leaves(claims["vjp"](point(arrays), _filled(y, list(outputs), w)), x, inputs)

    def grad(arrays: Arrays, w: Arrays) -> Mapping[Place, Any]:
        found = float_leaves(claims["grad"](point(arrays)), x, inputs)
        return {place: on_host(leaf) * w[0].item() for place, leaf in found.items()}

    forward = {"jvp": jvp} if "jvp" in claims else {}
    reverse = {name: claim for name, claim in (("grad", grad), ("vjp", vjp)) if name in claims}
    unchecked = [*_unchecked_leaves("arguments", x), *_unchecked_leaves("outputs", y)]
    return Problem(inputs, outputs, evaluate, forward, reverse, adjoint, unchecked)


class Chains:
    """The derivatives of `f` that a framework makes, for any chain of modes."""

    def __init__(self, f: Callable[..., Any], x: Any, framework: Framework) -> None:
        self._f, self._x, self._framework = f, x, framework
        originals, given = containers.leaves(x), inexact(x)
        self._originals = [originals[place] for place in given]
        converted = self._to_framework(list(given.values()))
        self.inputs = dict(zip(given, map(on_host, converted), strict=True))
        self.narrowed = any(given[place].dtype != self.inputs[place].dtype for place in given)
        y = f(containers.replaced(x, dict(zip(given, converted, strict=True))))
        self._outputs, self._unchecked = (
            inexact(y),
            [*_unchecked_leaves("arguments", x), *_unchecked_leaves("outputs", y)],
        )

    def problem(
        self,
        chain: tuple[str, ...],
        modes: Sequence[str],
        draw: Callable[[Values], Values],
        draw_for_twins: Callable[[Values], Values],
    ) -> Problem:
        """Make the problem of differentiating a chain's derivative once more, in each mode.

        That derivative is a function of the point and of the vectors that the chain takes.
        """
        inputs, outputs = dict(self.inputs), list(self._outputs)
        for order, mode in enumerate(chain, 1):
            if mode == "fwd":
                vectors, name = inputs, f"(tangent {order})"
            else:
                vectors = self._values(chain[: order - 1], inputs, outputs)
                name = f"(cotangent {order})"
                outputs = list(inputs)
            inputs = inputs | {(name, *place): draw(values) for place, values in vectors.items()}

        def claim(
            mode: str, places: list[Place], arrays: Arrays, vector: Arrays
        ) -> Mapping[Place, Any]:
            return dict(zip(places, self._run((*chain, mode), [*arrays, *vector]), strict=True))

        def named(mode: str, places: list[Place]) -> dict[str, Claim]:
            return {".".join([*chain, mode]): partial(claim, mode, places)} if mode in modes else {}

        values = self._values(chain, inputs, outputs)
        twins: list[Twin] = []
        for mode in modes:
            vector = [draw_for_twins(x) for x in (inputs if mode == "fwd" else values).values()]
            twins += self._twins((*chain, mode), vector)
        return Problem(
            inputs,
            values,
            partial(self._run, chain),
            named("fwd", outputs),
            named("rev", list(inputs)),
            self._framework.adjoint,
            () if chain else self._unchecked,
            twins,
            self._terms() if chain else 0.0,
        )

    def _terms(self) -> float:
        """Estimate the terms of a derivative, as the smallest output over the largest input."""
        smallest = min((largest(y) for y in self._outputs.values() if y.size), default=0.0)
        return smallest / max(1.0, *map(largest, self.inputs.values()))

    def _twins(self, chain: tuple[str, ...], vector: Arrays) -> Iterator[Twin]:
        """Yield what else the last product of a chain must get right, with this vector."""
        name, last = ".".join(chain), len(chain) - 1

        def run(product: Product, item: int, point: Arrays) -> Arrays:
            leaves = self._to_framework([*point, *vector])
            found = product(self._flat(chain, last), leaves[: len(point)], leaves[len(point) :])
            return [on_host(found[item][i]) for i in range(len(found[item]))]

        value = partial(run, self._framework.product(chain, last), 0)
        yield Twin(name, "value", partial(self._run, chain[:last]), value, of_outputs=True)
        if chain == ("rev",):
            for label, variant in self._framework.variants.items():
                usual, other = partial(run, variant.usual, 1), partial(run, variant.other, 1)
                yield Twin(name, label, usual, other, False, variant.is_optional)

    def _values(
        self, chain: tuple[str, ...], inputs: Mapping[Place, Values], outputs: list[Place]
    ) -> dict[Place, Values]:
        return dict(zip(outputs, self._run(chain, list(inputs.values())), strict=True))

    def _to_framework(self, arrays: Arrays) -> list[Any]:
        """Convert the arrays. Those after the point's own go on the device of its first."""
        vectors = len(arrays) - len(self._originals)
        originals = self._originals + self._originals[:1] * vectors
        return list(map(self._framework.array, arrays, originals))

    def _run(self, chain: tuple[str, ...], arrays: Arrays) -> list[Values]:
        """Evaluate a chain's derivative. The arrays are the point's, and then the vectors'."""
        return list(map(on_host, self._flat(chain, len(chain))(self._to_framework(arrays))))

    def _flat(self, chain: tuple[str, ...], count: int) -> Flat:
        """Return the derivative that the first `count` modes of a chain make."""

        def plain(leaves: Sequence[Any]) -> list[Any]:
            x = containers.replaced(self._x, dict(zip(self.inputs, leaves, strict=True)))
            found = containers.leaves(self._framework.call(self._f, x))
            return [found[place] for place in self._outputs]

        flat: Flat = plain
        inputs, outputs = len(self.inputs), len(self._outputs)
        for position, mode in enumerate(chain[:count]):
            flat = partial(_split, self._framework.product(chain, position), flat, inputs)
            if mode == "fwd":
                inputs = 2 * inputs
            else:
                inputs, outputs = inputs + outputs, inputs
        return flat


def _split(product: Product, flat: Flat, count: int, leaves: Sequence[Any]) -> Sequence[Any]:
    """Call a product with the first `count` leaves as the point, and the rest as the vector."""
    return product(flat, list(leaves[:count]), list(leaves[count:]))[1]
