"""Compares what two sides' submodules got, returned and wrote."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from reprokit.core.blame import differs
from reprokit.core.compare.tally import Tally
from reprokit.core.place import Item, Name, path_of
from reprokit.core.result import Result
from reprokit.probes.layers import torch_passes, torch_values
from reprokit.probes.layers.collector import Collector
from reprokit.probes.layers.torch_passes import STATE, CallRecord, Records
from reprokit.probes.layers.torch_values import Path, Tensors
from reprokit.probes.layers.torch_windows import Window

OUTPUT = Item("(output)")


@dataclass(frozen=True)
class CallJudge:
    """Compares the records of a pass with the reference's, given those of a control."""

    collector: Collector
    window: Window

    def in_network(self, script: Records, found: Records, control: Records) -> dict[str, Result]:
        """Compare what each submodule returns and writes, by its name."""
        tallies: dict[str, Tally] = defaultdict(Tally)
        for call, record in found.items():
            three = script[call], record, control.get(call, script[call])
            tallies[call.name].add(self.outputs(call.name, *(x.outputs for x in three)))
            tallies[call.name].add(self.writes(call.name, *three))
        return {name: tally.result() for name, tally in tallies.items()}

    def alone(self, script: Records, found: Records, control: Records) -> dict[str, Result]:
        """Do the same for a guided pass, in which a caller also answers for what it hands in."""
        tallies: dict[str, Tally] = defaultdict(Tally)
        for call, record in found.items():
            three = script[call], record, control.get(call, script[call])
            if record.caller is not None:
                tallies[record.caller].add(self._inputs(record.caller, call.name, *three))
            tallies[call.name].add(self.outputs(call.name, *(x.outputs for x in three), pictures=1))
            tallies[call.name].add(self.writes(call.name, *three))
        return {name: tally.result() for name, tally in tallies.items()}

    def mutators(self, script: Records, found: Records) -> list[str]:
        """Name the submodules that leave their arguments otherwise than the reference's do."""
        names = []
        for call, record in found.items():
            expected = script[call]
            changed = record.direct & expected.direct & (record.in_place | expected.in_place)
            sides = self._cut(changed, expected.left, record.left, expected.left)
            if changed and differs(
                self.collector.compare(*({call.name: _flat(x)} for x in sides[:2]))
            ):
                names.append(call.name)
        return list(dict.fromkeys(names))

    def outputs(
        self, name: str, expected: Tensors, found: Tensors, control: Tensors, *, pictures: int = 0
    ) -> Result:
        """Compare what a submodule returns.

        An output that only one side has, such as the weights of attention, is set aside. If it is
        used, it shows where it is used. The whole model's outputs must all be there.
        """
        tally, paths = Tally(), list(expected | found)
        if name and expected.keys() & found.keys():
            for path in list(paths):
                if why := self._why_aside(expected.get(path), found.get(path)):
                    tally.set_aside((name, *path), why)
                    paths.remove(path)
        sides = self._cut(paths, expected, found, control)
        tally.add(_excuse_choices(name, *sides))
        if len(expected | found) == 1 and all(sides[:2]):
            values = [next(iter(side.values()), None) for side in sides]
        else:
            values = [_flat(side) for side in sides]
        tally.add(self.collector.compare(*({name or OUTPUT: x} for x in values), pictures=pictures))
        return tally.result()

    def writes(
        self, name: str, expected: CallRecord, found: CallRecord, control: CallRecord
    ) -> Result:
        """Compare what a submodule writes to its own state, and to objects among its arguments.

        What one side keeps in an attribute or argument that the other does not have is set aside.
        """
        tally, direct = Tally(), expected.direct | found.direct
        filled = {torch_passes.holder_of(path) for path in expected.written}
        paths = []
        for path in dict.fromkeys([*expected.written, *found.written]):
            holder = torch_passes.holder_of(path)
            if path in direct or not (
                holder in filled or (path[0] == STATE and path in expected.left)
            ):
                continue
            if holder not in found.present:
                tally.set_aside((name, *holder) if name else holder, "only the reference has it")
            elif why := self._why_unaligned(expected.left.get(path), found.left.get(path)):
                tally.set_aside((name, *path) if name else path, why)
            else:
                paths.append(path)
        if paths:
            sides = map(_nested, self._cut(paths, expected.left, found.left, control.left))
            tally.add(self.collector.compare(*({name: x} if name else x for x in sides)))
        return tally.result()

    def _inputs(
        self, caller: str, name: str, expected: CallRecord, found: CallRecord, control: CallRecord
    ) -> Result:
        paths = torch_passes.shared_paths(expected.given, found.given, self.window)
        sides = self._cut(paths, expected.given, found.given, control.given)
        if not paths:
            return Result([], [])
        self.collector.tally.add(_excuse_choices(name, *sides))
        for path in paths:
            if all(torch_values.is_additive_mask(side[path]) for side in sides[:2]):
                for side in sides[:2]:  # -1e9, the lowest number and -inf all say the same
                    side[path] = side[path] < 0
        values = [side.get(paths[0]) if len(paths) == 1 else _nested(side) for side in sides]
        return self.collector.compare(
            *({caller or OUTPUT: {f"(input of {name})": x}} for x in values)
        )

    def _why_aside(self, expected: Any, found: Any) -> str | None:
        if expected is None or found is None:
            return f"only the {'reference' if found is None else 'candidate'} returns it"
        if not torch_values.same_kind(expected, found):
            are_masks = torch_values.is_mask(expected) and torch_values.is_mask(found)
            return "the two sides write this mask in different ways" if are_masks else None
        return self._why_unaligned(expected, found)

    def _why_unaligned(self, expected: Any, found: Any) -> str | None:
        if not self.window.description or expected is None or found is None:
            return None
        if self.window.lines_up(expected, found):
            return None
        return f"the shapes {tuple(expected.shape)} and {tuple(found.shape)} cannot be lined up"

    def _cut(
        self, paths: Iterable[Path], expected: Tensors, found: Tensors, control: Tensors
    ) -> list[Tensors]:
        """Pick some tensors of the three sides, and cut them down to their common part."""
        paths = list(paths)
        return [
            cut({path: side[path] for path in paths if path in side}, other, self.window)
            for side, other in ((expected, found), (found, expected), (control, found))
        ]


def _excuse_choices(name: str, expected: Tensors, found: Tensors, control: Tensors) -> Tally:
    """Give `found` the reference's integers wherever it has chosen as the control has.

    Rounding can tip a choice, such as that of an expert, and then does so in the control too.
    """
    tally = Tally()
    for path, own in found.items():
        others = [side[path] for side in (expected, control) if path in side]
        is_choice = not (own.is_floating_point() or own.is_complex())
        if is_choice and [(x.shape, x.dtype) for x in others] == [(own.shape, own.dtype)] * 2:
            tipped = (own != expected[path]) & (own == control[path])
            if tipped.any():
                found[path] = expected[path].where(tipped, own)
                why = (
                    "integers, such as the choice of an expert, that change in the same way when "
                    "the reference runs in another precision"
                )
                tally.set_aside((name or OUTPUT, *path), why)
    return tally


def cut(own: Tensors, other: Tensors, window: Window) -> Tensors:
    """Cut each tensor down to the part that the other side has too."""
    return {path: window.cut(x, other[path]) if path in other else x for path, x in own.items()}


def lies_in(name: str, outer: str) -> bool:
    """Whether a submodule or a weight is another, or lies in it. The model's name is empty."""
    return not outer or name == outer or name.startswith(f"{outer}.")


def innermost(names: Collection[str], layers: Collection[str]) -> str:
    """Return the innermost of the layers in which all these submodules or weights lie."""
    around = (layer for layer in layers if all(lies_in(name, layer) for name in names))
    return max(around, key=len, default="")


def _flat(found: Tensors) -> dict[Name, Any]:
    return {path_of(path): x for path, x in found.items()}


def _nested(found: Tensors) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, tensor in found.items():
        group = tree
        for name in path[:-1]:
            group = group.setdefault(name, {})
        group[path[-1]] = tensor
    return tree
