"""Provides `compare_layers`, for torch modules, ONNX models and graphs of steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from reprokit import api
from reprokit.core.errors import UsageError, explain, suggest
from reprokit.core.parallel import workers
from reprokit.probes.layers import graphs
from reprokit.probes.layers.collector import Collector, Layers
from reprokit.probes.layers.graphs import Step

__all__ = ["STRATEGIES", "Step", "compare_layers"]

STRATEGIES = ("alone", "prefix")


def compare_layers(
    reference: Any,
    candidate: Any,
    inputs: Any = None,
    *,
    model: Any = None,
    outputs: Sequence[str] | None = None,
    strategy: Literal["alone", "prefix"] = "alone",
    dump: str | os.PathLike[str] | None = None,
    rules: api.Rules = (),
    **options: Any,
) -> Layers:
    """Find the layers in which two backends differ. The result's `culprits` are their names.

    Without `model`, the two are torch modules, and `inputs` is a tensor, a tuple of arguments or a
    dict of keywords. If `model` is an ONNX model or its path, they are backends as in `reprokit
    layers`. If it is a list of `Step`, they are functions `(steps, values, wanted) -> values`.
    `dump` names a folder for the culprits. `options` and `rules` are those of `diff`.
    """
    if strategy not in STRATEGIES:
        raise UsageError(f"unknown strategy {strategy!r}; {suggest(strategy, STRATEGIES)}")
    if outputs is not None and not isinstance(model, list | tuple):
        raise UsageError("`outputs` is for a graph of steps; use the rule `only` or `ignore`")
    if model is None:
        options = {"any_dtype": _dtypes(reference) != _dtypes(candidate)} | options
    if dump:
        _check_outside_dump((model, inputs), Path(dump))
    collector = Collector(api.rules_of(rules, options), Path(dump) if dump else None)
    if reference is candidate or (isinstance(reference, str) and reference == candidate):
        collector.tally.warnings.append("both sides are the same, so this only shows if it repeats")
    with workers.using(workers.Workers(workers.cores())):
        if model is None:
            from reprokit.probes.layers.torch_modules import ModuleSearch

            ModuleSearch(reference, candidate, inputs, collector).run(strategy)
        elif isinstance(model, list | tuple):
            if not (isinstance(inputs, Mapping) and all(isinstance(x, Step) for x in model)):
                raise UsageError("give `model` as a list of reprokit.Step, and `inputs` as a dict")
            graphs.GraphSearch((reference, candidate), model, inputs, outputs, collector).run(
                strategy
            )
        else:
            _onnx_search(model, (reference, candidate), inputs, collector).run(strategy)
    return collector.result((_name(reference), _name(candidate)), strategy)


def _check_outside_dump(sources: Sequence[Any], dump: Path) -> None:
    """Raise `UsageError` if a source is a file of an earlier culprit, which the dump replaces."""
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    for path in paths:
        if Path(path).resolve().parent.parent == dump.resolve():
            raise UsageError(f"{path} would be replaced by the new dump; name another folder")


def _name(backend: Any) -> str:
    if isinstance(backend, str):
        return backend
    return getattr(backend, "__name__", type(backend).__name__)


def _dtypes(module: Any) -> set[Any]:
    """Return the types of a torch module's parameters and buffers."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(module, torch.nn.Module)):
        kind = type(module).__name__
        raise UsageError(f"a {kind} is no torch module; for ONNX or a graph of steps, give `model`")
    return {tensor.dtype for tensor in (*module.parameters(), *module.buffers())}


def _onnx_search(
    source: Any, backends: Sequence[Any], inputs: Any, collector: Collector
) -> graphs.GraphSearch:
    """Load an ONNX model, its inputs and its two backends, and set up their search."""
    try:
        from reprokit.probes.layers import onnx_models, onnx_runners
    except ImportError:
        raise UsageError("onnx is missing; install reprokit with the extra [onnx]") from None
    model, warnings = onnx_models.OnnxModel(source), collector.tally.warnings
    if inputs is None:
        inputs = model.random_inputs()
        shapes = ", ".join(f"{name} {x.shape}" for name, x in inputs.items())
        warnings.append(f"no inputs were given, so these are random: {shapes}")
    elif not isinstance(inputs, Mapping):
        try:
            with np.load(inputs) as archive:
                inputs = dict(archive)
        except Exception as error:
            fix = "save them with np.savez(FILE, NAME=values)"
            raise UsageError(f"the inputs do not load: {explain(error)}; {fix}") from None
    one, other = (
        model.backend(onnx_runners.load(x, warnings) if isinstance(x, str) else x) for x in backends
    )
    return graphs.GraphSearch(
        (one, other), model.steps, model.checked(inputs), model.outputs, collector, model.export
    )
