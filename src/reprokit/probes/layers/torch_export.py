"""Finds the submodules at fault in the ONNX export of a torch module.

torch's exporters note which submodule each node comes from. So the values that enter and leave a
submodule's nodes can be paired with the tensors that it gets and returns in torch. The graph is cut
at those values, and each piece runs alone on torch's tensors.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from reprokit.core.blame import differs
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import UsageError
from reprokit.core.place import path_of
from reprokit.core.result import Result
from reprokit.probes import containers
from reprokit.probes.layers import graphs, torch_passes, torch_sides, torch_values
from reprokit.probes.layers.collector import DIFFERS_ALONE, STANDS_OUT, Collector, Layer
from reprokit.probes.layers.graphs import Backend, NamedValues, Step
from reprokit.probes.layers.onnx_models import OnnxModel
from reprokit.probes.layers.torch_calls import OUTPUT
from reprokit.probes.layers.torch_passes import CallRecord, Records, SubmoduleCall
from reprokit.probes.layers.torch_sides import Side
from reprokit.probes.layers.torch_windows import Window


class _Cut(NamedTuple):
    """A value of the graph, and the tensor in torch that it stands for."""

    value: str
    owner: str
    """The submodule that computes it."""
    call: SubmoduleCall
    path: torch_values.Path
    is_input: bool = False

    def tensor_in(self, records: Records) -> Any:
        record = records[self.call]
        return (record.given if self.is_input else record.outputs)[self.path]


class _Piece(NamedTuple):
    """The nodes that make one value, with what they were given and what came of it."""

    steps: list[Step]
    given: NamedValues
    expected: NamedValues
    found: NamedValues


class ExportSearch:
    """Runs a torch module and its export, and tells the collector which submodules are at fault."""

    def __init__(
        self, reference: Side, model: OnnxModel, backend: Backend, collector: Collector
    ) -> None:
        self._reference, self._model, self._backend = reference, model, backend
        self._collector = collector
        self._inputs = self._feeds()
        self._modules = torch_sides.submodules(reference.module)
        self._control = None
        if collector.measures_noise:
            dtype = getattr(torch, model.main_dtype())
            self._control = torch_sides.control_of(reference, {}, dtype)
        self._layers: dict[str, Layer] = {}
        self._pieces: dict[str, _Piece] = {}
        """For each submodule, its first piece that differs, or else its last."""

    def run(self) -> None:
        """Compare the final outputs, then the submodules in the network, then each alone."""
        collector, steps, who = self._collector, self._model.steps, "reference"
        try:
            records, output = torch_passes.record(self._reference, self._modules)
            control, other = records, output
            if self._control:
                control, other = torch_passes.record(self._control, self._modules)
            who = "candidate"
            plain = self._backend(steps, self._inputs, self._model.outputs)
            captured = self._backend(steps, self._inputs, [x for s in steps for x in s.outputs])
            finals = self._compare_finals(output, plain, other)
            collector.tally.add(finals)
            cuts = _Matcher(self._model, records, captured).cuts()
            self._compare_in_network(cuts, records, captured, control)
            if self._control:
                control = torch_passes.guided(self._control, self._modules, records, Window())
            self._compare_alone(cuts, records, captured, control)
            if differs(finals) and not differs(self._compare_finals(output, captured, other)):
                collector.capture_changes_outputs = True
                collector.tally.warnings.append(
                    "capturing the layers changes the candidate's outputs; to find the nodes, "
                    "compare the export on two backends with `reprokit layers`"
                )
        except UsageError:
            raise
        except Exception as error:
            collector.note_error(who, error)
        if lone := collector.lone_layer():
            self._blame(lone, STANDS_OUT)

    def _feeds(self) -> NamedValues:
        """Pair the module's arguments with the graph's inputs, by name or else in their order."""
        names = self._model.input_names()
        args, kwargs = self._reference.arguments
        if all(torch.is_tensor(kwargs.get(name)) for name in names):
            given = [kwargs[name] for name in names]
        else:
            given = list(torch_values.tensors((args, kwargs)).values())
        if len(given) != len(names):
            raise UsageError(
                f"the export takes {len(names)} inputs ({', '.join(names)}), but `inputs` holds "
                f"{len(given)} tensors; give them under those names or in that order"
            )
        pairs = zip(names, given, strict=True)
        return {name: _as_array(x, self._model.input_dtype(name)) for name, x in pairs}

    def _compare_finals(self, output: Any, found: NamedValues, control: Any) -> Result:
        """Compare the module's tensors with the graph's outputs, in their order."""
        names = self._model.outputs
        expected, other = (_final_tensors(x, len(names)) for x in (output, control))
        if len(expected) != len(names):
            raise UsageError(
                f"the module returns {len(expected)} tensors and the export {len(names)} "
                f"({', '.join(names)}); give the same module that was exported"
            )
        sides = (expected, [found[name] for name in names], other)
        return self._collector.compare(*({OUTPUT: dict(zip(names, x, strict=True))} for x in sides))

    def _compare(self, cut: _Cut, records: Records, found: Any, control: Records) -> Result:
        place = f"(input of {cut.call.name})" if cut.is_input else path_of(cut.path)
        other = cut.tensor_in(control if cut.call in control else records)
        sides = (cut.tensor_in(records), found, other)
        owner = cut.owner or OUTPUT
        return self._collector.compare(
            *({owner: {place: x} if cut.path else x} for x in sides), pictures=1
        )

    def _compare_in_network(
        self, cuts: list[_Cut], records: Records, captured: NamedValues, control: Records
    ) -> None:
        names = dict.fromkeys([*(call.name for call in records), ""])
        self._layers = {x: Layer(x, type(self._modules.get(x)).__name__) for x in names}
        self._collector.layers = list(self._layers.values())
        for cut in cuts:
            result = self._compare(cut, records, captured[cut.value], control)
            self._layers[cut.owner].add(result, None)
        for name, layer in self._layers.items():
            if name and layer.in_network is None:
                self._collector.tally.set_aside(
                    (name,), "no value in the export could be matched with this submodule"
                )
        if len(names) > 1 and not any(cut.owner for cut in cuts):
            self._collector.tally.warnings.append(
                "the export's nodes do not name this module's submodules, so it is judged whole"
            )

    def _compare_alone(
        self, cuts: list[_Cut], records: Records, captured: NamedValues, control: Records
    ) -> None:
        """Make each value from torch's tensors at the cuts before it."""
        expected = [_as_array(x.tensor_in(records), captured[x.value].dtype) for x in cuts]
        known = {**self._inputs, **{x.value: v for x, v in zip(cuts, expected, strict=True)}}
        made: dict[str, Any] = {}
        tallies: dict[str, Tally] = defaultdict(Tally)
        for cut, wanted in zip(cuts, expected, strict=True):
            steps = graphs.steps_making(self._model.steps, [cut.value], known)
            given = {name: known[name] for name in graphs.inputs_of(steps)}
            # Where an earlier submodule made the value, the export does nothing more to it here.
            found = made.get(cut.value)
            if found is None:
                found = self._backend(steps, given, [cut.value])[cut.value]
            made[cut.value] = wanted
            if not differs(tallies[cut.owner].result()):
                piece = _Piece(steps, given, {cut.value: wanted}, {cut.value: found})
                self._pieces[cut.owner] = piece
            tallies[cut.owner].add(self._compare(cut, records, found, control))
        for name, tally in tallies.items():
            self._layers[name].add(None, tally.result())
            if differs(tally.result()):
                self._blame(self._layers[name], DIFFERS_ALONE)

    def _blame(self, layer: Layer, message: str) -> None:
        assert layer.isolated is not None
        save = partial(self._save, self._pieces[layer.name])
        self._collector.blame([layer], message, layer.isolated, save)

    def _save(self, piece: _Piece, folder: Path) -> None:
        given = self._model.export(piece.steps, piece.given, piece.expected, folder)
        graphs.store_run(folder, given, piece.expected, piece.found)


class _Matcher:
    """Pairs the values at the borders of each submodule's nodes with its tensors in torch."""

    def __init__(self, model: OnnxModel, records: Records, captured: NamedValues) -> None:
        self._records, self._finals = records, model.outputs
        self._values = {k: x for k, x in captured.items() if isinstance(x, np.ndarray)}
        callees: dict[str, dict[str, str]] = defaultdict(dict)
        for call, record in records.items():
            if record.caller is not None:
                callees[record.caller][_short_name(call.name)] = call.name
        self._inside: dict[str, set[Step]] = defaultdict(set)
        self._readers: dict[str, set[Step]] = defaultdict(set)
        for step in model.steps:
            for name in _submodules_around(model.scopes(step), callees):
                self._inside[name].add(step)
            for value in step.inputs:
                self._readers[value].add(step)
        self._cuts: list[_Cut] = []

    def cuts(self) -> list[_Cut]:
        """Return the pairs. Of those with the same value, the one that comes first is first."""
        calls: dict[str, Records] = defaultdict(dict)
        for call, record in self._records.items():
            calls[call.name][call] = record
        for name, records in calls.items():
            self._match_outputs(name, records)
        for call, record in self._records.items():
            if not self._inside[call.name]:
                self._match_without_nodes(call, record)
        for name, records in calls.items():
            self._match_inputs(name, records)
        order = {call: number for number, call in enumerate(self._records)}
        return sorted(self._cuts, key=lambda cut: order[cut.call])

    def _match_outputs(self, name: str, records: Records) -> None:
        inside = self._inside[name]
        made = [value for step in inside for value in step.outputs]
        leaving = [x for x in made if x in self._finals or not self._readers[x] <= inside]
        wanted = [_Cut("", name, call, path) for call, x in records.items() for path in x.outputs]
        self._match(wanted, leaving if name else self._finals)

    def _match_inputs(self, name: str, records: Records) -> None:
        """Pair the inputs that the caller computed itself, between its submodules."""
        inside = self._inside[name]
        entering = set(graphs.inputs_of(list(inside))).difference(cut.value for cut in self._cuts)
        returned = {id(x) for record in self._records.values() for x in record.outputs.values()}
        wanted = [
            _Cut("", record.caller, call, path, is_input=True)
            for call, record in records.items()
            if record.caller is not None
            for path, x in record.given.items()
            if path in record.direct and id(x) not in returned and not torch_values.is_mask(x)
        ]
        self._match(wanted, entering)

    def _match_without_nodes(self, call: SubmoduleCall, record: CallRecord) -> None:
        """Pair a submodule that the export has left out, or has folded into the one before it."""
        inputs = [record.given[path] for path in record.direct]
        if len(inputs) != 1 or list(record.outputs) != [()]:
            return
        before = [cut for cut in self._cuts if cut.tensor_in(self._records) is inputs[0]]
        if not before or inputs[0].shape != record.outputs[()].shape:
            return
        value = before[0].value
        if self._distance(record.outputs[()], value) < self._distance(inputs[0], value):
            self._cuts = [cut for cut in self._cuts if cut not in before]
        self._cuts.append(_Cut(value, call.name, call, ()))

    def _match(self, wanted: list[_Cut], values: Iterable[str]) -> None:
        """Pair tensors with values of their shape and kind, the closest pairs first."""
        usable = sorted(value for value in values if value in self._values)
        pairs = [
            (self._distance(tensor, value), number, value)
            for number, tensor in enumerate(cut.tensor_in(self._records) for cut in wanted)
            for value in usable
            if self._values[value].shape == tensor.shape
            and (self._values[value].dtype.kind not in "biu") == tensor.is_floating_point()
        ]
        taken: set[int | str] = set()
        for _, number, value in sorted(pairs):
            if taken.isdisjoint((number, value)):
                taken.update((number, value))
                self._cuts.append(wanted[number]._replace(value=value))

    def _distance(self, tensor: Any, value: str) -> float:
        with np.errstate(all="ignore"):
            errors = abs(_as_array(tensor, np.float64) - self._values[value].astype(np.float64))
            return float(np.log1p(np.nan_to_num(errors)).sum())


def _short_name(name: str) -> str:
    """Shorten a submodule's name as the exporters do: `encoder.layer.0` becomes `layer.0`."""
    found = re.search(r"[^.]*[^.\d][^.]*(\.\d+)*$", name)
    return found.group() if found else name


def _submodules_around(scopes: Collection[str], callees: dict[str, dict[str, str]]) -> list[str]:
    """Name the submodules that were running when a node was made, the outermost first."""
    names = [""]
    for scope in map(_short_name, scopes):
        known = callees.get(names[-1], {})
        name = known.get(scope) or known.get(re.sub(r"_\d+$", "", scope))  # a later call
        if name:
            names.append(name)
    return names


def _final_tensors(output: Any, count: int) -> list[Any]:
    """List a module's outputs, with those in objects such as a cache if the export has them."""
    everything = list(torch_values.tensors(output).values())
    plain = [x for x in containers.leaves(output).values() if torch.is_tensor(x)]
    return everything if len(everything) == count else plain


def _as_array(tensor: Any, dtype: Any) -> Any:
    """Convert a tensor to an array of this type. A finite mask stays finite."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and np.dtype(dtype).name.startswith(("float", "bfloat")):
        tensor = torch_values.cast(tensor, getattr(torch, np.dtype(dtype).name))
    wide = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return wide.numpy().astype(dtype)
