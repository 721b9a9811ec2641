"""Does a program give the same answer? If not, where does it first go wrong?"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reprokit.api import Mismatch, assert_same, diff, save
    from reprokit.core.errors import UsageError
    from reprokit.core.objects import NotReproducible, register
    from reprokit.core.result import Finding, Result, Verdict
    from reprokit.probes.gradients.check import check_grads, each
    from reprokit.probes.layers.check import compare_layers
    from reprokit.probes.layers.graphs import Step
    from reprokit.probes.shadow.shadowing import shadow

__version__ = "0.2.0"
__all__ = [
    "Finding",
    "Mismatch",
    "NotReproducible",
    "Result",
    "Step",
    "UsageError",
    "Verdict",
    "assert_same",
    "check_grads",
    "compare_layers",
    "diff",
    "each",
    "register",
    "save",
    "shadow",
    "snakefile",
]

_HOMES = (
    *("core.errors", "core.result", "core.objects", "api"),
    *("probes.shadow.shadowing", "probes.gradients.check", "probes.layers.check"),
)


def snakefile() -> str:
    """The path of the workflow, for a `module` statement in another pipeline."""
    from pathlib import Path

    return str((Path(__file__).parent / "workflow" / "Snakefile").resolve())


def __getattr__(name: str) -> Any:
    # On first use, since every rank of an audited job imports this package to record itself.
    if name == "job":
        return import_module(f"{__name__}.job")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
