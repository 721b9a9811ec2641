"""Finds the steps at fault in any graph of steps, by running them on the reference's inputs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.blame import differs, largest_error
from reprokit.core.errors import UsageError
from reprokit.core.result import Result, Verdict
from reprokit.probes.copies import copied
from reprokit.probes.layers.collector import DIFFERS_ALONE, STANDS_OUT, Collector, Layer

MOST_PIECES = 5
"""How many faults that vanish under capture are narrowed down to their steps."""
_REFERENCE, _CANDIDATE = 0, 1
_SIDES = {_REFERENCE: "reference", _CANDIDATE: "candidate"}

NamedValues = Mapping[str, Any]


class Step(NamedTuple):
    """One step of a graph: the names of the values that it reads, and of those that it makes."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    op: str = "step"


Backend = Callable[[Sequence[Step], NamedValues, Sequence[str]], NamedValues]
"""Runs these steps on these values, and gives those that are wanted, each as it was made."""
Export = Callable[[Sequence[Step], NamedValues, NamedValues, Path], NamedValues]
"""Writes steps into a folder as a model, from their inputs and outputs. Gives what that takes."""


class _BackendError(Exception):
    """A backend failed, and the collector has already recorded that."""


class GraphSearch:
    """Runs a graph on two backends, and tells the collector which steps are at fault."""

    def __init__(
        self,
        backends: tuple[Backend, Backend],
        steps: Sequence[Step],
        inputs: NamedValues,
        outputs: Sequence[str] | None,
        collector: Collector,
        export: Export | None = None,
    ) -> None:
        self._backends, self._inputs, self._collector, self._export = (
            backends,
            inputs,
            collector,
            export,
        )
        steps = [Step(s.name, tuple(s.inputs), tuple(s.outputs), s.op) for s in steps]
        self._steps = steps
        _check_graph(steps, inputs, outputs or ())
        read = {name for step in steps for name in step.inputs}
        self._final_outputs = list(
            outputs or (name for name in _outputs_of(steps) if name not in read)
        )
        self._layers = {step: Layer(step.name, step.op) for step in steps}
        collector.layers = list(self._layers.values())

    def run(self, strategy: str) -> None:
        """Compare the final outputs, and then look for the culprits by this strategy."""
        plain: list[NamedValues] = []
        try:
            for side in _SIDES:
                plain.append(self._run(side, self._steps, self._inputs, self._final_outputs))
            self._collector.tally.add(self._collector.compare(*plain))
            if strategy == "prefix":
                self._by_prefixes()
            else:
                self._by_capture(plain)
            self._blame_lone_step()
        except _BackendError:
            if len(plain) == 1:  # a candidate that cannot run it all may run most steps
                self._find_raising_steps()

    def _by_capture(self, plain: Sequence[NamedValues]) -> None:
        """Capture all layers in one run. If any differs, run each in isolation."""
        sides = [self._captured(side, self._steps) for side in _SIDES]
        for step, layer in self._layers.items():
            layer.in_network = self._collector.compare(
                *(_picked(side, step.outputs) for side in sides)
            )
        results = [layer.in_network for layer in self._layers.values()]
        if any(result is not None and differs(result) for result in results):
            for step in self._steps:
                self._run_isolated(step, sides[_REFERENCE])
        self._check_capture(self._steps, plain, sides)

    def _by_prefixes(self) -> None:
        """Run the graph up to each layer in turn, and isolate those that differ.

        This holds only one layer's values at a time, unless a fault vanishes under capture.
        """
        for step, layer in self._layers.items():
            feeding = steps_making(self._steps, step.outputs)
            sides = [self._run(side, feeding, self._inputs, step.outputs) for side in _SIDES]
            layer.in_network = self._collector.compare(*sides)
            if not differs(layer.in_network):
                continue
            self._run_isolated(step, self._around(step))
            if not any(self._layers[earlier].blamed for earlier in feeding):
                captured = [self._captured(side, feeding) for side in _SIDES]
                self._check_capture(feeding, sides, captured)

    def _around(self, step: Step) -> NamedValues:
        """Run the reference up to a step, and return the values that the step reads and makes."""
        made = [name for name in step.inputs if name not in self._inputs]
        feeding = steps_making(self._steps, made)
        before = self._run(_REFERENCE, feeding, self._inputs, made) if made else {}
        known = {**self._inputs, **before}
        return {**known, **self._run(_REFERENCE, [step], known, step.outputs)}

    def _blame_lone_step(self) -> None:
        """If the sides differ and no step is at fault, blame one whose error alone stands out."""
        collector = self._collector
        if collector.has_culprits or not collector.differs():
            return
        for step, layer in self._layers.items():
            if layer.isolated is None and largest_error(layer.in_network):
                self._run_isolated(step, self._around(step))
        lone = collector.lone_layer()
        for step, layer in self._layers.items():
            if layer is lone and layer.isolated is not None:
                known = self._around(step)
                found = self._run(_CANDIDATE, [step], known, step.outputs)
                expected = _picked(known, step.outputs)
                self._blame([step], STANDS_OUT, layer.isolated, known, expected, found)

    def _captured(self, side: int, steps: Sequence[Step]) -> NamedValues:
        """Run the steps, and return the inputs and every value that they make."""
        return {**self._inputs, **self._run(side, steps, self._inputs, _outputs_of(steps))}

    def _check_capture(
        self, steps: Sequence[Step], plain: Sequence[NamedValues], sides: Sequence[NamedValues]
    ) -> None:
        """Look for faults that vanish under capture, on each side whose outputs it changes."""
        for side, (finals, captured) in enumerate(zip(plain, sides, strict=True)):
            if differs(self._collector.compare(finals, _picked(captured, finals))):
                self._collector.capture_changes_outputs = True
                self._blame_pieces(side, steps, captured, sides[_REFERENCE])

    def _find_raising_steps(self) -> None:
        try:
            known = self._captured(_REFERENCE, self._steps)
        except _BackendError:
            return
        for step in self._steps:
            self._run_isolated(step, known)

    def _run_isolated(self, step: Step, known: NamedValues) -> None:
        """Run one step of the candidate on the reference's inputs; blame it if it differs."""
        layer = self._layers[step]
        if all(self._collector.comparer.scope((name,)).aside for name in step.outputs):
            return
        try:
            found = self._run(_CANDIDATE, [step], known, step.outputs, place=step.name)
        except _BackendError:
            return
        expected = _picked(known, step.outputs)
        layer.isolated = self._collector.compare(expected, found, pictures=1)
        if differs(layer.isolated):
            self._blame([step], DIFFERS_ALONE, layer.isolated, known, expected, found)

    def _blame_pieces(
        self, side: int, steps: Sequence[Step], captured: NamedValues, known: NamedValues
    ) -> None:
        """Blame the smallest pieces whose outputs change when their inner values are captured."""

        def fails(piece: Sequence[Step]) -> bool:
            wanted = self._outputs_of_piece(piece, steps)
            try:
                found = self._backends[side](
                    piece, copied(_picked(captured, inputs_of(piece))), wanted
                )
            except Exception:
                return False
            return differs(
                self._collector.compare(_picked(captured, wanted), _picked(found, wanted))
            )

        rest, pieces = list(steps), 0
        while pieces < MOST_PIECES and rest and fails(rest):
            pieces += 1
            piece = _smallest(rest, fails)
            rest = [step for step in rest if step not in piece]
            wanted = self._outputs_of_piece(piece, steps)
            expected = self._run(_REFERENCE, piece, known, wanted)
            found = self._run(_CANDIDATE, piece, known, wanted)
            evidence = self._collector.compare(expected, found, pictures=1)
            if differs(evidence) and not all(self._layers[step].blamed for step in piece):
                message = (
                    "differ only together: the fault vanishes when the values between them are "
                    "captured"
                )
                self._blame(piece, message, evidence, known, expected, found)
        warning = f"capturing the layers changes the {_SIDES[side]}'s outputs"
        if pieces == MOST_PIECES:
            warning += f"; the search stopped after {MOST_PIECES} groups of layers that cause this"
        self._collector.tally.warnings.append(warning)

    def _blame(
        self,
        steps: Sequence[Step],
        message: str,
        evidence: Result,
        known: NamedValues,
        *outputs: NamedValues,
    ) -> None:
        save = partial(self._save, steps, _picked(known, inputs_of(steps)), outputs)
        self._collector.blame([self._layers[step] for step in steps], message, evidence, save)

    def _save(
        self,
        steps: Sequence[Step],
        given: NamedValues,
        outputs: Sequence[NamedValues],
        folder: Path,
    ) -> None:
        """Write a culprit's inputs, both sides' outputs and any model into a folder."""
        if self._export:
            given = self._export(steps, given, outputs[0], folder)
        store_run(folder, given, *outputs)

    def _run(
        self,
        side: int,
        steps: Sequence[Step],
        known: NamedValues,
        wanted: Sequence[str],
        place: str = "",
    ) -> NamedValues:
        """Run steps on one side, and return the wanted values or raise `_BackendError`.

        Inputs and outputs are copied, since a backend may work in place or reuse its memory.
        """
        who, given = _SIDES[side], _picked(known, inputs_of(steps))
        made = [name for name in wanted if name not in self._inputs]
        try:
            found = self._backends[side](steps, copied(given), made)
        except Exception as error:
            self._collector.note_error(who, error, place)
            raise _BackendError from None
        missing = [name for name in made if name not in found]
        if missing:
            self._collector.tally.note(
                (missing[0],), Verdict.ERROR, "raised", f"the {who} did not return this value"
            )
            raise _BackendError
        return _picked({**self._inputs, **copied(_picked(found, made))}, wanted)

    def _outputs_of_piece(self, piece: Sequence[Step], among: Sequence[Step]) -> list[str]:
        """Name the values that a piece makes, without those that only it reads."""
        inside = set(piece)
        outside = {name for step in among if step not in inside for name in step.inputs}
        used = {name for step in piece for name in step.inputs} - outside - set(self._final_outputs)
        return [name for name in _outputs_of(piece) if name not in used]


def _check_graph(steps: Sequence[Step], inputs: NamedValues, outputs: Sequence[str]) -> None:
    """Raise `UsageError` unless each value is made once, and before it is read."""
    known = set(inputs)
    for step in steps:
        missing = set(step.inputs) - known
        if missing:
            raise UsageError(
                f"the step {step.name} reads {min(missing)!r}, which is not an input and is made "
                "by no earlier step; add it to the inputs, or put the steps in order"
            )
        if not step.outputs or known.intersection(step.outputs):
            raise UsageError(
                f"the step {step.name} must make values, under names that no input or other step "
                "has"
            )
        known.update(step.outputs)
    missing = set(outputs) - known
    if missing:
        raise UsageError(f"no step makes the output {min(missing)!r}; check its spelling")


def steps_making(
    steps: Sequence[Step], wanted: Iterable[str], known: Collection[str] = ()
) -> list[Step]:
    """Return the steps that make the wanted values from those that are known, in order."""
    needed, kept = set(wanted), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            kept.append(step)
            needed.update(name for name in step.inputs if name not in known)
    return kept[::-1]


def _outputs_of(steps: Iterable[Step]) -> list[str]:
    return [name for step in steps for name in step.outputs]


def inputs_of(steps: Sequence[Step]) -> list[str]:
    """Name the values that the steps read and do not make."""
    made = set(_outputs_of(steps))
    return list(dict.fromkeys(name for step in steps for name in step.inputs if name not in made))


def _picked(values: NamedValues, names: Iterable[str]) -> dict[str, Any]:
    return {name: values[name] for name in names}


def _smallest(steps: list[Step], fails: Callable[[Sequence[Step]], bool]) -> list[Step]:
    """Drop ever shorter runs of steps while the rest still fails, until none can be dropped."""
    length = max(len(steps) // 2, 1)
    while True:
        before, start = len(steps), 0
        while start < len(steps):
            fewer = steps[:start] + steps[start + length :]
            if fewer and fails(fewer):
                steps = fewer
            else:
                start += length
        if length == 1 and len(steps) == before:
            return steps
        length = max(min(length, len(steps)) // 2, 1)


def store_run(folder: Path, given: NamedValues, *outputs: NamedValues) -> None:
    """Write a culprit's inputs and both sides' outputs into its folder."""
    for name, values in zip(("inputs", "reference", "candidate"), (given, *outputs), strict=True):
        _store(folder / name, values)


def _store(stem: Path, values: NamedValues) -> None:
    """Write values as npz where that loses nothing, or else as a pickle."""
    import zipfile

    if not all(map(_fits_npy, values.values())):
        stem.with_suffix(".pkl").write_bytes(pickle.dumps(dict(values)))
        return
    with zipfile.ZipFile(stem.with_suffix(".npz"), "w") as archive:  # np.savez refuses some names
        for name, array in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _fits_npy(value: Any) -> bool:
    """Whether it is a plain array of numbers or text, of a type that NumPy itself defines."""
    if type(value) is not np.ndarray:
        return False
    is_user_defined = value.dtype.isbuiltin == 2
    return value.dtype.kind in "biufcU" and not is_user_defined
