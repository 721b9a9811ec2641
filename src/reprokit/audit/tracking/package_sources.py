"""Where installed Python packages came from, if not from an index, and how those places stand."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reprokit.audit.model import digest
from reprokit.audit.tracking import file_stamps, git


def states(environment: Path, own: Sequence[str], *, as_installed: bool) -> dict[str, str]:
    """A commit or a hash of times for each. Installers note the places, whoever named them."""
    found = {}
    for note in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(note.read_bytes())
        url, repository = origin["url"], origin.get("vcs_info")
        if repository:
            ref = repository.get("requested_revision", "HEAD")
            state = repository["commit_id"] if as_installed else git.resolve(url, ref)
            found[f"{url}@{ref}"] = state[: len(ref) if state.startswith(ref) else None]
        elif url.startswith("file:"):
            found[url] = _times(unquote(urlsplit(url).path), own)
    return found


def _times(path: str, own: Sequence[str]) -> str:
    """Without what building the package, or the audit, writes there."""
    made = [*own, os.path.join(path, "build")]
    files = sorted(file_stamps.visible(path, made)) if os.path.isdir(path) else [path]
    return digest([(file, file_stamps.stamp(file)) for file in files if ".egg-info/" not in file])
