"""Reads a config, and checks it against the schema."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from reprokit import snakefile
from reprokit.audit.config.placeholders import text
from reprokit.audit.model import Plan
from reprokit.core.errors import UsageError, suggest
from reprokit.core.result import Json
from reprokit.formats import split_location
from reprokit.formats.documents.yaml import load_settings

_MAY_BE_EMPTY = ("audits", "checks", "diffs", "env", "inputs", "resources", "rules")


def read(paths: Iterable[Path], overrides: Mapping[str, Any] | None = None) -> Json:
    """Later files are laid over earlier ones, as Snakemake lays them."""
    config: Json = {}
    for path in paths:
        if not isinstance(part := load_settings(path), dict):
            raise UsageError(f"{path} must hold keys such as `audits:`")
        config = _merged(config, part)
    return _merged(config, overrides or {})


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    merged = dict(under)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if nested else value
    return merged


def as_written(config: Mapping[str, Any], paths: Iterable[Path]) -> Mapping[str, Any]:
    """An importer's config as its file spells it: PyYAML has made 3.1 of 3.10 by now."""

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
    plain: Json = _plain(config)
    errors = jsonschema.Draft202012Validator(_schema()).iter_errors(plain)
    # An unknown key is most often why a needed one is missing.
    if error := min(errors, key=lambda e: e.validator != "additionalProperties", default=None):
        place = ".".join(map(str, error.absolute_path)) or "the config"
        raise UsageError(f"{place}: {_complaint(error)}")
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        given = {
            key: item for key, item in value.items() if item is not None or key not in _MAY_BE_EMPTY
        }
        return {text(key): _plain(item) for key, item in given.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


@cache
def _schema() -> Json:
    path = Path(snakefile()).parent / "schemas" / "config.schema.json"
    schema: Json = json.loads(path.read_bytes())
    return schema


def _complaint(error: jsonschema.ValidationError) -> str:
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


def guess_results(path: Path) -> Json:
    """Where the results of a config lie, even if it is not valid YAML."""
    with suppress(UsageError, OSError):
        return read([path])
    if not path.is_file():
        return {}
    found = re.search(rb"""(?m)^results: *["']?([^"'#\r\n]*[^"'#\s])""", path.read_bytes())
    return {"results": os.fsdecode(found[1])} if found else {}


def check_files(plan: Plan, *, must_exist: bool) -> None:
    """`must_exist` where no other rule could make them."""
    needed = {
        source.path: f"audits.{audit.name}: the input"
        for audit in plan.audits
        for case in audit.cases
        for run in case.runs
        for source in run.recipe.inputs
    }
    for path, owner in needed.items():
        if plan.results.resolve().is_relative_to(os.path.realpath(path)):
            raise UsageError(f"{owner} {path} holds the results; name the files in it instead")
    for diff in plan.diffs:
        for side in diff.sides:
            needed[split_location(side)[0]] = (
                f"{'diffs' if diff.candidate else 'checks'}.{diff.name}:"
            )
    for path, owner in needed.items():
        if must_exist and not os.path.exists(path):
            raise UsageError(f"{owner} {path} does not exist; paths count from {os.getcwd()}")
