"""Writes `again.sh`, for a user who wants to try a debugger or a mended program on one run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping

from reprokit import own_files
from reprokit.audit.execute.setup import Setup
from reprokit.launch import environment, handshake, preload, rounding


def write(setup: Setup, command: str, resuming: Mapping[str, str]) -> str:
    """Write the script, and return the command that starts it from any folder."""
    run, recipe = setup.run, setup.run.recipe
    target = f"{shlex.quote(str(run.folder.absolute()))}/again.XXXX"
    lines = ["#!/usr/bin/env bash", "# Makes this run again, in a new folder.", "set -o pipefail"]
    lines += [f'cd "$(mktemp -d {target})" && pwd >&2 || exit', setup.activation]
    for source in recipe.inputs:
        paths = shlex.join([os.path.abspath(source.path), source.name])
        folder = shlex.quote(os.path.dirname(source.name) or ".")
        lines.append(f"mkdir -p {folder}; {'ln -s' if source.link else 'cp -RLp'} {paths}")
    variables = environment.asked(recipe.ranks, recipe.threads, recipe.device)
    variables |= {key: setup.variables[key] for key in recipe.env} | dict(resuming)
    lines += [f"export {key}={shlex.quote(value)}" for key, value in variables.items()]
    if resuming:
        lines.append(f'export {handshake.RUN}="$(pwd -P)"')
    if run.rounding:
        before = {key: x for key, x in setup.variables.items() if key in preload.VARIABLES}
        exports = rounding.variables(before, run.rounding).items()
        exported = "".join(f"export {key}={shlex.quote(x)}\n" for key, x in exports)
        command = exported + command
    steps = [setup.filled(recipe.before or ""), command, setup.filled(run.after or "")]
    lines += [f"(\n{step}\n) || exit" for step in steps if step]
    script = run.folder / "again.sh"
    own_files.write(script, "\n".join(lines) + "\n")
    script.chmod(0o700)
    return shlex.quote(str(script.absolute()))
