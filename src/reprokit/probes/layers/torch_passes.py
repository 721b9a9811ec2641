"""Runs one pass through a torch module, with hooks on some of its submodules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from reprokit.probes.copies import Call, copied
from reprokit.probes.layers import torch_values
from reprokit.probes.layers.torch_sides import Side, submodules, uncompiled
from reprokit.probes.layers.torch_values import Path, Snapshots, State, Tensors
from reprokit.probes.layers.torch_windows import Window

STATE = "(state)"

Reach = dict[str, Any]
"""All that a call can write to: its arguments and its module's state, as a result names them."""


class SubmoduleCall(NamedTuple):
    """Identifies one call of a submodule within a pass."""

    name: str
    number: int
    """How often it was called before."""


@dataclass
class CallRecord:
    """Copies of what went into one call of a submodule, and of what came out."""

    caller: str | None
    """The innermost recorded submodule that was running."""
    given: Tensors
    """The arguments as the caller gave them."""
    direct: set[Path]
    """The arguments that lie in no list, dict or object, so only in-place work changes them."""
    before: Tensors = field(default_factory=dict)
    """Its reach when it began."""
    left: Tensors = field(default_factory=dict)
    """Its reach when it returned."""
    in_place: set[Path] = field(default_factory=set)
    """The tensors that it changed without replacing them."""
    present: set[Path] = field(default_factory=set)
    """The arguments and attributes that it has, whether or not they hold tensors."""
    outputs: Tensors = field(default_factory=dict)

    @property
    def written(self) -> list[Path]:
        """The places in its reach that it changed, filled or emptied."""
        places = self.before | self.left
        return [path for path in places if self.before.get(path) is not self.left.get(path)]


Records = dict[SubmoduleCall, CallRecord]


def reach_of(arguments: Call, module: Any = None) -> Reach:
    args, kwargs = arguments
    named = {f"(argument {name})": x for name, x in (*enumerate(args), *kwargs.items())}
    return named if module is None else {**named, STATE: State(module)}


def arguments_in(reach: Reach, like: Call) -> Call:
    """Return the arguments in a reach, in the positions and under the keywords of a call."""
    values, count = list(reach.values()), len(like[0])
    return tuple(values[:count]), dict(zip(like[1], values[count:], strict=False))


def direct_arguments(reach: Reach) -> set[Path]:
    return {path for name, x in reach.items() for path in torch_values.in_tuples(x, (name,))}


def holder_of(path: Path) -> Path:
    """Return the argument, or the module's attribute, in which a place lies."""
    return path[:2] if path[0] == STATE else path[:1]


def holders_in(reach: Reach) -> set[Path]:
    attributes = {(STATE, name) for name in torch_values.members(reach.get(STATE))}
    return attributes | {(name,) for name, x in reach.items() if x is not None}


class Hooks:
    """Is called around each watched submodule, and may change what goes in and comes out."""

    def enter(self, call: SubmoduleCall, module: Any, arguments: Call) -> Call:
        """Return the arguments that the submodule is to get."""
        return arguments

    def leave(self, call: SubmoduleCall, output: Any) -> Any:
        """Return the output that the submodule's caller is to get."""
        return output

    @contextmanager
    def watching(self, model: Any, watched: Collection[str]) -> Iterator[None]:
        """Put hooks on the watched submodules."""
        counts: Counter[str] = Counter()
        stack: list[SubmoduleCall] = []

        def before(name: str, module: Any, args: Any, kwargs: Any) -> Call:
            stack.append(SubmoduleCall(name, counts[name]))
            counts[name] += 1
            return self.enter(stack[-1], module, (args, kwargs))

        def after(_: Any, _args: Any, output: Any) -> Any:
            return self.leave(stack.pop(), output)

        with ExitStack() as hooks:
            for name, inner in submodules(model).items():
                if name in watched:
                    hook = partial(before, name)
                    hooks.enter_context(
                        inner.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)
                    )
                    hooks.enter_context(inner.register_forward_hook(after))
            yield

    def run(self, side: Side, watched: Collection[str]) -> Any:
        """Run a side with hooks on the watched submodules, and return a copy of its output."""
        with side.running() as (args, kwargs), self.watching(side.module, watched):
            output = uncompiled(side.module)(*args, **kwargs)
            return copied(output)


class CallCounter(Hooks):
    """Counts the calls of each submodule, in the order in which they first return."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def leave(self, call: SubmoduleCall, output: Any) -> Any:
        self.counts[call.name] = call.number + 1
        return output


class AutocastWatch(Hooks):
    """Notes the type of `torch.autocast`, if any submodule is called under it."""

    def __init__(self, device_type: str) -> None:
        self.dtype: Any = None
        self._device_type = device_type

    def enter(self, call: SubmoduleCall, module: Any, arguments: Call) -> Call:
        if torch.is_autocast_enabled(self._device_type):
            self.dtype = torch.get_autocast_dtype(self._device_type)
        return arguments


class ArgumentKeeper(Hooks):
    """Keeps whole copies of each call's arguments, so that it can be made again."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def enter(self, call: SubmoduleCall, module: Any, arguments: Call) -> Call:
        self.calls.append(torch_values.moved(copied(arguments), torch.device("cpu"), None))
        return arguments


class _Running(NamedTuple):
    """A recorded call that has not returned yet."""

    call: SubmoduleCall
    record: CallRecord
    reach: Reach
    originals: Tensors
    """The very tensors that its caller gave."""
    entered: Tensors
    """The very tensors with which it began."""


class Recorder(Hooks):
    """Records what each call gets, returns and writes."""

    def __init__(self) -> None:
        self.records: Records = {}
        """In the order in which the calls returned."""
        self.running: list[_Running] = []
        self._snapshots = Snapshots()

    def enter(self, call: SubmoduleCall, module: Any, arguments: Call) -> Call:
        reach = reach_of(arguments, module)
        originals = torch_values.tensors(reach_of(arguments))
        caller = self.running[-1].call.name if self.running else None
        record = CallRecord(caller, self._snapshots.of(originals), direct_arguments(reach))
        if not self._prepare(call, record, reach, originals):
            return arguments
        entered = torch_values.tensors(reach)
        record.before = self._snapshots.of(entered)
        self.running.append(_Running(call, record, reach, originals, entered))
        return arguments_in(reach, arguments)

    def leave(self, call: SubmoduleCall, output: Any) -> Any:
        if not (self.running and self.running[-1].call == call):
            return output
        running = self.running.pop()
        record, left = running.record, torch_values.tensors(running.reach)
        record.left = self._snapshots.of(left)
        record.in_place = {x for x in record.written if left.get(x) is running.entered.get(x)}
        record.present = holders_in(running.reach)
        record.outputs = self._snapshots.of(torch_values.tensors(output))
        self.records[call] = record
        return self._hand_on(running, output)

    def _prepare(
        self, call: SubmoduleCall, record: CallRecord, reach: Reach, originals: Tensors
    ) -> bool:
        """Change what a call is to get, and tell whether it is to be recorded."""
        return True

    def _hand_on(self, running: _Running, output: Any) -> Any:
        """Return what the caller is to get."""
        return output


class Guide(Recorder):
    """Gives each submodule the reference's inputs, and its caller the reference's outputs.

    Each submodule's reach is then left as the reference's submodule leaves it. Only the submodule
    `mutator` keeps its own changes to its arguments. A call whose inputs do not fit the reference's
    is not recorded, and so counts as part of its caller.
    """

    def __init__(
        self, script: Mapping[SubmoduleCall, CallRecord], window: Window, mutator: str | None = None
    ) -> None:
        super().__init__()
        self._script, self._window, self._mutator = script, window, mutator

    def _prepare(
        self, call: SubmoduleCall, record: CallRecord, reach: Reach, originals: Tensors
    ) -> bool:
        expected = self._script.get(call)
        if not (expected and all(map(torch_values.is_dense, originals.values()))):
            return False
        paired = shared_paths(expected.given, record.given, self._window)
        unpaired = (expected.direct | record.direct).difference(paired)
        if not all(_is_only_a_form(expected.given.get(x), record.given.get(x)) for x in unpaired):
            return False
        direct = {path: originals[path] for path in paired if path in record.direct}
        if any(self._window.is_belied(expected.given[x], record.given[x]) for x in direct):
            return False
        torch_values.with_tensors(reach, pasted(direct, expected.given, self._window))
        held = [path for path in paired if path not in record.direct]
        self._correct(reach, held, expected.given, expected.in_place)
        return True

    def _hand_on(self, running: _Running, output: Any) -> Any:
        expected, record = self._script[running.call], running.record
        paired = shared_paths(expected.left, record.left, self._window)
        written = {*expected.written, *record.written}
        for path in record.direct.intersection(paired):
            original = running.originals[path]
            if running.call.name == self._mutator and path in written:
                original.copy_(record.left[path])
            elif path in expected.in_place:
                original.copy_(self._window.pasted(original, expected.left[path]))
        held = [path for path in paired if path in written and path not in record.direct]
        self._correct(running.reach, held, expected.left, expected.in_place)
        own = torch_values.tensors(output)
        paths = shared_paths(expected.outputs, own, self._window)
        values = pasted({path: own[path] for path in paths}, expected.outputs, self._window)
        if torch_values.members(output) and not isinstance(output, tuple):
            values = {k: x for k, x in values.items() if not torch_values.same_bits(x, own[k])}
        return torch_values.with_tensors(output, values)

    def _correct(
        self, reach: Reach, paths: list[Path], wanted: Tensors, in_place: Collection[Path]
    ) -> None:
        """Give tensors that lie in containers and objects the reference's values.

        Others may hold them too. So they are overwritten where the reference does that itself, and
        elsewhere replaced only if they differ.
        """
        own = torch_values.tensors(reach) if paths else {}
        usable = {path: own[path] for path in paths if torch_values.is_dense(own[path])}
        replaced = {}
        for path, values in pasted(usable, wanted, self._window).items():
            if path in in_place:
                own[path].copy_(values)
            elif not torch_values.same_bits(values, own[path]):
                replaced[path] = values
        torch_values.with_tensors(reach, replaced)


def shared_paths(reference: Tensors, candidate: Tensors, window: Window) -> list[Path]:
    """Return the places at which one side's tensor can stand for the other's."""
    return [
        path
        for path, x in candidate.items()
        if path in reference
        and torch_values.is_dense(x)
        and torch_values.same_kind(reference[path], x)
        and window.lines_up(reference[path], x)
    ]


def pasted(own: Tensors, wanted: Tensors, window: Window) -> Tensors:
    """Copy tensors with the wanted values. What is one tensor on both sides stays one."""
    done: dict[tuple[int, int], Any] = {}
    for path, tensor in own.items():
        if (id(tensor), id(wanted[path])) not in done:
            done[id(tensor), id(wanted[path])] = window.pasted(tensor, wanted[path])
    return {path: done[id(tensor), id(wanted[path])] for path, tensor in own.items()}


def _is_only_a_form(reference: Any, candidate: Any) -> bool:
    """Whether two arguments that cannot be paired may be two ways to say the same.

    A mask can be boolean, additive or left out, and positions can be given or left out.
    """
    given = [x for x in (reference, candidate) if x is not None]
    if len(given) == 1 and not (given[0].is_floating_point() or given[0].is_complex()):
        return True
    return all(map(torch_values.is_mask, given))


def record(side: Side, watched: Collection[str]) -> tuple[Records, Any]:
    """Run one side, and return its watched calls and its output."""
    recorder = Recorder()
    return recorder.records, recorder.run(side, watched)


def guided(
    side: Side,
    watched: Collection[str],
    script: Records,
    window: Window,
    mutator: str | None = None,
) -> Records:
    """Run one side on the reference's values, and return its watched calls."""
    guide = Guide(script, window, mutator)
    guide.run(side, watched)
    return guide.records
