"""Says which rules hold at each place of a tree, and notes which of them met something."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from reprokit.core.globs import Progress, text_places
from reprokit.core.place import Attribute, Family, Name
from reprokit.core.rules import Rule, Setting, Settings
from reprokit.core.tree import Renamed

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

_SETTING_ASIDE = (
    "ignore",
    "only",
    "ignore_lines",
    "ignore_text",
    "extract",
    "unordered",
    "where",
    "period",
)

Selection = tuple[int, str]
"""A rule's position, and one of its `only` globs."""


class Scope(NamedTuple):
    """The rules as they stand at one place."""

    progress: Progress
    settings: Settings
    aside: str | None
    """Why this place is not compared."""
    may_resume: bool
    """Whether something below may be compared all the same."""
    applied: frozenset[str]
    """The `match` globs whose rules hold here in full."""
    selections: frozenset[Selection]
    """The `only` globs that ask for this place."""

    @property
    def skipped(self) -> bool:
        """True if the place is set aside with all below it, and so need not be opened."""
        return bool(self.aside) and not self.may_resume


@dataclass
class RuleUsage:
    """Which parts of the rules have met something so far."""

    touched: set[str] = field(default_factory=set)
    """The globs that matched a name, or part of one."""
    applied: set[str] = field(default_factory=set)
    """The `match` globs whose rules held somewhere in full."""
    selections: set[Selection] = field(default_factory=set)
    """The `only` globs under which something was judged."""
    alignments: set[Setting] = field(default_factory=set)
    """The settings for which an alignment found something to work on."""

    def add(self, other: RuleUsage) -> None:
        self.touched |= other.touched
        self.applied |= other.applied
        self.selections |= other.selections
        self.alignments |= other.alignments


class Rulebook:
    """Works out the scope of each place from a list of rules, and records their usage."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules = rules
        self.usage = RuleUsage()
        self._matches = dict.fromkeys(glob for rule in rules for glob in rule.match)
        self._selections = [
            (position, glob) for position, rule in enumerate(rules) for glob in rule.get("only", ())
        ]
        self._not_ignored = {
            glob for rule in rules if rule.get("ignore", "") is None for glob in rule.match
        }
        self._scopes: dict[Progress, Scope] = {}

    def top(self) -> Scope:
        """Return the scope at the top of a tree."""
        globs = [*self._matches, *(glob for _, glob in self._selections)]
        return self._record_usage(self._scope(Progress.start(globs)))

    def below(self, scope: Scope, name: Name, *, is_path: bool = True) -> Scope:
        """Return the scope of a child, and count the globs that it meets as used.

        `is_path` is False for a column's or a file's name, whose slashes stand for no groups.
        """
        return self._record_usage(self.peek(scope, name, is_path=is_path))

    def peek(self, scope: Scope, name: Name, *, is_path: bool = True) -> Scope:
        """Return the scope of a child as `below` does, but count no glob as used."""
        progress = scope.progress
        if not progress.finished:
            if isinstance(name, Family):
                progress = progress.after_joined([name, *name.wholes], name.pieces, name.unused)
            elif isinstance(name, Renamed):
                progress = progress.after_joined([name, name.former], (), ())
            else:
                progress = progress.after(str(name), is_path=is_path)
        scope = self._scope(progress)
        volatile = isinstance(name, Attribute) and name.name in VOLATILE_ATTRIBUTES
        if volatile and not scope.aside and not scope.settings.all_attributes:
            reason = "records when or how the file was written (all_attributes compares it)"
            return scope._replace(aside=reason, may_resume=False)
        return scope

    def judged(self, scope: Scope) -> None:
        """Note that what lies at this place has a say in the verdict."""
        self.usage.selections |= scope.selections

    def unmet_matches(self) -> list[str]:
        """Return the `match` globs whose rules have held nowhere in full."""
        return [glob for glob in self._matches if glob not in self.usage.applied]

    def unmet_selections(self) -> list[str]:
        """Return the `only` globs under which nothing was compared."""
        unmet = []
        for position, glob in self._selections:
            match = self.rules[position].match
            idle = match and self.usage.applied.isdisjoint(match) and glob in self.usage.touched
            if (position, glob) not in self.usage.selections and not idle:
                unmet.append(glob)
        return list(dict.fromkeys(unmet))

    def _record_usage(self, scope: Scope) -> Scope:
        if scope.progress.touching:
            self.usage.touched |= scope.progress.touching
            self.usage.applied |= scope.applied
        return scope

    def _scope(self, progress: Progress) -> Scope:
        if progress not in self._scopes:
            self._scopes[progress] = self._resolve(progress)
        return self._scopes[progress]

    def _resolve(self, progress: Progress) -> Scope:
        """Apply the rules in their order, at a place where the globs have got this far."""
        settings, applied, selections = Settings(), set[str](), set[Selection]()
        for position, rule in enumerate(self.rules):
            if rule.match and progress.touching.isdisjoint(rule.match):
                continue
            holding = _settings_that_hold(rule, progress, settings)
            settings = replace(settings, **holding)
            if len(holding) == len(rule.settings):
                applied |= progress.touching.intersection(rule.match)
            asking = progress.touching.intersection(rule.get("only", ()))
            selections |= {(position, glob) for glob in asking}
        settings = replace(settings, text_places=text_places([*progress.next_names, *settings.key]))
        aside, may_resume = None, True
        if settings.ignore:
            aside, may_resume = settings.ignore, bool(progress.pending & self._not_ignored)
        elif settings.only and progress.touching.isdisjoint(settings.only):
            overrides = {
                glob for rule in self.rules if "only" in dict(rule.settings) for glob in rule.match
            }
            aside, may_resume = UNSELECTED, bool(progress.pending & {*settings.only, *overrides})
        return Scope(
            progress, settings, aside, may_resume, frozenset(applied), frozenset(selections)
        )


def _settings_that_hold(rule: Rule, progress: Progress, before: Settings) -> dict[str, Any]:
    """Return the settings of a rule that hold at a place which it at least touches.

    One that does not cover the place can only make the comparison stricter, except that a
    tolerance for `encoder` also holds for `encoder/bias`.
    """
    if not rule.match or progress.covering.intersection(rule.match):
        return dict(rule.settings)
    leads = bool(progress.leading.intersection(rule.match))
    return {
        key: value
        for key, value in rule.settings
        if (leads and key not in _SETTING_ASIDE) or _is_stricter(key, value, before)
    }


def _is_stricter(key: str, value: Any, before: Settings) -> bool:
    """Tell whether nothing passes with this setting that fails without it."""
    old, after = getattr(before, key), replace(before, **{key: value})
    if key in ("atol", "rtol", "ulp", "scaled"):
        if value is None:
            return after.judges_elements
        return not before.judges_elements or value <= (old or 0)
    if key == "noise":
        return value is None or value <= (old or 0)
    if key in ("l2", "log_energy_ratio"):
        if value is None:
            return old is None
        if old is not None:
            return bool(value <= old)
        return after.judges_elements == before.judges_elements
    if key in ("bitwise", "follow_links", "all_attributes"):
        return bool(value)
    return key in (*_SETTING_ASIDE, "integers", "any_dtype") and not value
