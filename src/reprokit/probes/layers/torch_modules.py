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
from typing import Any

import torch

from reprokit.core.compare.tally import Tally
from reprokit.core.place import Item
from reprokit.core.result import Result, Verdict
from reprokit.probes import copies
from reprokit.probes.layers import torch_passes as passes
from reprokit.probes.layers.ledger import Layer, Ledger, differs
from reprokit.probes.layers.torch_passes import Call, Record, Recorder, Tensors, Watcher

_OUTPUT = Item("(output)")


class _Guide(Watcher):
    def __init__(self, records: Mapping[Call, Record], ledger: Ledger, free: str | None) -> None:
        """The submodule `free` leaves its arguments as it would; others, as the reference's do."""
        self.results: dict[str, Tally] = defaultdict(Tally)
        self.meddlers: list[str] = []
        """Those that leave their arguments otherwise than the reference's do."""
        self._records, self._ledger, self._free = records, ledger, free
        self._running: list[tuple[Call, Any]] = []

    def enter(self, call: Call, arguments: Any) -> Any:
        record = self._records.get(call)
        if not (record and passes.fits(arguments, record.inputs)):
            return arguments
        if self._running:
            own = passes.tensors(arguments, copy=False)
            place = f"(input of {call[0]})"
            owner = self._running[-1][0][0]
            sides = ({owner or _OUTPUT: {place: x}} for x in (_bare(record.inputs), _bare(own)))
            self.results[owner].add(self._ledger.compare(*sides))
        if record.left.keys() != record.inputs.keys() or _fills(arguments, record):
            self._running.append((call, None))  # its caller must see what it puts in there
            return arguments
        self._running.append((call, arguments))
        return passes.forced(arguments, record.inputs)

    def leave(self, call: Call, arguments: Any, output: Any) -> Any:
        if not (self._running and self._running[-1][0] == call):
            return output
        (name, _), originals = self._running.pop()
        record, left = self._records[call], passes.tensors(arguments, copy=False)
        self.results[name].add(
            _outputs(self._ledger, name, record.outputs, passes.tensors(output), pictures=1)
        )
        if differs(self._ledger.compare({name or _OUTPUT: record.left}, {name or _OUTPUT: left})):
            self.meddlers.append(name)
        inputs = record.inputs
        for key, tensor in passes.tensors(originals, copy=False).items():
            if name == self._free and key in left:
                tensor.copy_(left[key])
            elif record.left.get(key, inputs[key]) is not inputs[key]:
                tensor.copy_(record.left[key])
        return (
            passes.forced(output, record.outputs) if passes.fits(output, record.outputs) else output
        )


def _fills(arguments: Any, record: Record) -> bool:
    """Whether it changes a tensor that lies in a container among its arguments."""
    inputs, direct = record.inputs, {*map(id, arguments[0]), *map(id, arguments[1].values())}
    own = passes.tensors(arguments, copy=False)
    return any(id(own[key]) not in direct and record.left[key] is not inputs[key] for key in own)


def _bare(found: Tensors) -> Any:
    return next(iter(found.values())) if len(found) == 1 else found


def _outputs(
    ledger: Ledger, name: str, reference: Tensors, candidate: Tensors, *, pictures: int = 0
) -> Result:
    return ledger.compare(
        {name or _OUTPUT: _bare(reference)}, {name or _OUTPUT: _bare(candidate)}, pictures=pictures
    )


class Search:
    def __init__(self, reference: Any, candidate: Any, inputs: Any, ledger: Ledger) -> None:
        self._models, self._ledger = (reference, candidate), ledger
        args = inputs if isinstance(inputs, tuple) else (inputs,)
        self._arguments = ((), dict(inputs)) if isinstance(inputs, Mapping) else (args, {})
        self._modules = [passes.submodules(model) for model in self._models]
        self._layers: dict[str, Layer] = {}

    def run(self, strategy: str) -> None:
        ledger, who = self._ledger, "reference"
        try:
            sides = [passes.plain(self._models[0], self._arguments)]
            who = "candidate"
            sides.append(passes.plain(self._models[1], self._arguments))
            outputs, left = zip(*sides, strict=True)
            if outputs[0] is not None or outputs[1] is not None:
                ledger.tally.add(ledger.compare(*({_OUTPUT: output} for output in outputs)))
            ledger.tally.add(effects := self._effects(left, copies.is_status(outputs[0])))
            who = "model, with its layers watched,"
            self._search(strategy, outputs)
            if differs(effects) and not any(layer.blamed for layer in self._layers.values()):
                self._blame("", "leaves other values in its arguments", effects, {})
        except Exception as error:
            ledger.error(who, error)

    def _effects(self, left: Sequence[Any], only_effects: bool) -> Result:
        """Of the arguments that the reference writes to. If that is all it does, of any written."""
        names = copies.written(passes.moved(self._arguments, self._models[0]), left[0])
        either = copies.written(passes.moved(self._arguments, self._models[1]), left[1], names)
        for name in (name for name in either if name not in names and not only_effects):
            self._ledger.tally.warnings.append(f"only the candidate writes to its {name}")
        names = either if only_effects else names
        sides = map(copies.by_name, left)
        return self._ledger.compare(*({x: side[x] for x in names} for side in sides))

    def _search(self, strategy: str, plain: Sequence[Any]) -> None:
        names = self._listed()
        for watched in [names] if strategy == "alone" else [{x, *_below(x, names)} for x in names]:
            judged = watched if strategy == "alone" else [min(watched, key=len)]
            self._examine(watched, judged, plain)
        if self._ledger.disturbed and not any(layer.blamed for layer in self._layers.values()):
            self._reduce(names)

    def _listed(self) -> list[str]:
        """The submodules that both call, in the order in which they return."""
        counters = [_Counter(), _Counter()]
        for counter, model, modules in zip(counters, self._models, self._modules, strict=True):
            counter.run(model, modules, self._arguments)
        shared = []
        for name in dict.fromkeys([*counters[0].counts, *counters[1].counts, ""]):
            module = self._modules[0].get(name, self._modules[1].get(name, self._models[0]))
            self._layers[name] = Layer(name, type(module).__name__)
            counts = [counter.counts.get(name, 0) for counter in counters]
            aside = name and self._ledger.comparison.scope((name,)).aside
            if not aside and counts[0] == counts[1] > 0:
                shared.append(name)
            elif name:
                why = aside or "the reference calls it {} times and the candidate {}".format(
                    *counts
                )
                self._ledger.tally.note((name,), Verdict.IGNORED, "ignored", why)
        self._ledger.layers = list(self._layers.values())
        if not shared:
            self._ledger.disturbed = True
            self._ledger.tally.warnings.append("TorchScript's layers cannot be watched")
        return shared

    def _record(self, side: int, watched: Collection[str]) -> tuple[dict[Call, Record], Any]:
        recorder = Recorder()
        return recorder.records, recorder.run(self._models[side], watched, self._arguments)

    def _examine(
        self, watched: Collection[str], judged: Collection[str], plain: Sequence[Any]
    ) -> None:
        ledger = self._ledger
        (records, r_final), (others, c_final) = (self._record(side, watched) for side in (0, 1))
        for before, after in zip(plain, (r_final, c_final), strict=True):
            ledger.disturbed |= differs(ledger.compare({_OUTPUT: before}, {_OUTPUT: after}))
        within: dict[str, Tally] = {name: Tally() for name in judged}
        for call in (call for call in records if call[0] in judged):
            within[call[0]].add(
                _outputs(ledger, call[0], records[call].outputs, others[call].outputs)
            )
        for name, tally in within.items():
            self._layers[name].within = tally.result()
        if not any(differs(tally.result()) for tally in within.values()):
            return
        control, guided = (self._guide(side, watched, records) for side in (0, 1))
        for name in (name for name in judged if name in guided.results):
            self._layers[name].alone = alone = guided.results[name].result()
            if differs(control.results[name].result()):
                ledger.tally.warnings.append(
                    f"{name} is not blamed: the reference's does not repeat itself"
                )
            elif differs(alone):
                self._blame(name, "differs on the reference's inputs", alone, records)
        for name in dict.fromkeys(guided.meddlers):
            if name and not self._layers[name].blamed and name not in control.meddlers:
                self._try_meddler(name, watched, records, guided)

    def _guide(
        self,
        side: int,
        watched: Collection[str],
        records: Mapping[Call, Record],
        free: str | None = None,
    ) -> _Guide:
        guide = _Guide(records, self._ledger, free)
        guide.run(self._models[side], watched, self._arguments)
        return guide

    def _try_meddler(
        self, name: str, watched: Collection[str], records: Mapping[Call, Record], guided: _Guide
    ) -> None:
        """To work in place is a fault only if the input is used again."""
        if any(self._layers[inner].blamed for inner in _below(name, self._layers, direct=False)):
            return
        for victim, tally in self._guide(1, watched, records, free=name).results.items():
            if differs(tally.result()) and not differs(guided.results[victim].result()):
                user = victim or "the model"
                message = f"changes its input otherwise than the reference does, and {user} uses it"
                self._blame(name, message, tally.result(), records)
                return

    def _reduce(self, names: list[str]) -> None:
        """Hooks turn fused paths off. So run whole submodules with none, the innermost first."""
        message = "differs only as a whole: the fault vanishes when its layers are watched"
        self._ledger.tally.warnings.append("watching the layers changes the outputs")
        for name in dict.fromkeys([*names, ""]):
            if any(
                self._layers[inner].blamed for inner in _below(name, self._layers, direct=False)
            ):
                continue
            records = self._record(0, [name])[0] if name else {}
            outputs = map(passes.tensors, self._apart(name, records)[1:])
            if differs(evidence := _outputs(self._ledger, name, *outputs)):
                self._blame(name, message, evidence, records)

    def _pair(self, name: str) -> list[Any]:
        return [modules[name] for modules in self._modules] if name else list(self._models)

    def _apart(self, name: str, records: Mapping[Call, Record]) -> list[Any]:
        """Arguments, and what both submodules give for them: those of a call that fails, if any."""
        calls = [record.arguments for call, record in records.items() if call[0] == name]
        for arguments in calls if name else [self._arguments]:
            outputs = [
                passes.plain(module, passes.moved(arguments, model))[0]
                for module, model in zip(self._pair(name), self._models, strict=True)
            ]
            if differs(_outputs(self._ledger, name, *map(passes.tensors, outputs))):
                break
        return [arguments, *outputs]

    def _blame(
        self, name: str, message: str, evidence: Result, records: Mapping[Call, Record]
    ) -> None:
        failing = [f for f in evidence.findings if f.verdict is Verdict.DIFFERENT]
        save = partial(self._save, name, records)
        self._ledger.blame([self._layers[name]], message, replace(evidence, findings=failing), save)

    def _save(self, name: str, records: Mapping[Call, Record], folder: Path) -> None:
        for stem, value in zip(
            ("inputs", "reference", "candidate"), self._apart(name, records), strict=True
        ):
            torch.save(value, folder / f"{stem}.pt")
        torch.save(
            dict(zip(("reference", "candidate"), self._pair(name), strict=True)),
            folder / "modules.pt",
        )


class _Counter(Watcher):
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def leave(self, call: Call, arguments: Any, output: Any) -> Any:
        self.counts[call[0]] = call[1] + 1
        return output


def _below(name: str, names: Collection[str], *, direct: bool = True) -> list[str]:
    inner = [x for x in names if x != name and x.startswith(f"{name}." * bool(name))]
    return [x for x in inner if not (direct and any(x.startswith(f"{y}.") for y in inner))]
