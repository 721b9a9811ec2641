"""Provides the fixture `golden`, and shows reprokit's results when a test fails.

pytest loads this wherever reprokit is installed, so it imports the rest only on use.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import reprokit

BLESS = "--reprokit-bless"
_BLESSED = pytest.StashKey[list[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("reprokit")
    group.addoption(
        BLESS, action="store_true", help="store the golden copies that are missing or differ"
    )
    group.addoption(
        "--reprokit-reports",
        type=Path,
        metavar="FOLDER",
        help="write a report of each failure there",
    )


class _Golden:
    """Compares the values of one test with their golden copies, or stores those."""

    def __init__(self, test: pytest.Item) -> None:
        self._test = test
        self._used: set[str] = set()

    def __call__(self, value: object, name: str = "", **options: Any) -> None:
        """Compare a value with its golden copy. When blessing, store it unless it agrees."""
        __tracebackhide__ = True
        if name in self._used:
            raise reprokit.UsageError(
                "this test has two golden copies of the same name; give each its own `name`"
            )
        self._used.add(name)
        path = self._path(name, value)
        blessing = self._test.config.getoption(BLESS)
        if not (path.exists() or blessing):
            pytest.fail(f"there is no golden copy {path}; store it with {BLESS}", pytrace=False)
        from reprokit.core.objects import to_tree
        from reprokit.core.tree import later

        candidate = value if isinstance(value, os.PathLike) else later(to_tree, value)
        result = reprokit.diff(path, candidate, **options)
        if result.passed:
            return
        if not blessing:
            error = reprokit.Mismatch(result)
            error.add_note(f"The reference is {path}. If the change is meant, rerun with {BLESS}.")
            raise error
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            _store(value, draft)
            reprokit.assert_same(draft, candidate, **options)
            if path.is_dir():
                path.rename(Path(folder, ".old"))
            draft.replace(path)
        self._test.stash.setdefault(_BLESSED, []).append(path)

    def _path(self, name: str, value: object) -> Path:
        """Return where the golden copy of this name lies, beside the test."""
        test = self._test.nodeid.partition("::")[2]
        stem = _file_stem(f"{test}.{name}" if name else test)
        ending = "".join(Path(value).suffixes) if isinstance(value, os.PathLike) else ".h5"
        return self._test.path.parent / "golden" / self._test.path.stem / f"{stem}{ending}"


def _store(value: object, path: Path) -> None:
    """Write a value as an HDF5 file, or copy the file or folder that it names."""
    from reprokit.formats.own.golden_value import as_bytes

    if not isinstance(value, os.PathLike):
        path.write_bytes(as_bytes(value))
    elif os.path.isdir(value):
        shutil.copytree(value, path)
    else:
        shutil.copyfile(value, path)


def _file_stem(name: str) -> str:
    """Return a file's stem for a name. No two share one, even where case is not told apart."""
    plain = re.sub(r"[^a-z0-9_.-]+", "_", name.lower())[:100]
    if plain == name:
        return plain
    return plain + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> _Golden:
    """Compare any value, or the files at a `Path`, with a copy that is stored beside the test.

    Call it as `golden(value, name="", **rules)`. Only --reprokit-bless writes that copy.
    """
    return _Golden(request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Skip a test that stored a golden copy: it was compared with nothing, so has not passed."""
    yield
    if blessed := item.stash.get(_BLESSED, None):
        pytest.skip(f"stored {', '.join(map(str, blessed))}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    """Show the results that a failing test holds, and save their reports if that was asked."""
    outcome = yield
    if not (outcome.failed and call.excinfo and "reprokit.core.result" in sys.modules):
        return outcome
    error = call.excinfo.value
    variables = call.excinfo.traceback[-1].locals
    found = {id(x): x for x in variables.values() if isinstance(x, reprokit.Result)}
    results = {f"reprokit's result {i}": x for i, x in enumerate(found.values(), 1)}
    if isinstance(error, reprokit.Mismatch):
        results = {"": error.result}
    for number, (title, result) in enumerate(results.items()):
        if title:  # as after `assert result.passed`, which shows none of it
            outcome.sections.append((title, str(reprokit.Mismatch(result))))
        if folder := item.config.getoption("--reprokit-reports"):
            name = _file_stem(item.nodeid) + (f".{number}" if number else "")
            stem = item.config.invocation_params.dir / folder / name
            reprokit.save(result, f"{stem}.html", f"{stem}.json")
    return outcome
