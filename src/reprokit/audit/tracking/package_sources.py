"""Tracks the repositories and folders from which Python packages were installed."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reprokit.audit.model import digest
from reprokit.audit.tracking import file_stamps, git


def states(
    environment: Path, excluded_paths: Sequence[str], *, as_installed: bool
) -> dict[str, str]:
    """Return a commit, or a hash of times, for each such place in an environment.

    The installers record these places, also for indirect requirements. A repository's commit is the
    one `as_installed`, or else the one that its ref names now.
    """
    found = {}
    for note in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(note.read_bytes())
        url, repository = origin["url"], origin.get("vcs_info")
        if repository:
            ref = repository.get("requested_revision", "HEAD")
            state = repository["commit_id"] if as_installed else git.resolve(url, ref)
            # A ref that is a short hash may resolve to itself, or to the whole hash.
            found[f"{url}@{ref}"] = ref if state.startswith(ref) else state
        elif url.startswith("file:"):
            found[url] = _times(unquote(urlsplit(url).path), excluded_paths)
    return found


def _times(path: str, excluded_paths: Sequence[str]) -> str:
    """Hash the stamps of a source's files, without what a build or the audit writes there."""
    made = [*excluded_paths, os.path.join(path, "build")]
    files = sorted(file_stamps.visible(path, made)) if os.path.isdir(path) else [path]
    return digest([(file, file_stamps.stamp(file)) for file in files if ".egg-info/" not in file])
