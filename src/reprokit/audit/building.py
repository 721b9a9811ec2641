"""Builds the software of a run, and says what was really installed."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from reprokit.audit import folders, git, origins
from reprokit.audit.dependencies import Dependencies
from reprokit.audit.plan import Input, Software, digest
from reprokit.audit.running import tail
from reprokit.core.errors import UsageError
from reprokit.core.result import Json
from reprokit.launch import environment, process

_PARTS = ("conda", "pip", "git", "build.log", "packages")
_FIND_MODULE = """\
for start in "${MODULESHOME:-/usr/share/modules}/init/bash" /usr/share/lmod/lmod/init/bash \\
    /etc/profile.d/modules.sh /etc/profile.d/lmod.sh; do
  type module >/dev/null 2>&1 || { [ -r "$start" ] && . "$start"; }
done
type module >/dev/null 2>&1 || { echo "there is no Environment Modules or Lmod here" >&2; exit 1; }
"""


def build(software: Software, own: Sequence[str]) -> Json:
    folder, log = software.folder.absolute(), software.folder / "build.log"
    folders.claim_at(folder, folder, _PARTS)
    for name in _PARTS:
        folders.remove(folder / name)
    # Inherited packages would come before the environment's own.
    activation = "unset PYTHONPATH PYTHONHOME\n" * bool(software.pip or software.conda)
    problem, noted = None, dependencies(software, own).note()
    try:
        for command, enables in _steps(software):
            script = f"cd {shlex.quote(os.getcwd())} || exit\n{command}"
            variables = environment.for_layout(1, 1, None, activation) | dict(software.env)
            if failure := process.execute(script, folder, variables, (log, log), None).problem:
                raise UsageError(f"it {failure}")
            activation += enables
        installed, effect = dict(_installed(software, activation)), _effect(activation)
    except UsageError as error:
        problem, installed, effect = f"its software could not be built: {error}", {}, ""
    return {
        "problem": problem,
        "log": tail(log),
        "activation": activation,
        "effect": effect,
        "installed": installed,
        "depends": noted,
        "origins": origins.states(folder / "pip", own, as_installed=True),
    }


def holds(software: Software, record: Json, own: Sequence[str]) -> bool:
    if record["problem"] or (software.built and not software.prefix.is_dir()):
        return False
    try:
        sources = origins.states(software.folder / "pip", own, as_installed=False)
        same = (_effect(record["activation"]), sources) == (record["effect"], record["origins"])
    except UsageError:
        return False
    return same and dependencies(software, own).still_hold(record["depends"])


def dependencies(software: Software, own: Sequence[str]) -> Dependencies:
    """The programs that `build` names, and the files that list requirements."""
    words = [word for entry in software.pip for word in _arguments(entry)]
    words += [software.conda] if isinstance(software.conda, str) else []
    local = [Input(word, word, False) for word in words if os.path.isfile(word)]
    variables = environment.for_layout(1, 1, None) | dict(software.env)
    return Dependencies([software.build, *dict(software.env).values()], variables, local, own)


def _effect(activation: str) -> str:
    """A module may be changed behind our back; the variables that it sets show that."""
    before, after = (environment.for_layout(1, 1, None, code) for code in ("", activation))
    added = {
        key: [part for part in value.split(":") if part not in before.get(key, "").split(":")]
        for key, value in after.items()
        if not key.startswith(("_", "BASH_FUNC", "SHLVL", "PWD", "OLDPWD"))
    }
    return digest({key: parts for key, parts in added.items() if parts})


def _arguments(entry: str) -> list[str]:
    return shlex.split(entry) if entry.startswith("-") else [entry]


def _first_on_path(*paths: Path) -> str:
    return f'export PATH={shlex.quote(os.pathsep.join(map(str, paths)))}:"$PATH"\n'


def _steps(software: Software) -> Iterator[tuple[str, str]]:
    """Each a command, and the shell code that afterwards makes use of what it built."""
    folder, quote = software.folder.absolute(), shlex.quote
    if software.modules:
        load = _FIND_MODULE + "".join(
            f"module load {name} && module is-loaded {name} || "
            f"{{ echo there is no module {name} >&2; exit 1; }}\n"
            for name in map(quote, software.modules)
        )
        yield ":", load
    if software.conda:
        conda = folder / "conda"
        scripts = f"{quote(str(conda))}/etc/conda/activate.d/*.sh"
        yield (
            shlex.join(_conda(software.conda, conda)),
            f"export CONDA_PREFIX={quote(str(conda))}\n{_first_on_path(conda / 'bin')}"
            f'for script in {scripts}; do [ ! -r "$script" ] || . "$script"; done\n',
        )
    if software.pip:
        venv, uv = folder / "pip", [sys.executable, "-m", "uv", "--no-progress"]
        python = software.python or (
            folder / "conda/bin/python" if software.conda else sys.executable
        )
        requirements = [word for entry in software.pip for word in _arguments(entry)]
        target = ["--python", str(venv / "bin/python")]
        commands = (
            [*uv, "venv", "--no-project", "--python", str(python), str(venv)],
            [*uv, "pip", "install", "--refresh", *target, *requirements],
        )
        listing = shlex.join([*uv, "pip", "list", "--format=json", *target])
        yield (
            " && ".join(
                [*map(shlex.join, commands), f"{listing} >{quote(str(folder / 'packages'))}"]
            ),
            f"export VIRTUAL_ENV={quote(str(venv))}\n{_first_on_path(venv / 'bin')}",
        )
    if software.git:
        checkout, commit = (
            folder / "git",
            software.commit or git.resolve(software.git, software.ref),
        )
        yield (
            shlex.join(
                ["git", "clone", "--quiet", "--no-checkout", "--", software.git, str(checkout)]
            )
            + f" && cd {quote(str(checkout))} && git checkout --quiet --detach {commit}"
            + " && git submodule update --init --recursive",
            _first_on_path(checkout / "bin", checkout),
        )
    if software.build:
        command = software.build.replace("{prefix}", str(software.prefix))
        yield f"cd {quote(str(software.prefix))} || exit\nset -e\n{command}", ""


def _conda(wanted: str | tuple[str, ...], prefix: Path) -> list[str]:
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not tool:
        raise UsageError("none of micromamba, mamba and conda is on PATH; install one")
    if isinstance(wanted, str):
        return [tool, "env", "create", "--yes", "--prefix", str(prefix), "--file", wanted]
    channel = ["--override-channels", "--channel", "conda-forge"]
    return [tool, "create", "--yes", "--prefix", str(prefix), *channel, *wanted]


def _installed(software: Software, activation: str) -> Iterator[tuple[str, str]]:
    if software.modules:
        loaded = environment.for_layout(1, 1, None, activation).get("LOADEDMODULES", "")
        for name, _, version in (module.partition("/") for module in loaded.split(":")):
            yield f"module {name}", version
    for path in sorted(software.folder.glob("conda/conda-meta/*.json")):
        name, version, variant = path.stem.rsplit("-", 2)
        yield name, f"{version} {variant}"
    if software.pip:
        for package in json.loads((software.folder / "packages").read_bytes()):
            yield package["name"], package["version"]
        said = (software.folder / "pip/pyvenv.cfg").read_text()
        yield "python", said.partition("version_info = ")[2].split("\n")[0]
    if software.git:
        yield "commit", git.ask("-C", str(software.prefix), "log", "-1", "--format=%H %s")
