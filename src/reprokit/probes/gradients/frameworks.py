"""Makes Jacobian products with autograd, JAX or torch. Each is imported when it is asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from reprokit.core.errors import UsageError, suggest
from reprokit.core.tree import Values
from reprokit.probes import containers
from reprokit.probes.gradients import layouts

Flat = Callable[[Sequence[Any]], Sequence[Any]]
"""A function from a list of the framework's arrays to another."""
Product = Callable[[Flat, list[Any], list[Any]], tuple[Sequence[Any], Sequence[Any]]]
"""Takes a function, a point and a vector. Gives the value that it found, and the product."""


class Variant(NamedTuple):
    """A reverse product that is made in two ways, which must agree."""

    usual: Product
    other: Product
    is_optional: bool = False
    """Whether a sound function may refuse the other way."""


class Framework(NamedTuple):
    """What the check needs from a library for automatic differentiation."""

    array: Callable[[Values, Any], Any]
    """Copies values into an array of the framework, with the device and strides of the user's."""
    product: Callable[[tuple[str, ...], int], Product]
    """Gives the product at one position in a chain of modes. The later ones differentiate it."""
    adjoint: bool
    """Whether its reverse mode gives the conjugate transpose, or else the plain one."""
    call: Callable[[Callable[[Any], Any], Any], Any] = lambda f, x: f(x)
    """Calls the user's function with plain containers, and gives plain containers."""
    variants: Mapping[str, Variant] = {}


def load(name: str) -> Framework:
    """Import the framework of this name, or raise `UsageError`."""
    known = {"autograd": _autograd, "jax": _jax, "torch": _torch}
    if name not in known:
        raise UsageError(f"unknown framework {name!r}; {suggest(name, known)}")
    try:
        return known[name](import_module(name))
    except ImportError as error:
        raise UsageError(f"{name} does not load ({error}); install it") from None


def _autograd(autograd: Any) -> Framework:
    boxes = import_module("autograd.builtins")

    def of_one_tuple(flat: Flat, count: int) -> Callable[[Any], Any]:
        return lambda point: boxes.tuple(flat([point[i] for i in range(count)]))

    def forward(flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        product = autograd.make_jvp(of_one_tuple(flat, len(point)))(boxes.tuple(point))
        value, found = product(boxes.tuple(vector))
        return value, [found[i] for i in range(len(found))]

    def reverse(flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        product, value = autograd.make_vjp(of_one_tuple(flat, len(point)))(boxes.tuple(point))
        found = product(boxes.tuple(vector))
        return value, [found[i] for i in range(len(point))]

    return Framework(
        lambda values, original: layouts.numpy_like(original, values),
        lambda chain, position: forward if chain[position] == "fwd" else reverse,
        adjoint=False,
        call=lambda f, x: _unboxed(f(_boxed(x))),
    )


def _boxed(value: Any) -> Any:
    """Trace each list or tuple of traced values as a whole, as autograd does with an argument.

    Its functions take such a list for an array, but do not look into a plain one.
    """
    boxes, tracer = import_module("autograd.builtins"), import_module("autograd.tracer")
    if type(value) is dict:
        return {name: _boxed(item) for name, item in value.items()}
    if type(value) not in (list, tuple):
        return value
    items = [_boxed(item) for item in value]
    if items and all(map(tracer.isbox, items)):
        return boxes.list(items) if type(value) is list else boxes.tuple(items)
    return type(value)(items)


def _unboxed(tree: Any) -> Any:
    """Replace each of autograd's traced containers by a plain one of traced values."""
    boxes, tracer = import_module("autograd.builtins"), import_module("autograd.tracer")

    def opened(_: object, value: Any) -> Any:
        if isinstance(value, boxes.DictBox):
            return {name: _unboxed(value[name]) for name in value}
        if isinstance(value, boxes.SequenceBox):
            items = [_unboxed(value[i]) for i in range(len(value))]
            return getattr(tracer.getval(value), "_make", list)(items)
        return value

    return containers.mapped(opened, tree)


def _jax(jax: Any) -> Framework:
    def array(values: Values, original: Any) -> Any:
        return jax.device_put(
            values.copy(), original.device if isinstance(original, jax.Array) else None
        )

    return Framework(
        array, lambda chain, position: _transformed(jax, chain[position]), adjoint=False
    )


def _transformed(library: Any, mode: str) -> Product:
    """Make a product with the `jvp` or `vjp` of JAX or of `torch.func`."""

    def product(flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        def listed(leaves: Sequence[Any]) -> list[Any]:
            return list(flat(leaves))

        if mode == "fwd":
            value, tangents = library.jvp(listed, (point,), (vector,))
            return value, list(tangents)
        value, pull_back = library.vjp(listed, point)
        return value, list(pull_back(vector)[0])

    return product


def _torch(torch: Any) -> Framework:
    products = _TorchProducts(torch)

    def array(values: Values, original: Any) -> Any:
        device = original.device if isinstance(original, torch.Tensor) else None
        return layouts.torch_like(original, torch.tensor(values, device=device))

    def product(chain: tuple[str, ...], position: int) -> Product:
        # `torch.func` refuses most custom functions, but only it can nest the forward mode.
        if chain.count("fwd") > 1:
            return _transformed(torch.func, chain[position])
        if chain[position] == "fwd":
            return products.forward
        return partial(products.reverse, create_graph=position < len(chain) - 1)

    variants = {
        "strided cotangent": Variant(products.reverse, products.strided),
        "second backward": Variant(products.reverse, products.second, is_optional=True),
    }
    for first, words in enumerate(["undefined cotangent", "other undefined cotangent"]):
        variants[words] = Variant(partial(products.zeroed, first), partial(products.unused, first))
    return Framework(array, product, adjoint=True, variants=variants)


class _TorchProducts:
    """torch's products. A function gets copies of the point, since it may work in place."""

    def __init__(self, torch: Any) -> None:
        class Unused(torch.autograd.Function):  # type: ignore[misc]
            forward = staticmethod(lambda _, y: y.clone())
            backward = staticmethod(lambda _, cotangent: None)

        self._torch, self._unused = torch, Unused.apply

    def forward(self, flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        torch, dual = self._torch, self._torch.autograd.forward_ad
        with dual.dual_level():
            duals = [
                dual.make_dual(layouts.torch_like(x, x), v.clone())
                for x, v in zip(point, vector, strict=True)
            ]
            pairs = [dual.unpack_dual(torch.as_tensor(y)) for y in flat(duals)]
            return [y for y, _ in pairs], [
                torch.zeros_like(y) if v is None else v for y, v in pairs
            ]

    def reverse(
        self,
        flat: Flat,
        point: list[Any],
        vector: list[Any],
        *,
        create_graph: bool = False,
        passes: int = 1,
    ) -> tuple[Any, Any]:
        """Run backward so many times. As in training, it builds no graph unless it is asked to."""
        torch = self._torch
        with torch.enable_grad():
            point = [
                x if x.requires_grad else layouts.torch_like(x, x).requires_grad_() for x in point
            ]
            value = flat([layouts.torch_like(x, x) for x in point])
            pairs = zip(value, vector, strict=True)
            live = [(y, w) for y, w in pairs if getattr(y, "requires_grad", False)]
            found = [None] * len(point)
            for _ in range(passes if live else 0):
                found = torch.autograd.grad(
                    [y for y, _ in live],
                    point,
                    [w if create_graph else layouts.torch_like(w, w) for _, w in live],
                    retain_graph=create_graph or passes > 1,
                    create_graph=create_graph,
                    allow_unused=True,
                )
            return value, [
                torch.zeros_like(x) if g is None else g for x, g in zip(point, found, strict=True)
            ]

    def strided(self, flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        """Pass cotangents that are transposed and have gaps, as later layers may."""
        spread = [
            layouts.with_strides(w, [2 * math.prod(w.shape[:axis]) for axis in range(w.ndim)])
            for w in vector
        ]
        return self.reverse(flat, point, spread)

    def second(self, flat: Flat, point: list[Any], vector: list[Any]) -> tuple[Any, Any]:
        """Run backward again on one graph, which goes wrong if it wrote to what was saved."""
        return self.reverse(flat, point, vector, passes=2)

    def zeroed(
        self, first: int, flat: Flat, point: list[Any], vector: list[Any]
    ) -> tuple[Any, Any]:
        """Give every second output, from the `first` on, a cotangent of zero."""
        return self.reverse(
            flat, point, [0 * w if i % 2 == first else w for i, w in enumerate(vector)]
        )

    def unused(
        self, first: int, flat: Flat, point: list[Any], vector: list[Any]
    ) -> tuple[Any, Any]:
        """Give those outputs no cotangent at all, as when the loss does not use them."""

        def partly(leaves: Sequence[Any]) -> list[Any]:
            outputs = map(self._torch.as_tensor, flat(leaves))
            return [self._unused(y) if i % 2 == first else y for i, y in enumerate(outputs)]

        return self.reverse(partly, point, vector)
