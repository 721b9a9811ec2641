"""Sets the variables that a program is started with, and picks those that are recorded."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache

import psutil

from reprokit.core.errors import UsageError

DEFAULT_LAUNCHER = "mpiexec -n {ranks}"

_THREAD_COUNTS = (
    "BLIS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "JULIA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": ""}

# Left alone, Open MPI (4, then 5) refuses more ranks than cores, and pins all of a rank's threads
# to one core.
_OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}

# What says that a process is a rank of some job. A run must not inherit that from its starter.
_INHERITED = re.compile(
    r"REPROKIT_.*|PMIX?_(FD|PORT|RANK|SIZE|NAMESPACE|SERVER_URI\d*)|OMPI_COMM_WORLD_.*|SLURM_PROCID"
    r"|TORCHELASTIC_RUN_ID"
)
_OF_A_RANK = re.compile(
    r"(PMIX?|PALS|SLURM|MPI_LOCAL)_?.*|OMPI_(?!MCA_|ALLOW_).*|OMPI_MCA_(ess|initial|orte|pmix).*"
)
# From these an mpiexec learns which nodes a Slurm job has, and how many ranks go on each.
_ALLOCATION = re.compile(
    r"SLURM_((JOB_)?NODELIST|NNODES|JOB_NUM_NODES|TASKS_PER_NODE|JOB_CPUS_PER_NODE|CPUS_PER_TASK)"
)
_RECORDED = re.compile(
    r"\w+_NUM_THREADS|\w+_VISIBLE_DEVICES|OMP_(DYNAMIC|PLACES|PROC_BIND|SCHEDULE|THREAD_LIMIT)"
    r"|CUBLAS_WORKSPACE_CONFIG|JAX_ENABLE_X64|JAX_PLATFORMS|LD_LIBRARY_PATH|LD_PRELOAD"
    r"|LOADEDMODULES|MKL_CBWR|MKL_DYNAMIC|NVIDIA_TF32_OVERRIDE|OPENBLAS_CORETYPE|PYTHONHASHSEED"
    r"|PYTHONPATH|SLURM_JOB_ID|VECLIB_MAXIMUM_THREADS|XLA_FLAGS"
)
_SECRET = re.compile(r"AUTH|CREDENTIAL|KEY|LICEN[CS]E|PASS|SECRET|TOKEN", re.IGNORECASE)


def for_layout(
    ranks: int, threads: int, device: str | None, activation: str = ""
) -> dict[str, str]:
    """Return all the variables for a program with these ranks, threads and device.

    `activation` is shell code that loads its software. The thread counts are all set anew, since
    Snakemake's own follow `--cores`.
    """
    inherited = {key: value for key, value in os.environ.items() if not _INHERITED.fullmatch(key)}
    inherited = _allocation() | inherited
    # Last, for an environment that was not activated: its mpiexec is then better than none.
    inherited["PATH"] = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if activation:
        inherited = _activated(activation, tuple(inherited.items()))
    open_mpi = {key: inherited[key] for key in _OPEN_MPI if key in inherited}
    return inherited | asked(ranks, threads, device) | open_mpi


def asked(ranks: int, threads: int, device: str | None) -> dict[str, str]:
    """Return the variables that ask for these ranks, threads and device."""
    return {
        **_OPEN_MPI,
        **dict.fromkeys(_THREAD_COUNTS, str(threads)),
        **(_NO_GPUS if device == "cpu" else {}),
        **({"REPROKIT_DEVICE": device} if device else {}),
        "REPROKIT_RANKS": str(ranks),
        "REPROKIT_THREADS": str(threads),
    }


@cache
def _allocation() -> dict[str, str]:
    """Recover the Slurm job's nodes from its batch script: Snakemake's job step drops them."""
    job = os.environ.get("SLURM_JOB_ID")
    if not job or "SLURM_JOB_NODELIST" in os.environ:
        return {}
    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            variables = parent.environ()
            if variables.get("SLURM_JOB_ID") == job and "SLURM_JOB_NODELIST" in variables:
                return {key: variables[key] for key in filter(_ALLOCATION.fullmatch, variables)}
    return {}


@cache
def _activated(code: str, variables: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Return the variables as they are after this shell code has run."""
    script = f"{{\n{code}\n}} >&2\nenv -0"
    done = subprocess.run(
        ["bash", "-c", script], env=dict(variables), capture_output=True, check=False
    )
    if done.returncode:
        raise UsageError(f"its software does not load: {os.fsdecode(done.stderr).strip()[-500:]}")
    entries = os.fsdecode(done.stdout).split("\0")[:-1]
    return {key: value for key, _, value in (entry.partition("=") for entry in entries)}


def outside_mpi(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without a rank's own, so that a child does not join its world."""
    return {key: value for key, value in variables.items() if not _OF_A_RANK.fullmatch(key)}


def steering() -> dict[str, str]:
    """Return the inherited variables that are known to change results."""
    own = (*_THREAD_COUNTS, *_NO_GPUS, "SLURM_JOB_ID")
    return {key: value for key, value in recorded(os.environ).items() if key not in own}


def recorded(variables: Mapping[str, str], chosen: Collection[str] = ()) -> dict[str, str]:
    """Return the variables that go into a run's record, with secrets hidden.

    Reports get shared, so these are a fixed list and the `chosen` ones, never everything.
    """
    return {
        key: "(hidden)" if _SECRET.search(key) else value
        for key, value in sorted(variables.items())
        if key in chosen or _RECORDED.fullmatch(key)
    }
