"""Runs git, and resolves a repository's refs to commits. Nothing here writes to a repository."""

from __future__ import annotations

import os
import re
import subprocess

from reprokit.core.errors import UsageError

_LATEST = "latest:"


def run(*arguments: str) -> str:
    """Run git and return its output, or raise `UsageError` with its message."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            capture_output=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise UsageError("git is not on PATH; install it") from None
    if done.returncode:
        raise UsageError(f"git says: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def resolve(repository: str, ref: str) -> str:
    """Return the commit of a branch, a tag, a hash, or `latest:GLOB` (the highest such tag)."""
    if ref.startswith(_LATEST):
        # Without the suffixes, v2.0-rc1 would rank above v2.0.
        suffixes = ("-", "a", "b", "rc", ".dev")
        order = [word for suffix in suffixes for word in ("-c", f"versionsort.suffix={suffix}")]
        pattern = f"refs/tags/{ref.removeprefix(_LATEST)}"
        tags = run(*order, "ls-remote", "--refs", "--sort=-v:refname", "--", repository, pattern)
        if not tags:
            raise UsageError(f"no tag of {repository} matches {ref}; check `ref`")
        ref = tags.split()[1]
    if os.path.isdir(repository):
        try:
            return run(
                "-C", repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            )
        except UsageError as error:
            raise UsageError(
                f"{repository} has no {ref}; check `git` and `ref` ({error})"
            ) from None
    if re.fullmatch(r"[0-9a-f]{40,64}", ref):
        return ref
    lines = run("ls-remote", "--", repository, ref, f"{ref}^{{}}").splitlines()
    commits = {name: commit for commit, name in map(str.split, lines)}
    for name in (ref, f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if commit := commits.get(f"{name}^{{}}") or commits.get(name):
            return commit
    if re.fullmatch(r"[0-9a-f]{7,}", ref):
        return ref
    raise UsageError(f"{repository} has no branch or tag {ref}; check `ref`")
