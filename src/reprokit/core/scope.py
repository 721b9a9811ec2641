"""Follows the rules' globs down a tree, name by name, and notes which of them met something."""

from __future__ import annotations

import fnmatch
import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from reprokit.core.place import Attribute, Name
from reprokit.core.rules import Rule, Settings

VOLATILE_ATTRIBUTES = frozenset(
    {
        "_NCProperties",
        "CDI",
        "CDO",
        "NCO",
        "creation_date",
        "creation_time",
        "date_created",
        "date_metadata_modified",
        "date_modified",
        "history",
        "history_of_appended_files",
        "tracking_id",
    }
)
"""Attributes that record when and how a file was written."""

UNSELECTED = "not among 'only'"

_ANY_DEPTH = "**"
_SEPARATOR = re.compile(r"/|(?=@)")


@cache
def _steps(glob: str) -> tuple[str, ...]:
    steps = tuple(step for step in _SEPARATOR.split(glob) if step)
    return steps if glob.startswith("/") else (_ANY_DEPTH, *steps)


class Progress(NamedTuple):
    """How far each glob has been matched by the names so far."""

    positions: frozenset[tuple[str, int]]
    matched: frozenset[str]

    @classmethod
    def reaching(cls, positions: set[tuple[str, int]], matched: frozenset[str]) -> Progress:
        for glob, position in list(positions):
            steps = _steps(glob)
            # `**` may match no name at all, except at the end: `a/**` is what lies inside `a`.
            while position < len(steps) - 1 and steps[position] == _ANY_DEPTH:
                position += 1
                positions.add((glob, position))
        matched |= {glob for glob, position in positions if position == len(_steps(glob))}
        return cls(frozenset(pair for pair in positions if pair[0] not in matched), matched)

    def after(self, name: str) -> Progress:
        positions = set()
        for glob, position in self.positions:
            step = _steps(glob)[position]
            if step == _ANY_DEPTH:
                positions.add((glob, position))
            if step == name or fnmatch.fnmatchcase(name, step):
                positions.add((glob, position + 1))
        return Progress.reaching(positions, self.matched)


class Scope(NamedTuple):
    """The rules as they stand at one place."""

    progress: Progress
    settings: Settings
    aside: str | None
    """Why this place is not compared."""
    may_resume: bool
    """Whether something below may be compared all the same."""


class Rulebook:
    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self.stitches = dict.fromkeys(piece for rule in rules for piece in rule.get("stitch", ()))
        self._matches = dict.fromkeys(glob for rule in rules for glob in rule.match)
        self._selections = dict.fromkeys(glob for rule in rules for glob in rule.get("only", ()))
        self._reprieves = {
            glob for rule in rules if rule.get("ignore", "") is None for glob in rule.match
        }
        self.met: set[str] = set()
        self._scopes: dict[Progress, Scope] = {}

    def top(self) -> Scope:
        starts = {(glob, 0) for glob in self._matches | self._selections}
        return self._scope(Progress.reaching(starts, frozenset()))

    def below(self, scope: Scope, name: Name) -> Scope:
        progress = scope.progress
        if progress.positions:
            for part in filter(None, _SEPARATOR.split(str(name))):
                progress = progress.after(part)
        scope = self._scope(progress)
        volatile = isinstance(name, Attribute) and name.name in VOLATILE_ATTRIBUTES
        if volatile and not scope.aside and not scope.settings.all_attributes:
            reason = "records when or how the file was written (all_attributes compares it)"
            return scope._replace(aside=reason, may_resume=False)
        return scope

    def unmet_matches(self) -> list[str]:
        return [glob for glob in self._matches if glob not in self.met]

    def unmet_selections(self) -> list[str]:
        return [glob for glob in self._selections if glob not in self.met]

    def _scope(self, progress: Progress) -> Scope:
        if progress not in self._scopes:
            self.met |= progress.matched
            self._scopes[progress] = self._resolve(progress)
        return self._scopes[progress]

    def _resolve(self, progress: Progress) -> Scope:
        settings = Settings()
        for rule in self.rules:
            if not rule.match or progress.matched.intersection(rule.match):
                settings = replace(settings, **dict(rule.settings))
        pending = {glob for glob, _ in progress.positions}
        if settings.ignore:
            return Scope(progress, settings, settings.ignore, bool(pending & self._reprieves))
        if settings.only and not progress.matched.intersection(settings.only):
            overrides = {
                glob for rule in self.rules if "only" in dict(rule.settings) for glob in rule.match
            }
            may_resume = bool(pending & {*settings.only, *overrides})
            return Scope(progress, settings, UNSELECTED, may_resume)
        return Scope(progress, settings, None, True)
