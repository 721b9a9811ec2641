"""Reads NetCDF 3: the classic format and its two 64-bit variants."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core import arrays
from reprokit.core.blocks import Block
from reprokit.core.errors import ReadError
from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Deferred, Group, Tree, Values
from reprokit.formats.netcdf import cf
from reprokit.formats.netcdf.classic_header import check_length

with warnings.catch_warnings(action="ignore"):  # its wheels warn that NumPy's arrays have grown
    import netCDF4


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a group of the variables and the file's attributes."""
    check_length(path)
    try:
        file = resources.enter_context(netCDF4.Dataset(path.absolute()))
    except OSError as error:
        raise ReadError(f"it is damaged ({error.strerror}); write or copy it again") from None
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    variables: dict[Name, Tree] = {
        name: Deferred(partial(_variable, file, name)) for name in file.variables
    }
    return Group(children=variables | _nodes(_attributes(file)))


def _variable(file: Any, name: str, settings: Settings, resources: ExitStack) -> Array:
    variable = file.variables[name]

    def read_block(block: Block) -> Values:
        return np.asarray(variable[block.slices or ...], variable.dtype)

    attributes = _attributes(variable)
    used_up: set[str] = set()
    if variable.dtype.kind == "S":
        terminated = bool(variable.dimensions) and _is_for_strings(file, variable.dimensions[-1])
        array = cf.strings(variable.shape, read_block, terminated)
    else:
        array, used_up = cf.numbers(
            variable.shape, variable.dtype, read_block, attributes, settings
        )
    array = cf.located(
        array, variable.dimensions, lambda axis: _variable(file, axis, settings, resources)
    )
    kept = _nodes({n: attributes[n] for n in attributes.keys() - used_up})
    return replace(array, children={**array.children, **kept})


def _is_for_strings(file: Any, dimension: str) -> bool:
    """Tell whether a dimension has a fixed length and only characters run along it."""
    users = (variable for variable in file.variables.values() if dimension in variable.dimensions)
    fixed = not file.dimensions[dimension].isunlimited()
    return fixed and all(user.dtype.kind == "S" for user in users)


def _attributes(item: Any) -> dict[str, Any]:
    # Latin-1 keeps every byte; UTF-8 would make all undecodable ones alike.
    values = {name: item.getncattr(name, encoding="latin-1") for name in item.ncattrs()}
    return {name: v.encode("latin-1") if isinstance(v, str) else v for name, v in values.items()}


def _nodes(attributes: dict[str, Any]) -> dict[Name, Tree]:
    return {Attribute(name): arrays.in_memory(np.asarray(v)) for name, v in attributes.items()}
