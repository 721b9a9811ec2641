"""Provides `compare_layers`, for torch modules, ONNX models and graphs of steps."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from reprokit import api
from reprokit.core.errors import UsageError, explain, suggest
from reprokit.core.noise.controls import require_controls
from reprokit.core.parallel import workers
from reprokit.probes.layers import graphs
from reprokit.probes.layers.collector import Collector, Layers
from reprokit.probes.layers.graphs import Backend, Step

if TYPE_CHECKING:
    from reprokit.probes.layers.onnx_models import OnnxModel

__all__ = ["STRATEGIES", "Step", "compare_layers"]

STRATEGIES = ("alone", "prefix")


def compare_layers(
    reference: Any,
    candidate: Any,
    inputs: Any = None,
    *,
    candidate_inputs: Any = None,
    backward: bool = False,
    model: Any = None,
    outputs: Sequence[str] | None = None,
    strategy: Literal["alone", "prefix"] = "alone",
    dump: str | os.PathLike[str] | None = None,
    rules: api.Rules = (),
    **options: Any,
) -> Layers:
    """Find the layers in which two backends differ. The result's `culprits` are their names.

    Without `model`, the two are torch modules, and `inputs` is a tensor, a tuple of arguments or a
    dict of keywords. `candidate_inputs` gives the candidate a part of them, or more than them, and
    `backward` compares the gradients too. The candidate may also be the reference's ONNX export.

    If `model` is an ONNX model or its path, the two are backends as in `reprokit layers`. If it is
    a list of `Step`, they are functions `(steps, values, wanted) -> values`.
    `dump` names a folder for the culprits. `options` and `rules` are those of `diff`.
    """
    if strategy not in STRATEGIES:
        raise UsageError(f"unknown strategy {strategy!r}; {suggest(strategy, STRATEGIES)}")
    if outputs is not None and not isinstance(model, list | tuple):
        raise UsageError("`outputs` is for a graph of steps; use the rule `only` or `ignore`")
    if model is None and _is_onnx(candidate):
        candidate, model = "onnxruntime", candidate
    _check_torch_options(model, candidate_inputs, backward)
    is_export = model is not None and _is_module(reference)
    if model is None or is_export:
        has_two_types = is_export or _dtypes(reference) != _dtypes(candidate)
        options = {"any_dtype": has_two_types or bool(options.get("noise"))} | options
    if dump:
        _check_outside_dump((model, inputs), Path(dump))
    parsed = api.rules_of(rules, options, has_controls=True)
    if not _is_module(reference):
        require_controls(
            parsed,
            "they can be made only if the reference is a torch module, so try a tolerance such as "
            "scaled 1e-4",
        )
    collector = Collector(parsed, Path(dump) if dump else None)
    is_same = reference is candidate or (isinstance(reference, str) and reference == candidate)
    if is_same and candidate_inputs is None:
        collector.tally.warnings.append(
            "both sides are the same, so this only shows whether the model is deterministic"
        )
    with workers.using(workers.Workers(workers.cores())):
        if model is None:
            from reprokit.probes.layers.torch_modules import ModuleSearch
            from reprokit.probes.layers.torch_sides import Side, as_call

            ours = as_call(inputs)
            theirs = ours if candidate_inputs is None else as_call(candidate_inputs)
            search = ModuleSearch(Side(reference, ours), Side(candidate, theirs), collector)
            search.run(strategy, backward=backward)
        elif isinstance(model, list | tuple):
            if not (isinstance(inputs, Mapping) and all(isinstance(x, Step) for x in model)):
                raise UsageError("give `model` as a list of reprokit.Step, and `inputs` as a dict")
            graphs.GraphSearch((reference, candidate), model, inputs, outputs, collector).run(
                strategy
            )
        elif is_export:
            if strategy != "alone":
                raise UsageError("a module and its export have only the strategy 'alone'")
            _search_export(reference, model, candidate, inputs, collector)
        else:
            _onnx_search(model, (reference, candidate), inputs, collector).run(strategy)
    return collector.result((_name(reference), _name(candidate)), strategy)


def _check_torch_options(model: Any, candidate_inputs: Any, backward: bool) -> None:
    if model is not None and (backward or candidate_inputs is not None):
        raise UsageError("`backward` and `candidate_inputs` are for two torch modules")
    if backward and candidate_inputs is not None:
        raise UsageError(
            "the gradients of different inputs cannot be compared; leave out `backward` or "
            "`candidate_inputs`"
        )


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


def _is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.nn.Module))


def _is_onnx(value: Any) -> bool:
    """Whether it is an ONNX model, or the path of one."""
    if isinstance(value, str | os.PathLike):
        return Path(value).suffix.lower() == ".onnx"
    onnx = sys.modules.get("onnx")
    return bool(onnx and isinstance(value, onnx.ModelProto))


def _dtypes(module: Any) -> set[Any]:
    """Return the types of a torch module's parameters and buffers."""
    if not _is_module(module):
        kind = type(module).__name__
        raise UsageError(
            f"a {kind} is not a torch module; for ONNX or a graph of steps, give `model`"
        )
    return {tensor.dtype for tensor in (*module.parameters(), *module.buffers())}


def _load_onnx(
    source: Any, backends: Sequence[Any], warnings: list[str]
) -> tuple[OnnxModel, list[Backend]]:
    """Load an ONNX model, and the backends that are to run it."""
    try:
        from reprokit.probes.layers import onnx_models, onnx_runners
    except ImportError:
        raise UsageError("onnx is missing; install reprokit with the extra [onnx]") from None
    model = onnx_models.OnnxModel(source)
    runners = (onnx_runners.load(x, warnings) if isinstance(x, str) else x for x in backends)
    return model, [model.backend(runner) for runner in runners]


def _search_export(
    module: Any, source: Any, runner: Any, inputs: Any, collector: Collector
) -> None:
    """Compare a torch module with its ONNX export on one backend."""
    model, (backend,) = _load_onnx(source, [runner], collector.tally.warnings)
    from reprokit.probes.layers.torch_export import ExportSearch
    from reprokit.probes.layers.torch_sides import Side, as_call

    ExportSearch(Side(module, as_call(inputs)), model, backend, collector).run()


def _onnx_search(
    source: Any, backends: Sequence[Any], inputs: Any, collector: Collector
) -> graphs.GraphSearch:
    """Load an ONNX model, its inputs and its two backends, and set up their search."""
    warnings = collector.tally.warnings
    model, (one, other) = _load_onnx(source, backends, warnings)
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
    return graphs.GraphSearch(
        (one, other), model.steps, model.checked(inputs), model.outputs, collector, model.export
    )
