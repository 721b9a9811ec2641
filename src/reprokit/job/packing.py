"""Packs a value into one file's content: a tree to compare, and a pickle to resume from.

The two share their large arrays. Comparing reads only the tree, and so runs nothing.
"""

from __future__ import annotations

import hashlib
import io
import itertools
import json
import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from reprokit.core.errors import ReadError, UsageError
from reprokit.core.objects import to_tree
from reprokit.core.place import Place, path_of
from reprokit.core.result import Json
from reprokit.core.tree import Node, Values, later
from reprokit.formats.own.frozen_tree import Freezer
from reprokit.formats.own.links import Link, parse_link
from reprokit.job.marks import Constant, Distributed, External, Mark, Marked
from reprokit.job.units import Units

_VIEWS_EXAMINED = 20
_VIEWS = (
    "arrays in the state share memory, but would not after a resume; keep one, and take the "
    "views after `resume`"
)


class Packed:
    """A value that is ready to be hashed or written."""

    def __init__(self, value: object, link: Callable[[Mark, Place], Json]) -> None:
        """Pack a value. `link` says what stands for a mark, whose content is kept elsewhere."""
        self._value, self._link = value, link
        self._links: dict[int, Json] = {}
        self._freezer = Freezer(self._special)
        try:
            self._tree = self._freezer.freeze(later(to_tree, value))
        except ReadError as error:  # its advice is for one who compares
            raise _unsaved(str(error).partition("; ")[0]) from None

    def _special(self, node: Node, place: Place) -> Json | None:
        if not isinstance(node, Marked):
            return None
        if id(node.mark) not in self._links:
            self._links[id(node.mark)] = self._link(node.mark, place)
        return self._links[id(node.mark)]

    def digests(self) -> dict[str, str]:
        """Return the hash of each node, by its place."""
        return dict(self._freezer.digests(self._tree))

    def digest(self) -> str:
        """Return one hash of the whole value."""
        return hashlib.sha256(
            json.dumps(list(self._freezer.digests(self._tree))).encode()
        ).hexdigest()

    def datasets(self) -> dict[str, Values]:
        """Return the arrays to write: the large ones, the tree's JSON and the pickle."""
        arrays, links = self._freezer.arrays, self._links
        stored = {_memory(values): name for name, values in arrays.items()}
        views: dict[int, dict[int, Values]] = defaultdict(dict)

        class Pickler(pickle.Pickler):
            def persistent_id(self, item: object) -> Json | None:
                if isinstance(item, np.ndarray):
                    views[id(item if item.base is None else item.base)][id(item)] = item
                    name = stored.get(_memory(item)) if type(item) is np.ndarray else None
                    if name:
                        return {"dataset": name, "fortran": np.isfortran(item)}
                if not isinstance(item, Constant | Distributed | External | Units):
                    return None
                if id(item) not in links:
                    raise UsageError(
                        f"a {type(item).__name__} lies in a part of the state where nothing is "
                        "compared, such as NotReproducible; move it out"
                    )
                return links[id(item)]

        objects = io.BytesIO()
        try:
            Pickler(objects, 5).dump(self._value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise _unsaved(str(error)) from None
        families = (itertools.islice(family.values(), _VIEWS_EXAMINED) for family in views.values())
        if any(np.shares_memory(*two) for f in families for two in itertools.combinations(f, 2)):
            warnings.warn(_VIEWS, stacklevel=1)
        texts = {"tree": json.dumps(self._tree).encode(), "objects": objects.getvalue()}
        return arrays | {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}


def _unsaved(cause: str) -> UsageError:
    fix = "keep it out of the state, or give its class a __getstate__"
    return UsageError(f"the state cannot be saved: {cause}; {fix}")


def _memory(values: Values) -> Hashable:
    """Return a key that is equal for arrays which are the same view of the same memory."""
    return values.ctypes.data, values.shape, values.strides, values.dtype


def marks_in(state: object) -> dict[str, Mark]:
    """Return the marked parts of a state, by their places."""
    found: dict[str, Mark] = {}

    def note(mark: Mark, place: Place) -> Json:
        found[path_of(place)] = mark
        return {"place": path_of(place)}

    Packed(state, note)
    return found


def unpack(file: Any, follow: Callable[[Link], object], *, lenient: bool) -> Any:
    """Unpickle the value in a file. `follow` gives the object that a link stands for.

    `lenient` makes a plain class for each that cannot be imported, as a script's own cannot.
    """
    made: dict[str, object] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, link: Json) -> object:
            key = json.dumps(link)
            if key not in made:
                if "dataset" in link:
                    values = file[link["dataset"]][()]
                    made[key] = np.asfortranarray(values) if link["fortran"] else values
                else:
                    made[key] = follow(parse_link(link))
            return made[key]

        def find_class(self, module: str, name: str) -> Any:
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError):
                if not lenient:
                    raise
            return type(name, (_MissingClass,), {})

    return Unpickler(io.BytesIO(file["objects"][()].tobytes())).load()


class _MissingClass:
    """Stands in for a class that cannot be imported, and keeps the instance's state."""

    def __new__(cls, *arguments: object) -> _MissingClass:
        made = super().__new__(cls)
        if arguments:
            vars(made)["arguments"] = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        for part in filter(None, state if isinstance(state, tuple) else [state]):
            vars(self).update(part if isinstance(part, dict) else {"state": part})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"
