"""Finds the submodules at fault in a torch module.

What a module does between its submodules is no step that could be run alone. So the candidate
makes one guided pass: each submodule is handed the reference's inputs and hands on the reference's
outputs. Whatever then differs is the fault of the innermost module that is running.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from reprokit.core.blame import differs
from reprokit.core.compare.tally import Tally
from reprokit.core.place import Item
from reprokit.core.result import Result, Verdict
from reprokit.probes import copies
from reprokit.probes.layers import torch_passes
from reprokit.probes.layers.collector import Collector, Layer
from reprokit.probes.layers.torch_passes import CallRecord, Hooks, Recorder, SubmoduleCall, Tensors

_OUTPUT = Item("(output)")
_REFERENCE, _CANDIDATE = 0, 1


class _Running(NamedTuple):
    """A call that has not returned yet."""

    call: SubmoduleCall
    originals: Any
    """The arguments that its caller gave, if they were replaced by the reference's."""


class _GuidedPass(Hooks):
    """Gives each submodule the reference's inputs, and its caller the reference's outputs.

    Each submodule's arguments are then left as the reference's submodule leaves them. Only the
    submodule `mutator` keeps its own changes to them.
    """

    def __init__(
        self, records: Mapping[SubmoduleCall, CallRecord], collector: Collector, mutator: str | None
    ) -> None:
        self.results: dict[str, Tally] = defaultdict(Tally)
        self.mutators: list[str] = []
        """The submodules that leave their arguments otherwise than the reference's do."""
        self._records, self._collector, self._mutator = records, collector, mutator
        self._running: list[_Running] = []

    def enter(self, call: SubmoduleCall, arguments: Any) -> Any:
        record = self._records.get(call)
        if not (record and torch_passes.fits(arguments, record.inputs)):
            return arguments
        if self._running:
            own = torch_passes.tensors(arguments, copy=False)
            place = f"(input of {call.name})"
            owner = self._running[-1].call.name
            sides = (
                {owner or _OUTPUT: {place: x}} for x in (_unwrapped(record.inputs), _unwrapped(own))
            )
            self.results[owner].add(self._collector.compare(*sides))
        if record.left.keys() != record.inputs.keys() or _writes_into_container(arguments, record):
            self._running.append(_Running(call, None))  # its caller must see what it puts in there
            return arguments
        self._running.append(_Running(call, arguments))
        return torch_passes.with_values(arguments, record.inputs)

    def leave(self, call: SubmoduleCall, arguments: Any, output: Any) -> Any:
        if not (self._running and self._running[-1].call == call):
            return output
        name = call.name
        originals = self._running.pop().originals
        record, left = self._records[call], torch_passes.tensors(arguments, copy=False)
        self.results[name].add(
            _compare_outputs(
                self._collector, name, record.outputs, torch_passes.tensors(output), pictures=1
            )
        )
        if differs(
            self._collector.compare({name or _OUTPUT: record.left}, {name or _OUTPUT: left})
        ):
            self.mutators.append(name)
        inputs = record.inputs
        for key, tensor in torch_passes.tensors(originals, copy=False).items():
            if name == self._mutator and key in left:
                tensor.copy_(left[key])
            elif record.left.get(key, inputs[key]) is not inputs[key]:
                tensor.copy_(record.left[key])
        return (
            torch_passes.with_values(output, record.outputs)
            if torch_passes.fits(output, record.outputs)
            else output
        )


def _writes_into_container(arguments: Any, record: CallRecord) -> bool:
    """Whether it changes a tensor that lies in a container among its arguments."""
    inputs, direct = record.inputs, {*map(id, arguments[0]), *map(id, arguments[1].values())}
    own = torch_passes.tensors(arguments, copy=False)
    return any(id(own[key]) not in direct and record.left[key] is not inputs[key] for key in own)


def _unwrapped(found: Tensors) -> Any:
    """Return the only tensor by itself, or else all of them by their places."""
    return next(iter(found.values())) if len(found) == 1 else found


def _compare_outputs(
    collector: Collector, name: str, reference: Tensors, candidate: Tensors, *, pictures: int = 0
) -> Result:
    return collector.compare(
        {name or _OUTPUT: _unwrapped(reference)},
        {name or _OUTPUT: _unwrapped(candidate)},
        pictures=pictures,
    )


class ModuleSearch:
    """Runs two torch modules, and tells the collector which submodules are at fault."""

    def __init__(self, reference: Any, candidate: Any, inputs: Any, collector: Collector) -> None:
        self._models, self._collector = (reference, candidate), collector
        args = inputs if isinstance(inputs, tuple) else (inputs,)
        self._arguments = ((), dict(inputs)) if isinstance(inputs, Mapping) else (args, {})
        self._modules = [torch_passes.submodules(model) for model in self._models]
        self._layers: dict[str, Layer] = {}

    def run(self, strategy: str) -> None:
        """Compare the final outputs and the arguments, then look for the culprits."""
        collector, who = self._collector, "reference"
        try:
            sides = [torch_passes.run_module(self._models[_REFERENCE], self._arguments)]
            who = "candidate"
            sides.append(torch_passes.run_module(self._models[_CANDIDATE], self._arguments))
            outputs, left = zip(*sides, strict=True)
            if outputs[0] is not None or outputs[1] is not None:
                collector.tally.add(collector.compare(*({_OUTPUT: output} for output in outputs)))
            effects = self._compare_arguments(left, copies.is_status(outputs[0]))
            collector.tally.add(effects)
            who = "model, with its layers watched,"
            self._search(strategy, outputs)
            if differs(effects) and not any(layer.blamed for layer in self._layers.values()):
                self._blame("", "leaves other values in its arguments", effects, {})
        except Exception as error:
            collector.note_error(who, error)

    def _compare_arguments(self, left: Sequence[Any], only_effects: bool) -> Result:
        """Compare the arguments that the reference writes to, as both sides left them.

        If the reference returns no answer (`only_effects`), also compare those that only the
        candidate writes to.
        """
        names = copies.changed_arguments(
            torch_passes.moved_to(self._arguments, self._models[_REFERENCE]), left[0]
        )
        either = copies.changed_arguments(
            torch_passes.moved_to(self._arguments, self._models[_CANDIDATE]), left[1], names
        )
        if only_effects:
            names = either
        else:
            self._collector.tally.warnings.extend(
                f"only the candidate writes to its {name}" for name in either if name not in names
            )
        sides = map(copies.named_arguments, left)
        return self._collector.compare(*({x: side[x] for x in names} for side in sides))

    def _search(self, strategy: str, plain: Sequence[Any]) -> None:
        """Watch all submodules at once or, with the strategy `prefix`, one at a time."""
        names = self._list_layers()
        if strategy == "alone":
            self._compare_watched(names, names, plain)
        else:
            for name in names:
                self._compare_watched({name, *_children(name, names)}, [name], plain)
        if self._collector.capture_changes_outputs and not any(
            layer.blamed for layer in self._layers.values()
        ):
            self._blame_whole_submodules(names)

    def _list_layers(self) -> list[str]:
        """List all layers in the collector, and name those that both call equally often.

        They come in the order in which they return.
        """
        counters = [_CallCounter(), _CallCounter()]
        for counter, model, modules in zip(counters, self._models, self._modules, strict=True):
            counter.run(model, modules, self._arguments)
        shared = []
        for name in dict.fromkeys([*counters[0].counts, *counters[1].counts, ""]):
            module = self._modules[0].get(
                name, self._modules[1].get(name, self._models[_REFERENCE])
            )
            self._layers[name] = Layer(name, type(module).__name__)
            expected, found = (counter.counts.get(name, 0) for counter in counters)
            aside = self._collector.comparer.scope((name,)).aside if name else None
            if not aside and expected > 0 and found == expected:
                shared.append(name)
            elif name:
                why = aside or f"the reference calls it {expected} times and the candidate {found}"
                self._collector.tally.note((name,), Verdict.IGNORED, "ignored", why)
        self._collector.layers = list(self._layers.values())
        if not shared:
            self._collector.capture_changes_outputs = True
            self._collector.tally.warnings.append("TorchScript's layers cannot be watched")
        return shared

    def _record(
        self, side: int, watched: Collection[str]
    ) -> tuple[dict[SubmoduleCall, CallRecord], Any]:
        """Run one side, and return its watched calls and its output."""
        recorder = Recorder()
        return recorder.records, recorder.run(self._models[side], watched, self._arguments)

    def _compare_watched(
        self, watched: Collection[str], judged: Collection[str], plain: Sequence[Any]
    ) -> None:
        """Compare the `judged` submodules in the network and, if any differs, in isolation.

        `plain` holds the outputs of both sides with no hooks.
        """
        collector = self._collector
        records, reference_output = self._record(_REFERENCE, watched)
        others, candidate_output = self._record(_CANDIDATE, watched)
        for before, after in zip(plain, (reference_output, candidate_output), strict=True):
            if differs(collector.compare({_OUTPUT: before}, {_OUTPUT: after})):
                collector.capture_changes_outputs = True
        in_network: dict[str, Tally] = {name: Tally() for name in judged}
        for call, record in records.items():
            if call.name in judged:
                result = _compare_outputs(
                    collector, call.name, record.outputs, others[call].outputs
                )
                in_network[call.name].add(result)
        for name, tally in in_network.items():
            self._layers[name].in_network = tally.result()
        if not any(differs(tally.result()) for tally in in_network.values()):
            return
        control = self._run_guided(_REFERENCE, watched, records)
        guided = self._run_guided(_CANDIDATE, watched, records)
        for name in judged:
            if name not in guided.results:
                continue
            isolated = guided.results[name].result()
            self._layers[name].isolated = isolated
            if differs(control.results[name].result()):
                collector.tally.warnings.append(
                    f"{name} is not blamed: the reference's does not repeat itself"
                )
            elif differs(isolated):
                self._blame(name, "differs on the reference's inputs", isolated, records)
        for name in dict.fromkeys(guided.mutators):
            if name and not self._layers[name].blamed and name not in control.mutators:
                self._check_mutator(name, watched, records, guided)

    def _run_guided(
        self,
        side: int,
        watched: Collection[str],
        records: Mapping[SubmoduleCall, CallRecord],
        mutator: str | None = None,
    ) -> _GuidedPass:
        guide = _GuidedPass(records, self._collector, mutator)
        guide.run(self._models[side], watched, self._arguments)
        return guide

    def _check_mutator(
        self,
        name: str,
        watched: Collection[str],
        records: Mapping[SubmoduleCall, CallRecord],
        guided: _GuidedPass,
    ) -> None:
        """Blame a submodule that changes its input, if another then reads that input."""
        if self._has_blamed_part(name):
            return
        for reader, tally in self._run_guided(
            _CANDIDATE, watched, records, mutator=name
        ).results.items():
            if differs(tally.result()) and not differs(guided.results[reader].result()):
                user = reader or "the model"
                message = f"changes its input otherwise than the reference does, and {user} uses it"
                self._blame(name, message, tally.result(), records)
                return

    def _blame_whole_submodules(self, names: list[str]) -> None:
        """Run whole submodules with no hooks, the innermost first, and blame those that differ.

        Hooks turn fused paths off, so a fault in such a path vanishes while it is watched.
        """
        message = "differs only as a whole: the fault vanishes when its layers are watched"
        self._collector.tally.warnings.append("watching the layers changes the outputs")
        for name in dict.fromkeys([*names, ""]):
            if self._has_blamed_part(name):
                continue
            records = self._record(_REFERENCE, [name])[0] if name else {}
            outputs = map(torch_passes.tensors, self._run_isolated(name, records)[1:])
            evidence = _compare_outputs(self._collector, name, *outputs)
            if differs(evidence):
                self._blame(name, message, evidence, records)

    def _has_blamed_part(self, name: str) -> bool:
        return any(self._layers[inner].blamed for inner in _descendants(name, self._layers))

    def _pair(self, name: str) -> list[Any]:
        """Return the reference's and the candidate's submodule of this name."""
        return [modules[name] for modules in self._modules] if name else list(self._models)

    def _run_isolated(self, name: str, records: Mapping[SubmoduleCall, CallRecord]) -> list[Any]:
        """Run both submodules alone, and return the arguments and the two outputs.

        They are those of the first call that differs, or else of the last.
        """
        calls = [record.arguments for call, record in records.items() if call.name == name]
        for arguments in calls if name else [self._arguments]:
            outputs = [
                torch_passes.run_module(module, torch_passes.moved_to(arguments, model))[0]
                for module, model in zip(self._pair(name), self._models, strict=True)
            ]
            if differs(
                _compare_outputs(self._collector, name, *map(torch_passes.tensors, outputs))
            ):
                break
        return [arguments, *outputs]

    def _blame(
        self, name: str, message: str, evidence: Result, records: Mapping[SubmoduleCall, CallRecord]
    ) -> None:
        failing = [f for f in evidence.findings if f.verdict is Verdict.DIFFERENT]
        save = partial(self._save, name, records)
        self._collector.blame(
            [self._layers[name]], message, replace(evidence, findings=failing), save
        )

    def _save(self, name: str, records: Mapping[SubmoduleCall, CallRecord], folder: Path) -> None:
        """Write a culprit's arguments, both outputs and both submodules into a folder."""
        for stem, value in zip(
            ("inputs", "reference", "candidate"), self._run_isolated(name, records), strict=True
        ):
            torch.save(value, folder / f"{stem}.pt")
        torch.save(
            dict(zip(("reference", "candidate"), self._pair(name), strict=True)),
            folder / "modules.pt",
        )


class _CallCounter(Hooks):
    """Counts the calls of each submodule."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def leave(self, call: SubmoduleCall, arguments: Any, output: Any) -> Any:
        self.counts[call.name] = call.number + 1
        return output


def _descendants(name: str, names: Collection[str]) -> list[str]:
    """Return those of the names that lie inside a submodule. The whole model's name is empty."""
    prefix = f"{name}." if name else ""
    return [x for x in names if x != name and x.startswith(prefix)]


def _children(name: str, names: Collection[str]) -> list[str]:
    """Return those descendants of a submodule that lie inside no other."""
    inner = _descendants(name, names)
    return [x for x in inner if not any(x.startswith(f"{y}.") for y in inner)]
