"""Reads a result that was saved as JSON."""

from __future__ import annotations

import json
from pathlib import Path

import jsonschema

from reprokit import snakefile
from reprokit.core.diff_result import FORMAT, Gate
from reprokit.core.errors import UsageError, explain
from reprokit.core.finding import Verdict, worst
from reprokit.core.stored import Json
from reprokit.report import results
from reprokit.report.results import AuditResult, SavedResult

_FIX = "name a file that --json, reprokit.save or an audit wrote"


def load(path: Path) -> SavedResult:
    """Read a result. Raise UsageError unless it is whole, and says what its parts add up to."""
    stored = _read(path)
    try:
        result = results.from_json(stored)
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({explain(error)}); write it again") from None
    if _verdict_of_parts(result) is not result.verdict:
        raise UsageError(
            f"{path} says {result.verdict}, which does not match the findings in it; {_FIX}"
        )
    if result.gate and not _gate_fits(result.gate, stored["gate"]["passed"], result):
        raise UsageError(
            f"{path} has an exit status (its `gate`) that does not fit its verdict; {_FIX}"
        )
    return result


def _read(path: Path) -> Json:
    """Return a file's JSON, once it is checked against the schema."""
    try:
        stored: Json = json.loads(path.read_bytes())
        version = stored["format"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise UsageError(f"{path} is not a result, or is cut short; {_FIX}") from None
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}, not {FORMAT}; upgrade reprokit")
    schema = json.loads((Path(snakefile()).parent / "schemas/result.schema.json").read_bytes())
    error = next(jsonschema.Draft202012Validator(schema).iter_errors(_sampled(stored)), None)
    if error:
        raise UsageError(f"{path} is damaged at {error.json_path}: {error.message[:200]}; {_FIX}")
    return stored


def _verdict_of_parts(result: SavedResult) -> Verdict:
    if isinstance(result, AuditResult):
        return worst(comparison.verdict for comparison in result.comparisons)
    leaves = [Verdict.IDENTICAL] if result.compared else []
    return worst([*leaves, *(finding.verdict for finding in result.findings)])


def _gate_fits(gate: Gate, said_passed: bool, result: SavedResult) -> bool:
    """Whether a gate agrees with itself, and passes only a pass or an expected difference."""
    if said_passed != gate.passed:
        return False
    parts = result.comparisons if isinstance(result, AuditResult) else [result]
    is_expected = any(part.expect for part in parts) and not result.errors
    return not gate.passed or result.verdict.passed or is_expected


def _sampled(value: object) -> object:
    """Cut the long lists of a value short, since the schema takes a millisecond a finding."""
    if isinstance(value, dict):
        return {key: _sampled(item) for key, item in value.items()}
    return list(map(_sampled, value[:20])) if isinstance(value, list) else value
