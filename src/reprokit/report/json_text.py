"""Lays out JSON so that it is easy to read and quick to write."""

from __future__ import annotations

import json

_compact = json.JSONEncoder(allow_nan=False).encode


def laid_out(value: object, indent: str) -> str:
    """Indent a value, but keep each finding on one line: Python's indenting is ten times slower."""
    inner = f"{indent} "
    if isinstance(value, dict) and value and not {"path", "reason"} <= value.keys():
        parts = (f"{_compact(str(key))}: {laid_out(item, inner)}" for key, item in value.items())
        return "{" + inner + f",{inner}".join(parts) + indent + "}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return "[" + inner + f",{inner}".join(laid_out(x, inner) for x in value) + indent + "]"
    return _compact(value)
