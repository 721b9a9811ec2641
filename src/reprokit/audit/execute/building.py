"""Builds the software of a run, and says what was really installed."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reprokit.audit.execute.steps import tail
from reprokit.audit.model import Input, Software, digest
from reprokit.audit.outputs import run_folder
from reprokit.audit.placeholders import as_text, fill
from reprokit.audit.records import BuildRecord
from reprokit.audit.tracking import git, package_sources
from reprokit.audit.tracking.dependencies import Dependencies
from reprokit.core.errors import UsageError
from reprokit.formats.documents.yaml import load_settings
from reprokit.launch import environment, process

_PARTS = ("conda", "pip", "git", "source", "build.log", "packages")
_FIND_MODULE = """\
for start in "${MODULESHOME:-/usr/share/modules}/init/bash" /usr/share/lmod/lmod/init/bash \\
    /etc/profile.d/modules.sh /etc/profile.d/lmod.sh; do
  type module >/dev/null 2>&1 || { [ -r "$start" ] && . "$start"; }
done
type module >/dev/null 2>&1 || { echo "there is no Environment Modules or Lmod here" >&2; exit 1; }
"""


def fetch(software: Software, excluded_paths: Sequence[str]) -> BuildRecord:
    """Do all that needs a network: make the environments, and check out the repository."""
    folder = software.folder.absolute()
    # Inherited packages would come before the environment's own.
    activation = "unset PYTHONPATH PYTHONHOME\n" if software.pip or software.conda else ""
    activation += _loading(software.modules)
    with run_folder.claimed_at(folder, folder, _PARTS):
        for name in _PARTS:
            run_folder.remove(folder / name)
        problem, snapshot = None, dependencies(software, excluded_paths).before()
        try:
            if software.conda:
                activation += _fetch_conda(software, activation)
            if software.pip:
                activation += _fetch_pip(software, activation)
            if software.git:
                activation += _fetch_git(software, software.git, activation)
        except UsageError as error:
            problem = f"its software could not be built: {error}"
    return BuildRecord(
        problem=problem,
        log=tail(folder / "build.log"),
        activation=activation,
        depends=snapshot,
        origins=package_sources.states(folder / "pip", excluded_paths, as_installed=True),
    )


def build(software: Software, fetched: BuildRecord, excluded_paths: Sequence[str]) -> BuildRecord:
    """Run the `build` command on what was fetched, and list what is installed."""
    if fetched.problem:
        return fetched
    folder, activation = software.folder.absolute(), fetched.activation
    try:
        with run_folder.claimed_at(folder, folder, _PARTS):
            if software.build:
                _compile(software, software.build, activation)
        installed = dict(_installed(software, activation))
        record = replace(fetched, installed=installed, effect=_effect(activation))
    except UsageError as error:
        record = replace(fetched, problem=f"its software could not be built: {error}")
    # A package's source counts as it was when it was installed, not as it is after the queue.
    now = package_sources.states(folder / "pip", excluded_paths, as_installed=True)
    origins = {place: fetched.origins.get(place, state) for place, state in now.items()}
    return replace(record, log=tail(folder / "build.log"), origins=origins)


def _compile(software: Software, command: str, activation: str) -> None:
    """Build in a copy of the checkout, so that a forced build starts as clean as the first."""
    run_folder.remove(software.prefix)
    shutil.copytree(software.prefix.with_name("source"), software.prefix, symlinks=True)
    prefix = str(software.prefix)
    command = fill(command, {"prefix": prefix})
    _execute(software, f"cd {shlex.quote(prefix)} || exit\nset -e\n{command}", activation)


def is_up_to_date(software: Software, record: BuildRecord, excluded_paths: Sequence[str]) -> bool:
    """Say whether a build still stands, with the same modules, sources and files."""
    if record.problem or not record.depends or (software.built and not software.prefix.is_dir()):
        return False
    origins = package_sources.states(software.folder / "pip", excluded_paths, as_installed=False)
    if (_effect(record.activation), origins) != (record.effect, record.origins):
        return False
    return dependencies(software, excluded_paths).are_unchanged(record.depends)


def dependencies(software: Software, excluded_paths: Sequence[str]) -> Dependencies:
    """Return the programs that `build` names, and the files that list requirements."""
    words = [word for entry in software.pip for word in _arguments(entry)]
    words += [software.conda] if isinstance(software.conda, str) else []
    local = [Input(word, word, False) for word in words if os.path.isfile(word)]
    variables = environment.for_layout(1, 1, None) | dict(software.env)
    return Dependencies(
        [software.build, *dict(software.env).values()], variables, local, excluded_paths
    )


def _effect(activation: str) -> str:
    """Hash the variables that this code sets. They show it if a module has been changed."""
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


def _execute(software: Software, command: str, activation: str) -> None:
    """Run a step of the build in the working directory, and raise if it fails."""
    folder = software.folder.absolute()
    script, log = f"cd {shlex.quote(os.getcwd())} || exit\n{command}", folder / "build.log"
    variables = environment.for_layout(1, 1, None, activation) | dict(software.env)
    failure = process.execute(script, folder, variables, (log, log), None).problem
    if failure:
        raise UsageError(f"it {failure}")


def _loading(modules: Sequence[str]) -> str:
    """Return shell code that loads the modules, and fails if one is missing."""
    if not modules:
        return ""
    # Lmod's `is-loaded` knows neither partial versions, such as gcc/11, nor aliases.
    return _FIND_MODULE + "".join(
        f"module load {name} && {{ module is-loaded {name} || module is-avail {name}; }} || "
        f"{{ echo there is no module {name} >&2; exit 1; }}\n"
        for name in map(shlex.quote, modules)
    )


def _fetch_conda(software: Software, activation: str) -> str:
    """Make the conda environment, and return the shell code that activates it."""
    prefix = software.folder.absolute() / "conda"
    _execute(software, shlex.join(_conda(software.conda, prefix)), activation)
    variables = {"CONDA_PREFIX": str(prefix)} | _conda_variables(software.conda, prefix)
    exports = [f"export {shlex.quote(f'{key}={value}')}\n" for key, value in variables.items()]
    scripts = f"{shlex.quote(str(prefix))}/etc/conda/activate.d/*.sh"
    return (
        f"{''.join(exports)}{_first_on_path(prefix / 'bin')}"
        f'for script in {scripts}; do [ ! -r "$script" ] || . "$script"; done\n'
    )


def _conda_variables(wanted: str | tuple[str, ...], prefix: Path) -> dict[str, str]:
    """Return the variables that the packages set, and over them the environment file's."""
    variables: dict[object, object] = {}
    for path in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        variables |= json.loads(path.read_bytes())
    # From the file itself: not every installer keeps them, or keeps 1.10 from becoming 1.1.
    if isinstance(wanted, str) and wanted.endswith((".yml", ".yaml")):
        variables |= load_settings(Path(wanted)).get("variables") or {}
    return {
        as_text(key): "" if value is None else as_text(value) for key, value in variables.items()
    }


def _fetch_pip(software: Software, activation: str) -> str:
    """Make the virtual environment, and return the shell code that activates it."""
    folder = software.folder.absolute()
    venv, uv = folder / "pip", [sys.executable, "-m", "uv", "--no-progress"]
    python = software.python or (folder / "conda/bin/python" if software.conda else sys.executable)
    requirements = [word for entry in software.pip for word in _arguments(entry)]
    target = ["--python", str(venv / "bin/python")]
    commands = (
        [*uv, "venv", "--no-project", "--python", str(python), str(venv)],
        [*uv, "pip", "install", "--refresh", *target, *requirements],
        [*uv, "pip", "list", "--format=json", *target],
    )
    listing = shlex.quote(str(folder / "packages"))
    _execute(software, f"{' && '.join(map(shlex.join, commands))} >{listing}", activation)
    return f"export VIRTUAL_ENV={shlex.quote(str(venv))}\n{_first_on_path(venv / 'bin')}"


def _fetch_git(software: Software, repository: str, activation: str) -> str:
    """Check out the commit with its submodules, and return shell code that puts it on PATH."""
    checkout = software.prefix.with_name("source") if software.build else software.prefix
    commit = software.commit or git.resolve(repository, software.ref)
    commands = (
        ["git", "clone", "--quiet", "--no-checkout", "--", repository, str(checkout)],
        ["cd", str(checkout)],
        ["git", "checkout", "--quiet", "--detach", commit],
        ["git", "submodule", "update", "--init", "--recursive"],
    )
    _execute(software, " && ".join(map(shlex.join, commands)), activation)
    return _first_on_path(software.prefix / "bin", software.prefix)


def _conda(wanted: str | tuple[str, ...], prefix: Path) -> list[str]:
    """Return the command that makes a conda environment from a file or from packages."""
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not tool:
        raise UsageError("none of micromamba, mamba and conda is on PATH; install one")
    if isinstance(wanted, str):
        return [tool, "env", "create", "--yes", "--prefix", str(prefix), "--file", wanted]
    channel = ["--override-channels", "--channel", "conda-forge"]
    return [tool, "create", "--yes", "--prefix", str(prefix), *channel, *wanted]


def _installed(software: Software, activation: str) -> Iterator[tuple[str, str]]:
    """Yield the name and version of each module, package and commit."""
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
        venv_config = (software.folder / "pip/pyvenv.cfg").read_text()
        yield "python", venv_config.partition("version_info = ")[2].split("\n")[0]
    if software.git:
        yield "commit", git.run("-C", str(software.prefix), "log", "-1", "--format=%H %s")
