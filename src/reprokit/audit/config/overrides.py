"""The keys of an audit that a named value of an axis may set too, and how the two combine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from reprokit.audit.placeholders import as_text, as_texts, fill
from reprokit.core.result import Json
from reprokit.launch.environment import DEFAULT_LAUNCHER


@dataclass(frozen=True, kw_only=True)
class SoftwareConfig:
    """The key `software`. Each field is None where the config does not set it."""

    modules: tuple[str, ...] | None = None
    conda: str | tuple[str, ...] | None = None
    """An environment file, or packages."""
    pip: tuple[str, ...] | None = None
    python: str | None = None
    git: str | None = None
    ref: str | None = None
    build: str | None = None

    @classmethod
    def parse(cls, written: Json) -> SoftwareConfig:
        def one(key: str) -> str | None:
            return as_text(written[key]) if key in written else None

        def several(key: str) -> tuple[str, ...] | None:
            return as_texts(written[key]) if key in written else None

        return cls(
            modules=several("modules"),
            conda=one("conda") if isinstance(written.get("conda"), str) else several("conda"),
            pip=several("pip"),
            python=one("python"),
            git=one("git"),
            ref=one("ref"),
            build=one("build"),
        )

    def under(self, other: SoftwareConfig) -> SoftwareConfig:
        """Return these settings, with those that the other sets in their place."""
        return replace(self, **{key: x for key, x in vars(other).items() if x is not None})


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """The settings of an audit that a named value of an axis may change."""

    env: Mapping[str, str] = field(default_factory=dict)
    resources: Mapping[str, int | str] = field(default_factory=dict)
    software: SoftwareConfig = field(default_factory=SoftwareConfig)
    launcher: str | None = None
    timeout: str | None = None
    expect: str | None = None

    @classmethod
    def parse(cls, given: Json) -> Overrides:
        return cls(
            env={key: as_text(value) for key, value in given.get("env", {}).items()},
            resources=given.get("resources", {}),
            software=SoftwareConfig.parse(given.get("software", {})),
            launcher=given.get("launcher"),
            timeout=as_text(given["timeout"]) if "timeout" in given else None,
            expect=given.get("expect"),
        )

    def under(self, other: Overrides) -> Overrides:
        """Return these settings with the other's laid over them, key by key."""
        launcher = self.launcher
        if other.launcher is not None:  # which may add to the one before
            launcher = fill(other.launcher, {"launcher": launcher or DEFAULT_LAUNCHER})
        return Overrides(
            env={**self.env, **other.env},
            resources={**self.resources, **other.resources},
            software=self.software.under(other.software),
            launcher=launcher,
            timeout=self.timeout if other.timeout is None else other.timeout,
            expect=other.expect or self.expect,
        )


KEYS = tuple(one.name for one in fields(Overrides))
