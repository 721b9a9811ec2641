"""Reads a result that was saved as JSON."""

from __future__ import annotations

import json
from pathlib import Path

import jsonschema

from reprokit import snakefile
from reprokit.core.errors import UsageError
from reprokit.core.result import FORMAT, Json, Verdict, worst


def load(path: Path) -> Json:
    fix = "name a file that --json, reprokit.save or an audit wrote"
    try:
        result: Json = json.loads(path.read_bytes())
        version = result["format"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UsageError(f"{path} is not a result, or is cut short; {fix}") from None
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}, not {FORMAT}; upgrade reprokit")
    schema = json.loads((Path(snakefile()).parent / "schemas/result.schema.json").read_bytes())
    error = next(jsonschema.Draft202012Validator(schema).iter_errors(_sampled(result)), None)
    if error:
        raise UsageError(f"{path} is damaged at {error.json_path}: {error.message[:200]}; {fix}")
    parts = result["comparisons" if result["kind"] == "audit" else "findings"]
    leaves = [Verdict.IDENTICAL] * bool(result.get("compared"))
    if worst([*leaves, *(part["verdict"] for part in parts)]) != result["verdict"]:
        raise UsageError(f"{path} says {result['verdict']}, which is not what it holds; {fix}")
    if gate := result.get("gate"):
        expected = any(part.get("expect") for part in (result, *result.get("comparisons", ())))
        sound = Verdict(result["verdict"]).passed or (expected and not result["errors"])
        if gate["passed"] != (not gate["exit"]) or (gate["passed"] and not sound):
            raise UsageError(f"{path} has a gate that does not fit its verdict; {fix}")
    return result


def _sampled(value: object) -> object:
    """With long lists cut short, since the schema takes a millisecond for each finding."""
    if isinstance(value, dict):
        return {key: _sampled(item) for key, item in value.items()}
    return list(map(_sampled, value[:20])) if isinstance(value, list) else value
