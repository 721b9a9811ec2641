"""How frozen dataclasses are stored as strict JSON, and read back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from reprokit.core.numerics.deviation import Sample

Json = dict[str, Any]

_NUMPY_NUMBERS = (np.bool_, np.number)


class Stored:
    """The base of a dataclass that is stored as a JSON object, with its fields in their order.

    An optional field, one whose default is None, is left out while it is None. `nullable` makes
    an optional field that is written as null instead.
    """

    __slots__ = ()

    def to_json(self) -> Json:
        """Return the record as strict JSON."""
        return _fields_to_json(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_json` wrote. Unknown keys are skipped; a wrong type raises ValueError."""
        import msgspec  # here, since a plain diff reads no record and should start quickly

        try:
            return msgspec.convert(stored, cls, strict=False)  # strict would refuse "nan"
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None


def nullable(*, beside: str | None = None) -> Any:
    """Declare an optional field that is written as null: always, or if `beside` is set."""
    return field(default=None, metadata={"null": beside or True})


class _MappingOfFields(Mapping[str, Any]):
    """Lets users' programs read a record as the mapping that its JSON is."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return _written_fields(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_written_fields(self))

    def __len__(self) -> int:
        return len(_written_fields(self))


if TYPE_CHECKING:
    # mypy does not see the mapping, so that our own code has to use the checked attributes.
    AlsoMapping = object
else:
    AlsoMapping = _MappingOfFields


def to_json(value: object) -> Any:
    """Return a value as strict JSON. A number that JSON cannot hold becomes text, like "nan"."""
    if type(value) is float:  # as most are
        return value if math.isfinite(value) else str(value)
    if type(value) is str or type(value) is bool:
        return value
    if isinstance(value, _NUMPY_NUMBERS) and not isinstance(value, np.timedelta64):
        value = value.item()
    match value:
        case float():
            return value if math.isfinite(value) else str(value)
        case bool() | None:
            return value
        case int():
            return value if value.bit_length() < 1000 else hex(value)
        case str():
            return str(value)
        case list() | tuple():
            return [to_json(item) for item in value]
        case Stored():
            return value.to_json()
        case Sample():
            return _fields_to_json(value)
        case dict() | Mapping():
            return {key: to_json(item) for key, item in value.items()}
    return str(value)


def _fields_to_json(record: object) -> Json:
    written = _written_fields(record)
    for name, value in written.items():
        is_small_int = type(value) is int and value.bit_length() < 64  # which spares a call
        if not is_small_int:
            written[name] = to_json(value)
    return written


def _written_fields(record: object) -> Json:
    """Return the values of a dataclass by their names, without the Nones that are left out."""
    written = {}
    for name, null in _null_rules(record.__class__):  # type: ignore[arg-type]
        value = getattr(record, name)
        if value is not None or null is True or (null and getattr(record, null) is not None):
            written[name] = value
    return written


@cache
def _null_rules(kind: type) -> list[tuple[str, bool | str]]:
    """List each field's name, and whether None is written or else the field that decides that."""
    return [(one.name, one.metadata.get("null", one.default is not None)) for one in fields(kind)]
