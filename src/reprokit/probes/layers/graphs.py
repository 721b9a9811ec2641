"""Finds the steps at fault in any graph of steps, by running them on the reference's inputs."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reprokit.core.errors import UsageError
from reprokit.core.result import Result, Verdict
from reprokit.probes.copies import copied
from reprokit.probes.layers.ledger import Layer, Ledger, differs

MOST_PIECES = 5
"""So many faults that vanish under capture are reduced."""

Named = Mapping[str, Any]


class Step(NamedTuple):
    """One step of a graph: the names of the values that it reads, and of those that it makes."""

    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    op: str = "step"


Backend = Callable[[Sequence[Step], Named, Sequence[str]], Named]
"""Runs these steps on these values, and gives those that are wanted, each as it was made."""
Export = Callable[[Sequence[Step], Named, Named, Path], Named]
"""Writes steps into a folder as a model, from their inputs and outputs. Gives what that takes."""


class _Failed(Exception):
    """A backend raised, and the ledger knows."""


class Search:
    def __init__(
        self,
        backends: tuple[Backend, Backend],
        steps: Sequence[Step],
        inputs: Named,
        outputs: Sequence[str] | None,
        ledger: Ledger,
        export: Export | None = None,
    ) -> None:
        self._backends, self._inputs, self._ledger, self._export = backends, inputs, ledger, export
        self._steps = steps = [Step(s.name, tuple(s.inputs), tuple(s.outputs), s.op) for s in steps]
        _check(steps, inputs, outputs or ())
        read = {name for step in steps for name in step.inputs}
        self._finals = list(outputs or (name for name in _made(steps) if name not in read))
        self._layers = {step: Layer(step.name, step.op) for step in steps}
        ledger.layers = list(self._layers.values())

    def run(self, strategy: str) -> None:
        plain: list[Named] = []
        try:
            for side in (0, 1):
                plain.append(self._run(side, self._steps, self._inputs, self._finals))
            self._ledger.tally.add(self._ledger.compare(*plain))
            self._by_prefixes() if strategy == "prefix" else self._by_capture(plain)
        except _Failed:
            if len(plain) == 1:  # a candidate that cannot run it all may run most steps
                self._name_what_raises()

    def _by_capture(self, plain: Sequence[Named]) -> None:
        sides = [self._captured(side, self._steps) for side in (0, 1)]
        for step, layer in self._layers.items():
            layer.within = self._ledger.compare(*(_picked(side, step.outputs) for side in sides))
        if any(
            differs(layer.within) for layer in self._layers.values() if layer.within is not None
        ):
            for step in self._steps:
                self._alone(step, sides[0])
        self._check_capture(self._steps, plain, sides)

    def _by_prefixes(self) -> None:
        """Holds only a layer's own values at a time, unless a fault vanishes under capture."""
        for step, layer in self._layers.items():
            feeding = self._feeding([step])
            sides = [self._run(side, feeding, self._inputs, step.outputs) for side in (0, 1)]
            layer.within = self._ledger.compare(*sides)
            if not differs(layer.within):
                continue
            made = [name for name in step.inputs if name not in self._inputs]
            before = self._run(0, feeding[:-1], self._inputs, made) if made else {}
            known = {**self._inputs, **before}
            self._alone(step, {**known, **self._run(0, [step], known, step.outputs)})
            if not any(self._layers[earlier].blamed for earlier in feeding):
                captured = [self._captured(side, feeding) for side in (0, 1)]
                self._check_capture(feeding, sides, captured)

    def _captured(self, side: int, steps: Sequence[Step]) -> Named:
        return {**self._inputs, **self._run(side, steps, self._inputs, _made(steps))}

    def _check_capture(
        self, steps: Sequence[Step], plain: Sequence[Named], sides: Sequence[Named]
    ) -> None:
        for side, (finals, captured) in enumerate(zip(plain, sides, strict=True)):
            if differs(self._ledger.compare(finals, _picked(captured, finals))):
                self._ledger.disturbed = True
                self._reduce(side, steps, captured, sides[0])

    def _name_what_raises(self) -> None:
        try:
            known = self._captured(0, self._steps)
        except _Failed:
            return
        for step in self._steps:
            self._alone(step, known)

    def _alone(self, step: Step, known: Named) -> None:
        layer = self._layers[step]
        if all(self._ledger.comparison.scope((name,)).aside for name in step.outputs):
            return
        try:
            found = self._run(1, [step], known, step.outputs, place=step.name)
        except _Failed:
            return
        expected = _picked(known, step.outputs)
        layer.alone = self._ledger.compare(expected, found, pictures=1)
        if differs(layer.alone):
            self._blame(
                [step], "differs on the reference's inputs", layer.alone, known, expected, found
            )

    def _reduce(self, side: int, steps: Sequence[Step], captured: Named, known: Named) -> None:
        """Find the smallest pieces whose outputs change when what lies inside them is captured."""

        def fails(piece: Sequence[Step]) -> bool:
            wanted = self._leaving(piece, steps)
            try:
                found = self._backends[side](
                    piece, copied(_picked(captured, _needed(piece))), wanted
                )
            except Exception:
                return False
            return differs(self._ledger.compare(_picked(captured, wanted), _picked(found, wanted)))

        rest, count = list(steps), 0
        while (count := count + 1) <= MOST_PIECES and rest and fails(rest):
            piece = _smallest(rest, fails)
            rest = [step for step in rest if step not in piece]
            wanted = self._leaving(piece, steps)
            expected, found = (self._run(i, piece, known, wanted) for i in (0, 1))
            if differs(evidence := self._ledger.compare(expected, found, pictures=1)) and not all(
                self._layers[s].blamed for s in piece
            ):
                message = (
                    "differ only together: the fault vanishes when the values between are captured"
                )
                self._blame(piece, message, evidence, known, expected, found)
        who = ("reference", "candidate")[side]
        more = f"; only {MOST_PIECES} pieces that cause that were sought" * (count > MOST_PIECES)
        self._ledger.tally.warnings.append(
            f"capturing the layers changes the {who}'s outputs{more}"
        )

    def _blame(
        self, steps: Sequence[Step], message: str, evidence: Result, known: Named, *outputs: Named
    ) -> None:
        save = partial(self._save, steps, _picked(known, _needed(steps)), outputs)
        self._ledger.blame([self._layers[step] for step in steps], message, evidence, save)

    def _save(
        self, steps: Sequence[Step], given: Named, outputs: Sequence[Named], folder: Path
    ) -> None:
        if self._export:
            given = self._export(steps, given, outputs[0], folder)
        for name, values in zip(
            ("inputs", "reference", "candidate"), (given, *outputs), strict=True
        ):
            _store(folder / name, values)

    def _run(
        self, side: int, steps: Sequence[Step], known: Named, wanted: Sequence[str], place: str = ""
    ) -> Named:
        """From copies to copies, since a backend may work in place or reuse its memory."""
        who, given = ("reference", "candidate")[side], _picked(known, _needed(steps))
        made = [name for name in wanted if name not in self._inputs]
        try:
            found = self._backends[side](steps, copied(given), made)
        except Exception as error:
            self._ledger.error(who, error, place)
            raise _Failed from None
        if lacking := [name for name in made if name not in found]:
            self._ledger.tally.note(
                (lacking[0],), Verdict.ERROR, "raised", f"the {who} did not give it"
            )
            raise _Failed
        return _picked({**self._inputs, **copied(_picked(found, made))}, wanted)

    def _feeding(self, last: Sequence[Step]) -> list[Step]:
        needed, kept = set(_made(last)), []
        for step in reversed(self._steps):
            if needed.intersection(step.outputs):
                kept.append(step)
                needed.update(step.inputs)
        return kept[::-1]

    def _leaving(self, piece: Sequence[Step], among: Sequence[Step]) -> list[str]:
        """What a piece makes for others, or for nobody."""
        inside = set(piece)
        outside = {name for step in among if step not in inside for name in step.inputs}
        used = {name for step in piece for name in step.inputs} - outside - set(self._finals)
        return [name for name in _made(piece) if name not in used]


def _check(steps: Sequence[Step], inputs: Named, outputs: Sequence[str]) -> None:
    known = set(inputs)
    for step in steps:
        if lacking := set(step.inputs) - known:
            raise UsageError(
                f"the step {step.name} reads {min(lacking)!r}, which is no input and is made by no "
                "earlier step; add it to the inputs, or put the steps in order"
            )
        if not step.outputs or known.intersection(step.outputs):
            raise UsageError(f"the step {step.name} must make values with names of their own")
        known.update(step.outputs)
    if lacking := set(outputs) - known:
        raise UsageError(f"no step makes the output {min(lacking)!r}; check its spelling")


def _made(steps: Iterable[Step]) -> list[str]:
    return [name for step in steps for name in step.outputs]


def _needed(steps: Sequence[Step]) -> list[str]:
    made = set(_made(steps))
    return list(dict.fromkeys(name for step in steps for name in step.inputs if name not in made))


def _picked(values: Named, names: Iterable[str]) -> dict[str, Any]:
    return {name: values[name] for name in names}


def _smallest(steps: list[Step], fails: Callable[[Sequence[Step]], bool]) -> list[Step]:
    """Drops ever shorter runs of steps while the rest still fails, until none can be dropped."""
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


def _store(stem: Path, values: Named) -> None:
    """As npz where that loses nothing, or else as a pickle."""
    import zipfile

    if not all(
        type(x) is np.ndarray and x.dtype.kind in "biufcU" and x.dtype.isbuiltin != 2
        for x in values.values()
    ):
        stem.with_suffix(".pkl").write_bytes(pickle.dumps(dict(values)))
        return
    with zipfile.ZipFile(stem.with_suffix(".npz"), "w") as archive:  # np.savez refuses some names
        for name, array in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
