"""An audit's settings at one point of its axes, with every placeholder filled in."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from reprokit.audit.config import unused_axes
from reprokit.audit.config.axes import Point
from reprokit.audit.config.placeholders import fill, text, used
from reprokit.audit.model import Input, Recipe, Run, Software, digest
from reprokit.audit.tracking.command_files import VARIABLE
from reprokit.core.errors import UsageError
from reprokit.launch.environment import DEFAULT_LAUNCHER

Settings = Mapping[str, Any]

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FOR_BUILDS = re.compile(r"(MPI)?(CC|CXX|FC|F77|F90)|\w*FLAGS|LDLIBS|LIBS|CMAKE_\w+")


def everywhere() -> dict[str, str]:
    return {"root": os.getcwd(), "python": sys.executable}


def located(path: str, prefix: str) -> str:
    """Where a path of the config leads. `prefix` is that of the module, if it was given one."""
    path = os.path.expanduser(path)
    return path if path.startswith("..") else os.path.join(prefix, path)


@dataclass(frozen=True)
class Resolved:
    point: Point
    settings: Settings
    names: Mapping[str, str]
    run: Run
    """Without its folder, as yet."""
    identity: str
    """Equal for two points that would run just the same."""


def laid_over(under: Settings, over: Settings) -> dict[str, Any]:
    settings = dict(under)
    for key, item in over.items():
        if key == "launcher":  # which may add to the one before
            item = fill(item, {key: under.get(key) or DEFAULT_LAUNCHER})
        settings[key] = under.get(key, {}) | item if isinstance(item, dict) else item
    return settings


def resolve(audit: Settings, point: Point) -> Resolved:
    settings, names = dict(audit), everywhere() | {"ranks": "1", "threads": "1"}
    for value in point:
        names |= value.names
        settings = laid_over(settings, value.settings)
    unused_axes.check_ranks(settings, names)
    if software := _software(settings, names):
        names["prefix"] = str(software.prefix)
        if software.pip and "python" in used(settings["command"], {}):
            raise UsageError("{python} is reprokit's own, which lacks `pip`'s packages; say python")
    elif "prefix" in used([settings.get(key) for key in (*unused_axes.STARTING, "after")], names):
        raise UsageError("{prefix} is the built software, but there is no `software`; add it")

    def filled(key: str, default: object = None) -> Any:
        return fill(settings.get(key, default), names)

    recipe = Recipe(
        command=filled("command"),
        before=filled("before"),
        env={key: text(value) for key, value in filled("env", {}).items()},
        inputs=_inputs(listed(filled("inputs", [])), settings["module_prefix"]),
        ranks=int(names["ranks"]),
        threads=int(names["threads"]),
        device=names.get("device"),
        launcher=None,
        software=software,
    )
    texts = [recipe.command, recipe.before, recipe.env, filled("after"), filled("resume")]
    if "launcher" in used(texts, {}):
        recipe = replace(recipe, launcher=filled("launcher"))
    confirm, timeout = _confirm(filled("confirm")), _seconds(filled("timeout"))
    asked = filled("resources", {}).items()
    resources = {
        key: int(item) if re.fullmatch("0|[1-9][0-9]*", text(item)) else item for key, item in asked
    }
    run = Run(Path(), {}, recipe, filled("after"), confirm, timeout, resources)
    # An axis may also act through the machine that it asks for, or through `after` alone.
    hardware = [fill(value.settings.get("resources"), names) for value in point]
    later = used([audit.get("resources"), audit.get("after")], names)
    later -= used([settings.get(key) for key in unused_axes.STARTING], names) | {
        *unused_axes.BUILT_IN
    }
    others = {name: value.names[name] for value in point for name in later & value.names.keys()}
    identity = digest([recipe, list(filter(None, hardware)), others])
    return Resolved(point, settings, names, run, identity)


def _software(settings: Settings, names: Mapping[str, str]) -> Software | None:
    if not (written := fill(settings.get("software"), names)):
        return None
    if lacking := next(
        (key for key in ("ref", "build") if key in written and "git" not in written), None
    ):
        raise UsageError(f"software has `{lacking}` but no `git`; name the repository")
    if "python" in written and "pip" not in written:
        raise UsageError("software has `python` but no `pip`; with conda, list python=3.11 there")

    def texts(key: str) -> tuple[str, ...]:
        return tuple(map(text, listed(written.get(key, []))))

    def path(given: str) -> str:
        remote = "://" in given or re.match(r"[\w.@-]+:", given)
        return given if remote else os.path.abspath(located(given, settings["module_prefix"]))

    conda, read = written.get("conda"), VARIABLE.findall(written.get("build", ""))
    env = {key: text(value) for key, value in fill(settings.get("env", {}), names).items()}
    steering = [key for key in sorted(env) if key in read or _FOR_BUILDS.fullmatch(key)]
    software = Software(
        Path(),
        modules=texts("modules"),
        conda=path(conda) if isinstance(conda, str) else texts("conda"),
        pip=texts("pip"),
        python=text(written["python"]) if "python" in written else None,
        git=path(written["git"]) if "git" in written else None,
        ref=text(written.get("ref", "HEAD")),
        build=written.get("build"),
        env=tuple((key, env[key]) for key in steering),
    )
    return replace(software, folder=settings["results"] / ".software" / digest(software)[:16])


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _inputs(entries: Sequence[Any], prefix: str) -> tuple[Input, ...]:
    inputs: dict[str, Input] = {}
    for entry in ({"path": item} if isinstance(item, str) else item for item in entries):
        path = os.path.normpath(located(entry["path"], prefix))
        name = PurePath(entry.get("as", os.path.basename(os.path.abspath(path))))
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise UsageError(f"the input {path} would lie outside the run's folder; change `as`")
        for other in inputs:
            if name.is_relative_to(other) or PurePath(other).is_relative_to(name):
                raise UsageError(
                    f"the inputs {inputs[other].path} and {path} both go to {name}; "
                    f"rename one with {{path: {path}, as: NAME}}"
                )
        inputs[str(name)] = Input(path, str(name), bool(entry.get("link")))
    return tuple(inputs.values())


def _confirm(pattern: str | None) -> str | None:
    try:
        re.compile((pattern or "").encode())
    except re.error as error:
        raise UsageError(f"confirm is not a regular expression ({error}); escape it") from None
    return pattern


def _seconds(timeout: object) -> float | None:
    if timeout is None:
        return None
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", text(timeout))
    if not found or not float(found[1]):
        raise UsageError(f"timeout is {text(timeout)!r}, but must be a time such as 90s, 10m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


def check_distinct(resolved: Iterable[Resolved]) -> None:
    seen: dict[str, Resolved] = {}
    for one in resolved:
        if (other := seen.setdefault(one.identity, one)) is not one:
            pairs = [(a, b) for a, b in zip(other.point, one.point, strict=True) if a is not b]
            first, second = (", ".join(map(str, side)) for side in zip(*pairs, strict=True))
            raise UsageError(
                f"{first} and {second} would run just the same, so the axis can have no effect; "
                "let it reach `command`, `env` or `inputs`"
            )
