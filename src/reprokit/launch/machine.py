"""What this machine is, what is installed on it, and which GPUs it offers."""

from __future__ import annotations

import glob
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

_GPU_FILES = ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dri/renderD*", "/dev/dxg")
GPU_FILE = re.compile(r"/dev/(nvidia[0-9]+|kfd|dri/renderD[0-9]+|dxg)")
_SYSTEM = ("/bin/", "/etc/", "/lib/", "/lib32/", "/lib64/", "/run/", "/sbin/", "/usr/")
_PACKAGES = re.compile(r"/(site-packages|dist-packages|lib/python3\.\d+t?)(/|$)")
_PASSING = re.compile(
    r"/etc/mtab|"  # a link into /proc
    r"/(var/)?run/(?!media/).*|.*/__pycache__(/.*)?|/dev/shm/(vader|sm|mpich|ucx)_.*"
    r"|.*/((ompi|prte|prterun|pmix)\.[^/]+\.\d+|(openmpi-sessions-|spmix_appdir_|pmix_)[^/]+)(/.*)?"
)
_LAUNCHER = re.compile(
    r"mpi(exec|run)([._].*)?|(orte|prte)(run|d)?|(hydra_|pmi_proxy).*|(ap|ib|js|s)run"
)


def is_installed(path: str) -> bool:
    """Say whether a file came with the system or a Python package, and is not a user's own."""
    path = os.path.normpath(path)
    return is_of_the_system(path) or bool(_PACKAGES.search(path))


def is_of_the_system(path: str) -> bool:
    """Say whether a path lies in a folder of the operating system's."""
    return f"{path}/".startswith(_SYSTEM)


def is_passing(path: str) -> bool:
    """Say whether a path comes and goes with every run, as the files of MPI's sessions do."""
    return bool(_PASSING.fullmatch(path))


def is_launcher(program: str) -> bool:
    """Say whether a program is one of the known launchers, or a daemon of one."""
    return bool(_LAUNCHER.fullmatch(os.path.basename(program)))


@cache
def cpu() -> str:
    """Return the processor's model name."""
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.machine()


@cache
def gpu_files() -> list[str]:
    """Return the device files of this machine's GPUs."""
    return sorted(path for pattern in _GPU_FILES for path in glob.glob(pattern))


def missing_gpu(variables: Mapping[str, str]) -> str | None:
    """Say why a program started with these variables would find no GPU, or return None."""
    cuda = variables.get("CUDA_VISIBLE_DEVICES")
    amd = variables.get("HIP_VISIBLE_DEVICES") or variables.get("ROCR_VISIBLE_DEVICES")
    if cuda in ("", "-1", "NoDevFiles") and not amd:
        return f"CUDA_VISIBLE_DEVICES={cuda!r} hides every GPU"
    allocated = "SLURM_JOB_ID" in variables and bool(cuda or amd)
    built_in = platform.system() == "Darwin" and platform.machine() == "arm64"
    if gpu_files() or allocated or built_in:
        return None
    return f"{os.uname().nodename} has no GPU"
