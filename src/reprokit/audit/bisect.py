"""Searches for the first version that differs, and writes the config of each step."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from reprokit.audit.config.unused_axes import BUILT_IN
from reprokit.audit.model import Audit
from reprokit.audit.placeholders import as_text, used
from reprokit.audit.tracking import git
from reprokit.core.errors import UsageError
from reprokit.core.result import Json, Verdict
from reprokit.formats.documents.yaml import dump_settings

_COMMIT = "bisected"


@dataclass(frozen=True)
class Versions:
    """The versions from the good one to the bad one."""

    axis: str
    values: Mapping[str, Any]
    """What the config says of each, by its name."""
    audit: Json
    """The audit as a config holds it, with all other axes at their baselines."""
    notes: Mapping[str, str]
    """The subject of each commit, if the versions are commits."""

    def config(self, site: Json, name: str, versions: Sequence[str], repeats: int) -> str:
        """Return the text of a config that audits just these versions."""
        vary = self.audit["vary"] | {self.axis: {key: self.values[key] for key in versions}}
        audit = self.audit | {"vary": vary, "repeats": repeats}
        return dump_settings(site | {"audits": {name: audit}})


def versions_between(written: Json, planned: Audit, good: str, bad: str) -> Versions:
    """Return the values of an axis, or else the commits, from the good one to the bad one."""
    dropped = ("combine", "compare_to", "expect", "golden", "resume")
    audit = {key: value for key, value in written.items() if key not in dropped}
    axes = {
        axis: values if isinstance(values, Mapping) else {as_text(value): value for value in values}
        for axis, values in audit.get("vary", {}).items()
    }
    audit["vary"] = {axis: dict(islice(values.items(), 1)) for axis, values in axes.items()}
    software = planned.cases[0].runs[0].recipe.software
    in_ref = used(audit.get("software", {}).get("ref"), {})
    # Where the axis is the ref and nothing else, the commits between its values can be searched.
    used_elsewhere = used([{key: item for key, item in audit.items() if key != "software"}], {})
    ref_axes = [axis for axis in axes if audit.get("software", {}).get("ref") == f"{{{axis}}}"]
    listing = _axis_with(axes, good, bad)
    if listing and (listing not in ref_axes or listing in used_elsewhere):
        names = list(axes[listing])
        start, end = names.index(good), names.index(bad)
        between = names[start : end + 1] if start < end else names[end : start + 1][::-1]
        return Versions(listing, {name: axes[listing][name] for name in between}, audit, {})
    if not (software and software.git and "software" in audit):
        known = "; ".join(f"{axis}: {', '.join(values)}" for axis, values in axes.items())
        raise UsageError(
            f"no axis lists both {good} and {bad} ({known}), and the audit's `software` has no "
            "`git` in which to look for them"
        )
    subjects = _commits(software.git, good, bad)
    # A named value's own ref would be laid over the commit's.
    for value in (value for values in audit["vary"].values() for value in values.values()):
        if isinstance(value, dict):
            value.get("software", {}).pop("ref", None)
    # An axis that chose the ref now runs over the commits, so its rules' `when` still apply.
    axis = ref_axes[0] if ref_axes else next((axis for axis in axes if axis in in_ref), _COMMIT)
    audit["software"] = audit["software"] | {"ref": f"{{{axis}}}"}
    return Versions(axis, {commit: commit for commit in subjects}, audit, subjects)


def _axis_with(axes: Mapping[str, Mapping[str, Any]], good: str, bad: str) -> str | None:
    """Return the axis that lists both. The user's own come before ranks and threads."""
    listing = [axis for axis, values in axes.items() if good in values and bad in values]
    listing = [axis for axis in listing if axis not in BUILT_IN] or listing
    if len(listing) > 1:
        raise UsageError(
            f"both {listing[0]} and {listing[1]} list {good} and {bad}; drop one of these axes, "
            "so that it is clear which to search"
        )
    return next(iter(listing), None)


def _commits(repository: str, good: str, bad: str) -> dict[str, str]:
    """Return the subject of each commit along the first parents: a merge counts as one step."""
    ends = [git.resolve(repository, ref) for ref in (good, bad)]
    with tempfile.TemporaryDirectory() as scratch:
        if not os.path.isdir(repository):
            git.run("clone", "--quiet", "--bare", "--", repository, scratch)
        log = ["-C", repository if os.path.isdir(repository) else scratch, "log", "--format=%H %s"]
        span = ["--reverse", "..".join(ends), "--"]
        descendants = set(git.run(*log, "--ancestry-path", *span).splitlines())
        first_parents = git.run(*log, "--first-parent", *span).splitlines()
        later = [one for one in first_parents if one in descendants]
        if not later or git.run(*log, "-1", "..".join(ends[::-1]), "--"):
            raise UsageError(f"{good} is not an ancestor of {bad}; give the older one first")
        lines = [git.run(*log, "-1", ends[0], "--"), *later]
    return {commit: subject for commit, _, subject in (line.partition(" ") for line in lines)}


def search(count: int, test: Callable[[int], Verdict]) -> tuple[int, list[int]]:
    """Search the versions from 0 (good) to count-1 (bad).

    Returns the first that is known to differ, and those just before it that could not be tested.
    """
    good, bad, skipped = 0, count - 1, set()
    while untried := [i for i in range(good + 1, bad) if i not in skipped]:
        middle = untried[len(untried) // 2]
        verdict = test(middle)
        if verdict is Verdict.ERROR:
            skipped.add(middle)
        elif verdict.passed:
            good = middle
        else:
            bad = middle
    return bad, list(range(good + 1, bad))
