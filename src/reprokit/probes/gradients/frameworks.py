"""Makes Jacobian products with autograd, JAX or torch. Each is imported when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from reprokit.core.errors import UsageError, suggest
from reprokit.core.tree import Values

Flat = Callable[[Sequence[Any]], Sequence[Any]]
"""A function from a list of the framework's arrays to another."""
Product = Callable[[Flat, list[Any], list[Any]], Sequence[Any]]
"""Takes a function, a point and a vector, and gives the product. It can be differentiated again."""


class Framework(NamedTuple):
    """What the check needs from a library for automatic differentiation."""

    array: Callable[[Values, Any], Any]
    """Copies values into an array of the framework, on the device of the user's array."""
    product: Callable[[str, tuple[str, ...]], Product]
    """Gives the product of one mode, for use within a chain of modes."""
    adjoint: bool
    """Whether its reverse mode gives the conjugate transpose, or else the plain one."""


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

    def forward(flat: Flat, point: list[Any], vector: list[Any]) -> Sequence[Any]:
        product = autograd.make_jvp(of_one_tuple(flat, len(point)))(boxes.tuple(point))
        found = product(boxes.tuple(vector))[1]
        return [found[i] for i in range(len(found))]

    def reverse(flat: Flat, point: list[Any], vector: list[Any]) -> Sequence[Any]:
        product = autograd.make_vjp(of_one_tuple(flat, len(point)))(boxes.tuple(point))[0]
        found = product(boxes.tuple(vector))
        return [found[i] for i in range(len(point))]

    return Framework(
        lambda values, _: values.copy(),
        lambda mode, _: forward if mode == "fwd" else reverse,
        adjoint=False,
    )


def _jax(jax: Any) -> Framework:
    def array(values: Values, original: Any) -> Any:
        return jax.device_put(
            values.copy(), original.device if isinstance(original, jax.Array) else None
        )

    return Framework(array, lambda mode, _: _transformed(jax, mode), adjoint=False)


def _transformed(library: Any, mode: str) -> Product:
    """Make a product with the `jvp` or `vjp` of JAX or of `torch.func`."""

    def product(flat: Flat, point: list[Any], vector: list[Any]) -> Sequence[Any]:
        def listed(leaves: Sequence[Any]) -> list[Any]:
            return list(flat(leaves))

        if mode == "fwd":
            return list(library.jvp(listed, (point,), (vector,))[1])
        return list(library.vjp(listed, point)[1](vector)[0])

    return product


def _torch(torch: Any) -> Framework:
    dual = torch.autograd.forward_ad

    def array(values: Values, original: Any) -> Any:
        on_device = isinstance(original, torch.Tensor)
        return torch.tensor(values, device=original.device if on_device else None)

    def forward(flat: Flat, point: list[Any], vector: list[Any]) -> Sequence[Any]:
        with dual.dual_level():
            outputs = flat(
                [dual.make_dual(x.clone(), v.clone()) for x, v in zip(point, vector, strict=True)]
            )
            pairs = [dual.unpack_dual(torch.as_tensor(y)) for y in outputs]
            return [torch.zeros_like(y) if v is None else v for y, v in pairs]

    def reverse(flat: Flat, point: list[Any], vector: list[Any]) -> Sequence[Any]:
        with torch.enable_grad():
            point = [x if x.requires_grad else x.clone().requires_grad_() for x in point]
            pairs = zip(flat([x.clone() for x in point]), vector, strict=True)
            live = [(y, w) for y, w in pairs if getattr(y, "requires_grad", False)]
            if not live:
                return list(map(torch.zeros_like, point))
            outputs, weights = zip(*live, strict=True)
            found = torch.autograd.grad(
                outputs, point, weights, create_graph=True, allow_unused=True
            )
            return [
                torch.zeros_like(x) if g is None else g for x, g in zip(point, found, strict=True)
            ]

    def product(mode: str, chain: tuple[str, ...]) -> Product:
        # `torch.func` refuses most custom functions, but only it can nest the forward mode.
        if chain.count("fwd") > 1:
            return _transformed(torch.func, mode)
        return forward if mode == "fwd" else reverse

    return Framework(array, product, adjoint=True)
