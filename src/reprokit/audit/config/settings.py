"""A config as typed records, made once from one that fits the schema. The defaults are here.

Placeholders such as `{ranks}` are still to be filled in.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from reprokit.audit.config import axes
from reprokit.audit.config.axes import Axes
from reprokit.audit.config.overrides import Overrides
from reprokit.audit.model import Checkpoint, ComparisonResources
from reprokit.audit.placeholders import as_list, as_texts
from reprokit.core.errors import UsageError
from reprokit.core.result import Json

T = TypeVar("T")
RuleEntry = Mapping[str, Any]
"""A rule as it was written. It is parsed once its placeholders are filled in."""


@dataclass(frozen=True)
class InputConfig:
    path: str
    name: str | None = None
    link: bool = False


@dataclass(frozen=True)
class ResumeConfig:
    command: str | None
    at: tuple[str, ...]
    replay: bool
    replayed_rounds: tuple[str, ...]
    """The rounds to be replayed, if not all."""


@dataclass(frozen=True)
class EnsembleConfig:
    members: int = 20
    candidates: int = 3
    alpha: float = 0.01


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    command: str
    before: str | None
    after: str | None
    inputs: tuple[InputConfig, ...]
    checkpoints: tuple[Checkpoint, ...]
    outputs: tuple[str, ...]
    vary: Axes
    cases: Axes
    controls: Axes
    combines_all: bool
    compares_to_previous: bool
    repeats: int
    auto: bool
    ensemble: EnsembleConfig | None
    rules: tuple[RuleEntry, ...]
    confirm: str | None
    resume: ResumeConfig | None
    golden: str | None
    comparing: ComparisonResources
    setup: Overrides
    """The keys that a value of an axis may change."""

    def under(self, overrides: Overrides) -> AuditConfig:
        """Return the audit with a value's overrides laid over its own settings."""
        return replace(self, setup=self.setup.under(overrides))

    def starting(self) -> list[object]:
        """Return the settings that decide what a run starts with."""
        return [self.command, self.before, self.setup.env, self.inputs, self.setup.software]


@dataclass(frozen=True, kw_only=True)
class DiffConfig:
    reference: str
    candidate: str
    rules: tuple[RuleEntry, ...]
    expect: str | None
    comparing: ComparisonResources
    cases: Axes


@dataclass(frozen=True, kw_only=True)
class PipelineConfig:
    folder: str
    snakefile: str | None
    directory: str
    targets: tuple[str, ...]
    options: str
    config: Json
    configs: Mapping[tuple[str, str], Json]
    """What each named value lays over that, by its axis and its name."""
    run: AuditConfig
    """The keys that it shares with an audit. The command is still to be written."""


@dataclass(frozen=True)
class CheckConfig:
    result: str
    expect: str | None


@dataclass(frozen=True, kw_only=True)
class Config:
    audits: Mapping[str, AuditConfig]
    diffs: Mapping[str, DiffConfig]
    checks: Mapping[str, CheckConfig]
    pipelines: Mapping[str, PipelineConfig]


def parse(written: Json) -> Config:
    """Turn a config that fits the schema into records."""
    launcher = written.get("launcher")

    def section(key: str, parse_entry: Callable[[Json], T]) -> dict[str, T]:
        entries = {}
        for name, entry in (written.get(key) or {}).items():
            with errors_under(f"{key}.{name}"):
                entries[name] = parse_entry(entry)
        return entries

    return Config(
        audits=section("audits", lambda audit: _audit(audit, launcher)),
        diffs=section("diffs", lambda diff: _diff(diff, launcher)),
        checks=section("checks", lambda check: CheckConfig(check["result"], check.get("expect"))),
        pipelines=section("pipelines", _pipeline),
    )


@contextmanager
def errors_under(place: str) -> Iterator[None]:
    """Put a place in the config before the message of any usage error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _audit(written: Json, site_launcher: str | None) -> AuditConfig:
    return AuditConfig(
        command=written["command"],
        before=written.get("before"),
        after=written.get("after"),
        inputs=tuple(map(_input, as_list(written.get("inputs", [])))),
        checkpoints=tuple(map(_checkpoint, as_list(written.get("checkpoints", [])))),
        outputs=tuple(as_list(written.get("outputs", []))),
        vary=axes.parse(written.get("vary", {})),
        cases=axes.parse(written.get("cases", {})),
        controls=axes.parse(written.get("controls", {})),
        combines_all=written.get("combine") == "all",
        compares_to_previous=written.get("compare_to") == "previous",
        repeats=written.get("repeats", 2),
        auto=written.get("auto", False),
        ensemble=_ensemble(written) if "ensemble" in written else None,
        rules=(*([{"noise": True}] if written.get("auto") else []), *written.get("rules", ())),
        confirm=written.get("confirm"),
        resume=_resume(written["resume"]) if "resume" in written else None,
        golden=written.get("golden"),
        comparing=_comparing(written.get("comparing", {}), site_launcher),
        setup=Overrides(launcher=site_launcher).under(Overrides.parse(written)),
    )


def _diff(written: Json, site_launcher: str | None) -> DiffConfig:
    return DiffConfig(
        reference=written["reference"],
        candidate=written["candidate"],
        rules=tuple(written.get("rules", ())),
        expect=written.get("expect"),
        comparing=_comparing(written.get("comparing", {}), site_launcher),
        cases=axes.parse(written.get("cases", {})),
    )


def _pipeline(written: Json) -> PipelineConfig:
    vary, configs = copy.deepcopy(written.get("vary", {})), {}
    for axis, values in vary.items():
        for name, value in values.items() if isinstance(values, Mapping) else ():
            if isinstance(value, dict) and "config" in value:
                configs[axis, name] = value.pop("config")
    return PipelineConfig(
        folder=written.get("folder", "."),
        snakefile=written.get("snakefile"),
        directory=written.get("directory", "."),
        targets=as_texts(written.get("targets", [])),
        options=written.get("options", ""),
        config=written.get("config", {}),
        configs=configs,
        run=_audit(written | {"command": "", "vary": vary}, None),
    )


def _ensemble(audit: Json) -> EnsembleConfig:
    for key in ("auto", "controls", "golden", "resume", "repeats"):
        if audit.get(key) and not (key == "repeats" and audit[key] == 1):
            raise UsageError(
                f"`{key}` needs runs that agree value by value, while `ensemble` compares only "
                "their statistics; keep one"
            )
    if audit.get("compare_to") == "previous":
        raise UsageError("an `ensemble` compares each setting with the baseline; drop `compare_to`")
    return EnsembleConfig(**audit["ensemble"])


def _input(written: str | Json) -> InputConfig:
    if isinstance(written, str):
        return InputConfig(written)
    return InputConfig(written["path"], written.get("as"), written.get("link", False))


def _checkpoint(written: str | Json) -> Checkpoint:
    if isinstance(written, str):
        return Checkpoint(written)
    if ("along" in written) == ("starts" in written):
        raise UsageError(f"the checkpoints in {written['file']} need either `along` or `starts`")
    return Checkpoint(written["file"], written.get("along"), written.get("starts"))


def _resume(written: Json) -> ResumeConfig:
    replay = written.get("replay", False)
    return ResumeConfig(
        command=written.get("command"),
        at=tuple(dict.fromkeys(as_texts(written.get("at", [])))),
        replay=bool(replay),
        replayed_rounds=as_texts(replay) if isinstance(replay, list) else (),
    )


def _comparing(written: Json, site_launcher: str | None) -> ComparisonResources:
    """Parse the key `comparing`.

    Its default launcher is the site's, since an audit's own is for its program's MPI.
    """
    return ComparisonResources(
        ranks=written.get("ranks", 1),
        threads=written.get("threads", 1),
        launcher=written.get("launcher", site_launcher),
        resources=tuple(written.get("resources", {}).items()),
    )
