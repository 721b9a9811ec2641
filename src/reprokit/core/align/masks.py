"""The rule `where`: compares only the cells in which a sibling array, such as a mask, is not 0."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from reprokit.core.align.base import Aligned, Alignment, Match, Scopes, Site
from reprokit.core.align.keys import Keys
from reprokit.core.blocks import Block, Shape, grid
from reprokit.core.errors import ReadError
from reprokit.core.pair import open_both
from reprokit.core.place import Place, path_of
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.tree import Array, Node, Values


@dataclass(frozen=True, eq=False)
class _Mask:
    """The array that says which cells count, as both sides have it, and the group that it is in."""

    reference: Array
    candidate: Node
    group: Place

    def pairs_like(self, other: object) -> bool:
        return self is other


class Masks(Alignment):
    """Masks both sides of an array wherever the reference's mask is zero."""

    rule_key = "where"
    has_canonical_form = False

    def match(
        self, reference: Node, candidate: Node, scopes: Scopes, site: Site
    ) -> Iterator[Match]:
        for name in dict.fromkeys(scope.settings.where for scope in scopes.values()):
            if name is None or name not in reference.children:
                continue
            trees = reference.children[name], candidate.children.get(name)
            mask, other = open_both(*trees, scopes[name].settings, site.resources)
            if isinstance(mask, Array) and (mask.numeric or mask.type == "bool"):
                found = _Mask(mask, other, site.place)
                yield Match((self.rule_key, name), found, _counted(mask, (*site.place, name)))

    def apply(self, reference: Node, candidate: Node, site: Site) -> Aligned | None:
        settings = site.scope.settings
        found = site.matchings.get((self.rule_key, settings.where))
        if not isinstance(found, _Mask) or site.place[:-1] != found.group:
            return None
        if not (isinstance(reference, Array) and isinstance(candidate, Array)):
            return None
        if site.place[-1] == settings.where or reference.shape != candidate.shape:
            return None
        if settings.unordered:
            raise ReadError(
                "`where` cannot be combined with `unordered`; match the rows with a `key`"
            )
        keyed = Keys(self.rulebook, self.are_same).apply(found.reference, found.candidate, site)
        mask = keyed.reference if keyed else found.reference
        assert isinstance(mask, Array)
        axes = _axes(mask, reference)
        if axes is None:
            return None
        self.mark_used(settings.where)
        return Aligned(_masked(reference, mask, axes), _masked(candidate, mask, axes))

    def unused_rules(self) -> Result:
        result = Result([], [])
        for name in dict.fromkeys(rule.get("where") for rule in self.rulebook.rules):
            if name and not self.was_used(name):
                message = f"where: no mask {name!r} was found beside an array whose shape it fits"
                result += Result.error("unmet_rule", f"{message}; check its spelling")
        return result


def _counted(mask: Array, place: Place) -> Result:
    """List the cells that a mask sets aside. If that is all of them, it is an error."""
    zeros = sum(int(_is_zero(mask.flat(block)).sum()) for block in grid(mask.shape))
    if zeros == mask.size:
        message = "it is zero everywhere, so `where` leaves nothing to compare"
        return Result.error("nothing_compared", message, path_of(place))
    message = (
        f"the {zeros:,} of {mask.size:,} cells where this mask is 0, in the arrays that `where` "
        "applies it to"
    )
    return Result(
        [Finding(path_of(place), Verdict.IGNORED, "ignored", message)] if zeros else [], []
    )


def _is_zero(values: Values) -> Values:
    found: Values = np.ma.filled(values == 0, False)
    return found


def _axes(mask: Array, array: Array) -> list[int] | None:
    """Return the array's axis for each of the mask's: by name, or else its last or first ones."""
    rank, count = len(array.shape), len(mask.shape)
    choices = [list(range(rank - count, rank)), list(range(count))] if 0 < count <= rank else []
    if _has_named_axes(mask) and _has_named_axes(array):
        is_among = set(mask.dimensions) <= set(array.dimensions)
        choices = [[array.dimensions.index(name) for name in mask.dimensions]] if is_among else []
    fitting = (axes for axes in choices if tuple(array.shape[axis] for axis in axes) == mask.shape)
    return next(fitting, None)


def _has_named_axes(array: Array) -> bool:
    return bool(array.dimensions) and all(array.dimensions)


def _masked(array: Array, mask: Array, axes: list[int]) -> Array:
    def read(block: Block) -> Values:
        zeros = _is_zero(mask.box(tuple(block.slices[axis] for axis in axes)))
        spread: Shape = tuple(n if axis in axes else 1 for axis, n in enumerate(block.shape))
        zeros = np.broadcast_to(zeros.transpose(np.argsort(axes)).reshape(spread), block.shape)
        values = array.flat(block).reshape(block.shape)
        return np.ma.array(values, mask=np.ma.getmaskarray(values) | zeros)

    return replace(array, read=read)
