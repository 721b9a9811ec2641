"""Provides the ONNX backends that `reprokit layers` knows by name."""

from __future__ import annotations

import json
import pkgutil
import runpy
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reprokit.core.errors import ReadError, UsageError, explain, suggest
from reprokit.probes.layers.graphs import NamedValues
from reprokit.probes.layers.onnx_models import Runner

_CPU = "CPUExecutionProvider"
_KNOWN = (
    "onnx, onnxruntime[:PROVIDER][:unoptimized], or your own as FILE.py:FUNCTION or MODULE:FUNCTION"
)


def load(name: str, warnings: list[str]) -> Runner:
    """Return the runner of this name. It appends what it has to warn of to `warnings`."""
    head, *options = name.split(":")
    if name == "onnx":
        return _evaluate
    if head == "onnxruntime":
        return _OnnxRuntime(options, warnings)
    if not options:
        raise UsageError(f"unknown backend {name!r}; use {_KNOWN}")
    path, _, function = name.rpartition(":")
    try:
        runner: Runner = (
            runpy.run_path(path)[function] if path.endswith(".py") else pkgutil.resolve_name(name)
        )
    except Exception as error:
        raise UsageError(
            f"the backend {name} does not load: {explain(error)}; use {_KNOWN}"
        ) from None
    return runner


def _evaluate(model: Any, inputs: NamedValues) -> Sequence[Any]:
    """Run a model with onnx's reference evaluator."""
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        found = ReferenceEvaluator(model).run(None, dict(inputs))
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in found]


class _OnnxRuntime:
    """Runs models with onnxruntime. The first run is profiled, to see that the provider is used."""

    def __init__(self, options: Sequence[str], warnings: list[str]) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise UsageError(
                "onnxruntime is missing; install reprokit with the extra [onnx]"
            ) from None
        self._library, self._warnings = onnxruntime, warnings
        self._optimised = "unoptimized" not in options
        offered = {
            x.removesuffix("ExecutionProvider").lower(): x
            for x in onnxruntime.get_available_providers()
        }
        asked = [x.removesuffix("ExecutionProvider").lower() for x in options if x != "unoptimized"]
        if len(asked) > 1 or not offered.keys() >= set(asked):
            fix = suggest(asked[-1], [*offered, "unoptimized"])
            raise UsageError(f"this onnxruntime has no provider {':'.join(asked)!r}; {fix}")
        self._provider = offered[asked[0]] if asked else _CPU
        self._provider_is_unchecked = self._provider != _CPU

    def __call__(self, model: Any, inputs: NamedValues) -> Sequence[Any]:
        options = self._library.SessionOptions()
        options.log_severity_level = 4  # what matters is raised
        if not self._optimised:
            options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_DISABLE_ALL
        if not self._provider_is_unchecked:
            return self._run(model, inputs, options)[0]
        with tempfile.TemporaryDirectory() as folder:
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            found, session = self._run(model, inputs, options)
            self._check_provider(json.loads(Path(session.end_profiling()).read_bytes()))
        return found

    def _run(self, model: Any, inputs: NamedValues, options: Any) -> tuple[Sequence[Any], Any]:
        session = self._library.InferenceSession(
            model.SerializeToString(), options, [self._provider], enable_fallback=False
        )
        return session.run(None, dict(inputs)), session

    def _check_provider(self, events: list[Any]) -> None:
        """Raise if the profile shows no node on the provider, and warn if some ran on the CPU.

        onnxruntime quietly gives the CPU whatever a provider does not take.
        """
        ran = Counter(filter(None, (event.get("args", {}).get("provider") for event in events)))
        if not ran[self._provider]:
            raise ReadError(f"{self._provider} accepted none of the nodes, so all ran on the CPU")
        if ran[_CPU]:
            self._warnings.append(
                f"{ran[_CPU]} of {ran.total()} nodes ran on the CPU, not on {self._provider}"
            )
        self._provider_is_unchecked = False
