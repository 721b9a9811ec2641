"""The Python interface: `diff`, `assert_same` and `save`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reprokit import formats, own_files
from reprokit.core.compare.comparer import compare
from reprokit.core.errors import UsageError
from reprokit.core.noise.controls import Control, ControlKind, require_controls
from reprokit.core.objects import to_tree
from reprokit.core.parallel import workers
from reprokit.core.result import Result
from reprokit.core.rules import Rule, everywhere, parse_rules
from reprokit.core.tree import Tree, later
from reprokit.formats.registry import check_readers

Rules = Sequence[Mapping[str, Any]]


class Mismatch(AssertionError):
    """Raised when two things differ beyond the rules, or could not be compared."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        from reprokit.report import terminal

        return terminal.as_text(self.result.abridged(terminal.FINDINGS_SHOWN))


def diff(
    reference: object,
    candidate: object,
    *,
    rules: Rules = (),
    controls: Sequence[object] = (),
    jobs: int | None = None,
    **options: Any,
) -> Result:
    """Compare two files, folders or Python values. A `str` or `Path` given here is a path.

    `options` are rule keys that apply everywhere, such as `rtol=1e-9`; `ignore` and `only` take
    globs. They come before `rules`, so a rule for one place overrides them. What cannot be read
    gives the verdict `error`; a rule that cannot be understood raises `UsageError`.
    `controls` are harmless variations of the reference, for the rule `noise`.
    `jobs` is the number of threads, by default one for each core that the process may use.
    """
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise UsageError(f"jobs is {jobs!r}, but must be a whole number above 0")
    if not isinstance(controls, list | tuple):
        raise UsageError("controls must be a list of paths or values, even if there is only one")
    parsed = rules_of(rules, options, has_controls=bool(controls))
    with workers.using(workers.Workers(jobs or workers.cores())):
        return compare(_tree(reference), _tree(candidate), parsed, as_controls(controls, candidate))


def rules_of(
    rules: Rules, options: Mapping[str, Any], *, has_controls: bool = False
) -> tuple[Rule, ...]:
    """Parse rules and keyword options into one checked list, in the order in which they apply."""
    general, ignoring = everywhere(options)
    parsed = (*general, *parse_rules(rules), *ignoring)
    check_readers(parsed)
    if not has_controls:
        require_controls(parsed, "give `diff` some, with --control PATH or controls=[...]")
    return parsed


def as_controls(given: Sequence[object], candidate: object) -> dict[Control, Tree]:
    """Return the trees of the user's controls, each named by its path or else by its number."""
    controls = {}
    for number, control in enumerate(given, 1):
        path = os.fsdecode(control) if isinstance(control, str | os.PathLike) else None
        if path and not os.path.exists(formats.split_location(path)[0]):
            raise UsageError(f"the control {path} does not exist")
        if _is_same(control, candidate):
            raise UsageError(
                "the candidate is among the controls, so its own error would count as noise; leave "
                "it out"
            )
        controls[Control(path or str(number), ControlKind.USER)] = _tree(control)
    return controls


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, str | os.PathLike) and isinstance(other, str | os.PathLike):
        return os.path.realpath(one) == os.path.realpath(other)
    return one is other


def assert_same(reference: object, candidate: object, *, rules: Rules = (), **options: Any) -> None:
    """Compare as `diff` does, and raise `Mismatch` unless the two are `identical` or `close`."""
    __tracebackhide__ = True
    result = diff(reference, candidate, rules=rules, **options)
    if not result.passed:
        raise Mismatch(result)


def save(result: Result, *paths: str | os.PathLike[str]) -> None:
    """Write a result as `.json`, `.html`, `.xml` (JUnit) or `.md`, by each path's ending."""
    from reprokit import report

    kinds = {suffix: kind for kind, suffix in report.KINDS.items()}
    for path in map(Path, paths):
        if path.suffix not in kinds:
            raise UsageError(f"{path} must end in one of {', '.join(kinds)}")
        own_files.check_replaceable(path)
    diagnosed = result.diagnosed()
    for path in map(Path, paths):
        own_files.write(path, report.render(kinds[path.suffix], diagnosed))


def _tree(side: object) -> Tree:
    """Return the tree of a path or of a Python value, to be read when it is compared."""
    if isinstance(side, str | os.PathLike):
        return formats.locate(os.fsdecode(side))
    return later(to_tree, side)
