"""What tests in several folders share."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).resolve().parent.parent


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)} on PATH")


def reasons(result):
    """{path: reason} of whatever did not pass."""
    return {f.path: f.reason for f in result.findings if f.verdict in ("different", "error")}


def sole(result):
    (finding,) = result.findings
    return finding


def check_result(path):
    """Strict JSON that fits the published schema."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    result = json.loads(path.read_text(), parse_constant=refuse)
    schema = json.loads((ROOT / "workflow/schemas/result.schema.json").read_text())
    jsonschema.validate(result, schema)
    return result


def clone(folder):
    """The working tree as a fresh clone would have it, with what is not yet committed."""
    unwanted = (".git", ".venv", ".snakemake", ".*_cache", ".hypothesis", "__pycache__")
    made = ("results", "build", "dist", "*.egg-info", "*.so")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(*unwanted, *made))
    return folder
