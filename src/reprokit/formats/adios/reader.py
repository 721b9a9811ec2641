"""Reads ADIOS's BP3, BP4 and BP5: every step and every block."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from reprokit.core import arrays
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Node, Tree, Values, later, opened
from reprokit.formats.adios import files
from reprokit.formats.adios.padding import without_padding
from reprokit.formats.adios.variables import AdiosStep, File, Source, Variable

_OWN = "/__adios__/"
_openings = itertools.count()

_Attributes = Mapping[str, Values]


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the variables, or of the steps if there are several."""
    layout = files.survey(path)
    file = File(Source(str(path.absolute()), layout.engine, next(_openings)), layout, settings)
    resources.callback(file.close)
    names = {name for step in file.steps for name in step.variables} | layout.structs
    owners, lasting = _with_groups(names), _constant_attributes(file.steps)
    general = {name: lasting[name] for name in lasting if not _place(name, owners)[0]}

    def content(number: int, shared: _Attributes) -> Group:
        """Return one step's group. `shared` holds the attributes of the file itself.

        A variable's constant attributes go wherever it does.
        """
        step = file.steps[number]
        present = _with_groups([*step.variables, *layout.structs])
        attributes = {name: step.attributes[name] for name in step.attributes.keys() - lasting}
        attributes |= {
            name: lasting[name] for name in lasting if _place(name, owners)[0] in present
        }
        variables = {
            name: Variable(file, number, name) for name in _without_internal(step.variables)
        }
        nodes = without_padding(variables) | dict.fromkeys(layout.structs, later(_struct))
        return _nested(nodes, {**attributes, **shared}, owners)

    numbers = range(len(file.steps))
    if len(numbers) == 1:
        whole = content(0, general)
    else:
        steps: dict[Name, Tree] = {f"step{i}": later(content, i, {}) for i in numbers}
        whole = Group(children={**steps, **_nested({}, general, owners).children})
    own = any(name.startswith(_OWN) for name in (*names, *lasting))
    return replace(
        whole,
        steps=[later(content, i, general) for i in numbers],
        skipped=f"the timers and dates that ADIOS keeps in {_OWN}" if own else None,
        warning=None if layout.finished else "its writer did not close it, so steps may be missing",
    )


def _struct() -> Tree:
    raise ReadError(
        "ADIOS reads no structs in Python; write each field as a variable, or ignore it"
    )


def _without_internal(names: Iterable[str]) -> list[str]:
    """Return the names apart from those that ADIOS keeps for itself."""
    return [name for name in names if not name.startswith(_OWN)]


def _constant_attributes(steps: Sequence[AdiosStep]) -> _Attributes:
    """Return the attributes that never change. Engines differ on the step at which they appear."""
    versions = defaultdict(set)
    for step in steps:
        for name, values in step.attributes.items():
            versions[name].add((values.dtype, values.shape, values.tobytes()))
    return {n: v for step in steps for n, v in step.attributes.items() if len(versions[n]) == 1}


def _with_groups(names: Iterable[str]) -> set[str]:
    """Return the names with those of their groups: `a/b/c` brings `a` and `a/b`."""
    lineages = (itertools.accumulate(name.split("/"), "{}/{}".format) for name in names)
    return set().union(*lineages) - {""}


def _place(attribute: str, owners: set[str]) -> tuple[str, Attribute]:
    """Return the owner of an attribute, and its name there.

    `T/units` belongs to `T` if there is such a variable or group, and otherwise to the file.
    """
    owner, _, name = attribute.rpartition("/")
    return (owner, Attribute(name)) if owner in owners else ("", Attribute(attribute))


def _nested(variables: Mapping[str, Tree], attributes: _Attributes, owners: set[str]) -> Group:
    """Nest variables and attributes in groups by the slashes in their names.

    A leading slash is dropped, unless two names would then clash.
    """
    children: dict[str, dict[Name, Tree]] = defaultdict(dict)
    for full in _without_internal(attributes):
        owner, attribute = _place(full, owners)
        children[owner][attribute] = arrays.in_memory(attributes[full])

    def node(full: str, settings: Settings, resources: ExitStack) -> Node:
        own = opened(variables.get(full, Group()), settings, resources)
        if clashes := own.children.keys() & children[full].keys():
            raise ReadError(f"{full}/{clashes.pop()} names both a variable and a block; rename it")
        return replace(own, children={**own.children, **children[full]})

    places = {full: full.rpartition("/")[::2] for full in _with_groups([*variables, *children])}
    claimants = Counter(places.values())
    for full, (parent, name) in places.items():
        shown = name if name and claimants[parent, name] == 1 else full
        children[parent][shown] = Deferred(partial(node, full))
    return Group(children=children[""])
