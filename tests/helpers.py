"""What tests in several folders share."""

import shutil
from pathlib import Path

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
