"""Finds the submodules at fault in a torch module.

What a module does between its submodules is no step that could be run alone. So the candidate
makes one guided pass: each submodule is handed the reference's inputs and hands on the reference's
outputs. Whatever then differs is the fault of the innermost module that is running.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from reprokit.core.blame import differs, prefixed
from reprokit.core.errors import UsageError, explain
from reprokit.core.place import SIDES
from reprokit.core.result import Result, Verdict
from reprokit.probes import copies
from reprokit.probes.copies import Call
from reprokit.probes.layers import (
    torch_backward,
    torch_calls,
    torch_float32,
    torch_passes,
    torch_sides,
    torch_values,
)
from reprokit.probes.layers.collector import DIFFERS_ALONE, STANDS_OUT, Collector, Layer
from reprokit.probes.layers.torch_backward import BackwardPass
from reprokit.probes.layers.torch_calls import OUTPUT, CallJudge, innermost, lies_in
from reprokit.probes.layers.torch_passes import STATE, CallRecord, Records
from reprokit.probes.layers.torch_sides import Autocast, Side, Sides
from reprokit.probes.layers.torch_windows import Window

_CONTROL = "reference, in another precision,"


class _PlainRun(NamedTuple):
    """What a side did with no hooks on it."""

    output: Any
    given: Call
    left: Call
    """The arguments as it left them."""
    states: dict[str, CallRecord]
    """What became of each submodule's state."""


class ModuleSearch:
    """Runs two torch modules, and tells the collector which submodules are at fault."""

    def __init__(self, reference: Side, candidate: Side, collector: Collector) -> None:
        self._sides, self._collector = Sides(reference, candidate), collector
        self._has_same_inputs = reference.arguments is candidate.arguments
        self._window = Window.between(reference.arguments, candidate.arguments)
        self._judge = CallJudge(collector, self._window)
        self._layers: dict[str, Layer] = {}
        if self._window.description:
            part = self._window.description
            collector.tally.set_aside((OUTPUT,), f"all but the inputs' common part, {part}")
            if self._window.is_ambiguous:
                collector.tally.warnings.append(
                    f"the smaller inputs match several slices of the larger; {part} was taken"
                )

    def run(self, strategy: str, *, backward: bool) -> None:
        """Compare the final outputs and what the models write, then look for the culprits."""
        collector, plain = self._collector, []
        try:
            for side in self._sides[:2]:
                plain.append(_run_plain(side))
            if collector.measures_noise:
                control = _control(*self._sides[:2])
                try:
                    plain.append(_run_plain(control))
                except RuntimeError:  # only now, since the fallback turns fused paths off
                    control = replace(control, falls_back=True)
                    plain.append(_run_plain(control))
                self._sides = self._sides._replace(control=control)
        except Exception as error:
            collector.note_error((*SIDES, _CONTROL)[len(plain)], error)
            return
        try:
            self._search(strategy, plain)
        except Exception as error:
            collector.note_error("model, with its layers watched,", error)
            return
        if backward:
            self._search_backward()
        if lone := collector.lone_layer():
            assert lone.isolated is not None
            collector.blame([lone], STANDS_OUT, lone.isolated, partial(self._save, lone.name))

    def _search(self, strategy: str, plain: Sequence[_PlainRun]) -> None:
        """Watch all submodules at once or, with the strategy `prefix`, one at a time."""
        collector = self._collector
        if plain[0].output is not None or plain[1].output is not None:
            outputs = self._lined_up([run.output for run in plain])
            collector.tally.add(collector.compare(*({OUTPUT: output} for output in outputs)))
        arguments, states = self._compare_arguments(plain), self._compare_states(plain)
        for result in (arguments, *states.values()):
            collector.tally.add(result)
        names = self._list_layers()
        if strategy == "alone":
            self._compare_watched(names, names, plain)
        else:
            for name in names:
                self._compare_watched({name, *_children(name, names)}, [name], plain)
        if collector.capture_changes_outputs and not collector.has_culprits:
            self._blame_whole_submodules(names)
        if not collector.has_culprits:
            for name, result in states.items():
                if differs(result):
                    self._blame(
                        innermost([name], names),
                        "leaves different values in its buffers or attributes",
                        result,
                    )
        if differs(arguments) and not collector.has_culprits:
            self._blame("", "leaves different values in its arguments", arguments)

    def _lined_up(self, values: Sequence[Any]) -> list[Any]:
        """Return copies of each side's value, cut down to what the two sides have in common."""
        values = [torch_values.without_placement(copies.copied(value)) for value in values]
        if not self._window.description:
            return values
        found = [torch_values.tensors(value) for value in values]
        return [
            torch_values.with_tensors(value, torch_calls.cut(own, other, self._window))
            for value, own, other in zip(values, found, (found[1], *found), strict=False)
        ]

    def _compare_arguments(self, plain: Sequence[_PlainRun]) -> Result:
        """Compare the arguments that the reference writes to, as both sides left them.

        If the reference returns no answer, also compare those that only the candidate writes to.
        """
        names = copies.changed_arguments(plain[0].given, plain[0].left)
        either = copies.changed_arguments(plain[1].given, plain[1].left, names)
        sides = [copies.named_arguments(run.left) for run in plain]
        either = [name for name in either if name in sides[0]]
        if copies.is_status(plain[0].output):
            names = either
        else:
            self._collector.tally.warnings.extend(
                f"only the candidate writes to its {name}" for name in either if name not in names
            )
        shared = [name for name in names if name in sides[1]]
        for name in names:
            if name not in shared:
                self._collector.tally.set_aside((name,), "only the reference is given it")
        return self._collector.compare(*self._lined_up([{x: s[x] for x in shared} for s in sides]))

    def _compare_states(self, plain: Sequence[_PlainRun]) -> dict[str, Result]:
        """Compare the buffers and attributes that either side has written by the end."""
        expected, found = plain[0].states, plain[1].states
        control = plain[2].states if self._sides.control else expected
        return {
            name: self._judge.writes(name, state, found[name], control.get(name, state))
            for name, state in expected.items()
            if name in found
        }

    def _list_layers(self) -> list[str]:
        """List all layers in the collector, and name those that both call equally often.

        They come in the order in which they return.
        """
        counters = [torch_passes.CallCounter(), torch_passes.CallCounter()]
        modules = [torch_sides.submodules(side.module) for side in self._sides[:2]]
        for counter, side, watched in zip(counters, self._sides[:2], modules, strict=True):
            counter.run(side, watched)
        shared = []
        for name in dict.fromkeys([*counters[0].counts, *counters[1].counts, ""]):
            module = modules[0].get(name, modules[1].get(name, self._sides.reference.module))
            self._layers[name] = Layer(name, type(module).__name__)
            expected, found = (counter.counts.get(name, 0) for counter in counters)
            aside = self._collector.comparer.scope((name,)).aside if name else None
            if not aside and expected > 0 and found == expected:
                shared.append(name)
            elif name:
                why = aside or f"the reference calls it {expected} times and the candidate {found}"
                self._collector.tally.set_aside((name,), why)
        self._collector.layers = list(self._layers.values())
        if not shared:
            self._collector.capture_changes_outputs = True
            self._collector.tally.warnings.append("TorchScript's layers cannot be watched")
        return shared

    def _compare_watched(
        self, watched: Collection[str], judged: Collection[str], plain: Sequence[_PlainRun]
    ) -> None:
        """Compare the `judged` submodules in the network, and then each of them alone."""
        collector, passes = self._collector, []
        for side, run in zip(filter(None, self._sides), plain, strict=True):
            records, output = torch_passes.record(side, watched)
            passes.append({call: x for call, x in records.items() if call.name in judged})
            if side is self._sides.reference:
                script = records
            if side is not self._sides.control:
                changed = differs(collector.compare({OUTPUT: run.output}, {OUTPUT: output}))
                collector.capture_changes_outputs |= changed
        if self._window.description:
            lined_up = torch_passes.guided(self._sides.candidate, watched, script, self._window)
            for call in passes[1].keys() - lined_up.keys():
                del passes[1][call]
                collector.tally.set_aside((call.name,), "its inputs cannot be lined up")
        results = self._judge.in_network(
            passes[0], passes[1], passes[2] if self._sides.control else {}
        )
        for name, result in results.items():
            self._layers[name].in_network = result
        if collector.measures_noise or not all(map(_is_exact, results.values())):
            may_blame = collector.measures_noise or any(map(differs, results.values()))
            self._compare_alone(watched, judged, script, may_blame)

    def _compare_alone(
        self, watched: Collection[str], judged: Collection[str], script: Records, may_blame: bool
    ) -> None:
        """Measure the error of each `judged` submodule on the reference's inputs."""
        guided = partial(torch_passes.guided, watched=watched, script=script, window=self._window)
        found = guided(self._sides.candidate)
        control = guided(self._sides.control) if self._sides.control else {}
        results = self._judge.alone(script, found, control)
        results = {name: results[name] for name in judged if name in results}
        for name, result in results.items():
            self._layers[name].isolated = result
        if not may_blame:
            return
        failing = [name for name, result in results.items() if differs(result)]
        mutators = self._judge.mutators(script, found)
        again = guided(self._sides.reference) if failing or mutators else {}
        repeated = self._judge.alone(script, again, control)
        unsteady = [name for name in failing if name in repeated and differs(repeated[name])]
        self._collector.tally.warnings.extend(
            f"{name} is not blamed: the reference's own layer does not repeat itself"
            for name in unsteady
        )
        for name in failing:
            if name not in unsteady:
                self._blame(name, DIFFERS_ALONE, results[name])
        harmless = self._judge.mutators(script, again)
        for name in mutators:
            if name and name not in harmless and not self._has_blamed_part(name):
                mutated = guided(self._sides.candidate, mutator=name)
                sides = (self._judge.alone(script, x, control) for x in (found, mutated))
                self._blame_mutator(name, *sides)
        if self._collector.measures_noise and self._has_same_inputs:
            self._compare_in_float32(watched, [name for name in results if name not in unsteady])

    def _blame_mutator(
        self, name: str, without: Mapping[str, Result], results: Mapping[str, Result]
    ) -> None:
        """Blame a submodule that changes its input, if another differs only with that change."""
        for reader, result in results.items():
            if differs(result) and not (reader in without and differs(without[reader])):
                user = reader or "the model"
                message = (
                    f"leaves its input with other values than the reference does, and {user} uses "
                    "it"
                )
                self._blame(name, message, result)
                return

    def _compare_in_float32(self, watched: Collection[str], judged: Collection[str]) -> None:
        """Blame the submodules whose fault the noise of half precision hides."""
        if not any(map(torch_float32.is_half, torch_sides.dtypes_of(self._sides[1]).values())):
            return
        try:
            results = torch_float32.compare_alone(self._judge, self._sides, watched)
        except Exception as error:
            self._collector.tally.warnings.append(
                "faults within the noise of half precision were not looked for, since the model "
                f"does not run in float32: {explain(error)}"
            )
            return
        for name in judged:
            if name in results and differs(results[name]):
                message = f"{DIFFERS_ALONE}, when both sides run in float32"
                findings = prefixed("in float32, ", results[name])
                self._blame(name, message, replace(results[name], findings=findings))

    def _search_backward(self) -> None:
        """Compare the gradients in the network, and then those of each submodule alone."""
        names = [name for name, layer in self._layers.items() if layer.in_network is not None]
        reference, candidate, control = self._sides
        owned = torch_backward.parameter_owners(reference.module, names)

        def compare(side: Side, *, guided: bool) -> dict[str, Result]:
            found = BackwardPass(side, names, script, guided=guided)
            other = BackwardPass(control, names, script, guided=guided) if control else script
            return torch_backward.compare_gradients(self._collector, owned, script, found, other)

        try:
            script = BackwardPass(reference, names)
            in_network, alone = compare(candidate, guided=False), compare(candidate, guided=True)
            failing = [name for name, result in alone.items() if differs(result)]
            repeated = compare(reference, guided=True) if failing else {}
        except UsageError:
            raise
        except Exception as error:
            self._collector.note_error("backward pass", error)
            return
        for name, layer in self._layers.items():
            layer.add(in_network.get(name), alone.get(name))
        for name in sorted(failing, key=len, reverse=True):
            if name in repeated and differs(repeated[name]):
                self._collector.tally.warnings.append(
                    f"{name} is not blamed: the reference's gradients do not repeat themselves"
                )
            elif not self._shares_blamed_weights(name, alone[name], owned):
                self._blame(name, f"{DIFFERS_ALONE}, in its backward pass", alone[name])

    def _shares_blamed_weights(
        self, name: str, result: Result, owned: Mapping[str, list[str]]
    ) -> bool:
        """Whether all that fails is the gradient of tied weights, and a layer inside is blamed."""
        inner = [x.removeprefix(f"{name}.") for x in owned.get(name, ())]
        tied = [x for x in inner if "." in x]
        failing = [x.path for x in result.findings if x.verdict is Verdict.DIFFERENT]
        is_only_tied = all(any(weight in path for weight in tied) for path in failing)
        return is_only_tied and self._has_blamed_part(name)

    def _blame_whole_submodules(self, names: list[str]) -> None:
        """Run whole submodules with no hooks, the innermost first, and blame those that differ.

        Hooks turn fused paths off, so a fault in such a path vanishes while it is watched.
        """
        message = "differs only as a whole: the fault vanishes when its layers are watched"
        self._collector.tally.warnings.append("watching the layers changes the outputs")
        for name in dict.fromkeys([*names, ""]):
            if not self._has_blamed_part(name):
                evidence = self._run_isolated(name)[2]
                if differs(evidence):
                    self._blame(name, message, evidence)

    def _has_blamed_part(self, name: str) -> bool:
        return any(x.blamed for inner, x in self._layers.items() if lies_in(inner, name))

    def _run_isolated(self, name: str) -> tuple[Call, list[Any], Result]:
        """Run a submodule alone, and return the arguments, each side's output and their result.

        They are those of the first call that differs, or else of the last.
        """
        keeper = torch_passes.ArgumentKeeper()
        if name:
            keeper.run(self._sides.reference, [name])
        for sides in map(self._sides.given, keeper.calls) if name else [self._sides]:
            outputs = [side.call(name) for side in filter(None, sides)]
            found = [torch_values.Snapshots().of(torch_values.tensors(x)) for x in outputs]
            result = self._judge.outputs(name, found[0], found[1], found[2 if sides.control else 0])
            if differs(result):
                break
        return sides.reference.arguments, outputs, result

    def _blame(self, name: str, message: str, evidence: Result) -> None:
        if not self._layers[name].blamed:
            failing = [f for f in evidence.findings if f.verdict is Verdict.DIFFERENT]
            evidence = replace(evidence, findings=failing)
            self._collector.blame(
                [self._layers[name]], message, evidence, partial(self._save, name)
            )

    def _save(self, name: str, folder: Path) -> None:
        """Write a culprit's arguments, both outputs and both submodules into a folder."""
        arguments, outputs, _ = self._run_isolated(name)
        for stem, value in zip(("inputs", *SIDES), (arguments, *outputs), strict=False):
            torch.save(value, folder / f"{stem}.pt")
        models = [side.module for side in self._sides[:2]]
        pair = [torch_sides.submodules(model)[name] for model in models] if name else models
        torch.save(dict(zip(SIDES, pair, strict=True)), folder / "modules.pt")


def _control(reference: Side, candidate: Side) -> Side:
    """Return the reference in another precision, or under the autocast of the candidate."""
    ours, theirs = _autocast_dtype(reference), _autocast_dtype(candidate)
    if theirs and theirs != ours:
        return replace(reference, autocast=Autocast(torch_sides.device_type(reference), theirs))
    dtypes, main = torch_sides.dtypes_of(candidate), torch_sides.main_dtype(candidate)
    return torch_sides.control_of(reference, dtypes, main)


def _autocast_dtype(side: Side) -> Any:
    watch = torch_passes.AutocastWatch(torch_sides.device_type(side))
    watch.run(side, torch_sides.submodules(side.module))
    return watch.dtype


def _run_plain(side: Side) -> _PlainRun:
    snapshots = torch_values.Snapshots()
    reaches = {name: {STATE: x} for name, x in torch_sides.states(side.module).items()}
    with side.running() as (args, kwargs):
        given = copies.copied((args, kwargs))
        states = {
            name: CallRecord(None, {}, set(), before=snapshots.of(torch_values.tensors(reach)))
            for name, reach in reaches.items()
        }
        output, left = copies.copied((side.module(*args, **kwargs), (args, kwargs)))
        for name, reach in reaches.items():
            states[name].left = snapshots.of(torch_values.tensors(reach))
            states[name].present = torch_passes.holders_in(reach)
    return _PlainRun(output, given, left, states)


def _is_exact(result: Result) -> bool:
    return all(finding.verdict is Verdict.IGNORED for finding in result.findings)


def _children(name: str, names: Collection[str]) -> list[str]:
    """Return those descendants of a submodule that lie inside no other."""
    inner = [x for x in names if x != name and lies_in(x, name)]
    return [x for x in inner if not any(x.startswith(f"{y}.") for y in inner)]
