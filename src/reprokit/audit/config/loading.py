"""Reads a config, and checks it against the schema."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from reprokit import snakefile
from reprokit.audit.placeholders import as_text
from reprokit.core.errors import UsageError, suggest
from reprokit.core.result import Json
from reprokit.formats.documents.yaml import load_settings

_MAY_BE_EMPTY = ("audits", "checks", "diffs", "env", "inputs", "pipelines", "resources", "rules")


def read(paths: Iterable[Path], overrides: Mapping[str, Any] | None = None) -> Json:
    """Read config files. Later ones are laid over earlier ones, as Snakemake lays them."""
    config: Json = {}
    for path in paths:
        part = load_settings(path)
        if not isinstance(part, dict):
            raise UsageError(f"{path} must hold keys such as `audits:`")
        config = merged(config, part)
    return merged(config, overrides or {})


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Lay one config over another, key by key at every depth."""
    both = dict(under)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(both.get(key), Mapping)
        both[key] = merged(both[key], value) if nested else value
    return both


def as_written(config: Mapping[str, Any], paths: Iterable[Path]) -> Mapping[str, Any]:
    """Return an importer's config as its file has it: PyYAML has made 3.1 of 3.10 by now."""

    def find(parsed: Any, written: Any) -> Iterator[Json]:
        if isinstance(parsed, dict) and isinstance(written, dict):
            if parsed == config:
                yield written
            for key in parsed.keys() & written.keys():
                yield from find(parsed[key], written[key])

    for path in paths:
        try:
            parsed, written = yaml.safe_load(path.read_bytes()), load_settings(path)
        except (OSError, yaml.YAMLError, UsageError):
            continue  # the importer's own files need not suit us
        for found in find(parsed, written):
            return found
    return config


def validated(config: Mapping[str, Any]) -> Json:
    """Return a config as plain JSON values, or raise where it does not fit the schema."""
    plain: Json = _plain(config)
    errors = jsonschema.Draft202012Validator(_schema()).iter_errors(plain)
    # An unknown key is most often why a needed one is missing.
    error = min(errors, key=lambda e: e.validator != "additionalProperties", default=None)
    if error:
        place = ".".join(map(str, error.absolute_path)) or "the config"
        raise UsageError(f"{place}: {_complaint(error)}")
    return plain


def _plain(value: Any) -> Any:
    """Return a value as JSON would hold it, without the keys that may be left empty and are."""
    if isinstance(value, Mapping):
        given = {
            key: item for key, item in value.items() if item is not None or key not in _MAY_BE_EMPTY
        }
        return {as_text(key): _plain(item) for key, item in given.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


@cache
def _schema() -> Json:
    path = Path(snakefile()).parent / "schemas" / "config.schema.json"
    schema: Json = json.loads(path.read_bytes())
    return schema


def _complaint(error: jsonschema.ValidationError) -> str:
    """Put a schema error into words that name the fix."""
    schema: Any = error.schema
    found: Any = error.instance
    if error.validator == "additionalProperties":
        unknown = next(key for key in found if key not in schema["properties"])
        if unknown in ("ranks", "threads", "device"):
            return f"unknown key {unknown!r}; it belongs under `vary`, as {unknown}: [...]"
        return f"unknown key {unknown!r}; {suggest(unknown, schema['properties'])}"
    if error.validator == "required":
        missing = next(key for key in schema["required"] if key not in found)
        return f"`{missing}` is missing; add it"
    shown = "empty" if found is None else json.dumps(found, ensure_ascii=False)
    return f"is {shown[:100]}, but must be {schema['description']}"


def legible_part(path: Path) -> Json:
    """Return what can be read of a config. Of one that is not valid YAML, that is its `results`."""
    with suppress(UsageError, OSError):
        return read([path])
    for line in path.read_bytes().splitlines():
        if line.startswith(b"results:"):
            with suppress(yaml.YAMLError):
                return dict(yaml.safe_load(line))
    return {}
