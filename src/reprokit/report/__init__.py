"""From a result's JSON to the terminal, HTML and JUnit. Reports cap what they show."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any


def write(path: Path, text: str) -> None:
    """Whole or not at all, so that an interrupted writer leaves no half a result."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_json(result: Any) -> str:
    return json.dumps(result, indent=1, allow_nan=False) + "\n"
