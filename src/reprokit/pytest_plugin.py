"""The fixture `golden`, and results that are spelt out when a test fails.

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
    def __init__(self, test: pytest.Item) -> None:
        self._test = test
        self._used: set[str] = set()

    def __call__(self, value: object, name: str = "", **options: Any) -> None:
        __tracebackhide__ = True
        if name in self._used:
            raise reprokit.UsageError("a test's golden copies need names of their own; give one")
        self._used.add(name)
        is_path = isinstance(value, os.PathLike)
        stem = _slug(self._test.nodeid.partition("::")[2] + f".{name}" * bool(name))
        ending = "".join(Path(value).suffixes) if isinstance(value, os.PathLike) else ".h5"
        path = self._test.path.parent / "golden" / self._test.path.stem / f"{stem}{ending}"
        blessing = self._test.config.getoption(BLESS)
        if not (path.exists() or blessing):
            pytest.fail(f"there is no golden copy {path}; store it with {BLESS}", pytrace=False)
        from reprokit.core.objects import to_tree
        from reprokit.core.tree import later

        result = reprokit.diff(path, value if is_path else later(to_tree, value), **options)
        if result.passed:
            return
        if not blessing:
            error = reprokit.Mismatch(result)
            error.add_note(f"The reference is {path}. If the change is meant, rerun with {BLESS}.")
            raise error
        with tempfile.TemporaryDirectory(prefix=".", dir=_made(path.parent)) as folder:
            _store(value, draft := Path(folder, path.name))
            reprokit.assert_same(draft, value if is_path else later(to_tree, value), **options)
            if path.is_dir():
                path.rename(Path(folder, ".old"))
            draft.replace(path)
        self._test.stash.setdefault(_BLESSED, []).append(path)


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _store(value: object, path: Path) -> None:
    from reprokit.formats.own.golden_value import as_bytes

    if isinstance(value, os.PathLike):
        (shutil.copytree if os.path.isdir(value) else shutil.copyfile)(value, path)
    else:
        path.write_bytes(as_bytes(value))


def _slug(name: str) -> str:
    """Two names never share a file, not even where case is not told apart."""
    plain = re.sub(r"[^a-z0-9_.-]+", "_", name.lower())[:100]
    return (
        plain if plain == name else f"{plain}{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
    )


@pytest.fixture
def golden(request: pytest.FixtureRequest) -> _Golden:
    """`golden(value, name="", **rules)` compares any value, or the files at a `Path`, with a copy
    that is stored beside the test. Only --reprokit-bless writes that copy."""
    return _Golden(request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    if blessed := item.stash.get(_BLESSED, None):  # it was compared with nothing, so has not passed
        pytest.skip(f"stored {', '.join(map(str, blessed))}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    outcome = yield
    if not (outcome.failed and call.excinfo and "reprokit.core.result" in sys.modules):
        return outcome
    error, nearby = call.excinfo.value, call.excinfo.traceback[-1].locals
    found = {id(x): x for x in nearby.values() if isinstance(x, reprokit.Result)}
    results = {f"reprokit's result {i}": x for i, x in enumerate(found.values(), 1)}
    if isinstance(error, reprokit.Mismatch):
        results = {"": error.result}
    for number, (title, result) in enumerate(results.items()):
        if title:  # as after `assert result.passed`, which shows none of it
            outcome.sections.append((title, str(reprokit.Mismatch(result))))
        if folder := item.config.getoption("--reprokit-reports"):
            stem = (
                item.config.invocation_params.dir
                / folder
                / (_slug(item.nodeid) + f".{number}" * bool(number))
            )
            reprokit.save(result, f"{stem}.html", f"{stem}.json")
    return outcome
