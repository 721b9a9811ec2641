"""Follows a pickle's instructions, but records each call in place of making it."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import IO, Any

from reprokit.core.errors import ReadError
from reprokit.formats.pickles.opcodes import instructions

LARGEST_KEY = 10_000
"""How many values a mapping's key or a set's member may be made of."""
MOST_REPEATS = 1_000_000
"""Shared references may stand for this many containers, and 100 more for each that is stored."""

_RENAMED = {
    "__builtin__.long": "builtins.int",
    "__builtin__.unicode": "builtins.str",
    "__builtin__.xrange": "builtins.range",
    "__builtin__.": "builtins.",
    "exceptions.": "builtins.",
    "copy_reg.": "copyreg.",
    "numpy.core.": "numpy._core.",
}
"""What depends on the protocol or on NumPy's version."""


@dataclass(frozen=True)
class Global:
    """The name of a class or function."""

    name: str


PERSISTENT = Global("persistent id")


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """The call that would make an object, and what would then be put into it."""

    maker: object
    arguments: tuple[Any, ...]
    keywords: dict[Any, Any] = field(default_factory=dict)
    states: list[Any] = field(default_factory=list)
    items: list[Any] = field(default_factory=list)
    pairs: dict[Any, Any] = field(default_factory=dict)

    @property
    def name(self) -> str | None:
        """The name of the class or function, or None if that is itself the result of a call."""
        return self.maker.name if isinstance(self.maker, Global) else None


Rebuild = Callable[[Call], object]
"""Returns the value of a call that it knows, or else the call as it is."""


def load(
    file: IO[bytes], size: int, rebuild: Rebuild, built: Callable[[Call], None] | None = None
) -> Any:
    """Read the pickle that starts at the file's position, and leave the position at its end.

    `built` is told of each call that has just got a state, and may read on in the file.
    """
    try:
        value = _Machine(rebuild, built).run(instructions(file, size))
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, Warning):
        raise ReadError(
            f"not a pickle, or damaged near byte {file.tell():,}; write it again with pickle.dump, "
            "or compare it as it is with `reader: bytes`"
        ) from None
    except RecursionError:
        raise ReadError("a key in the pickle is nested too deeply") from None
    limit_repeats(value)
    return value


def keys(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the values, but raise at one that is too large to hash.

    Hashing a tuple has no limit of its own, in time or in depth.
    """
    for value in values:
        parts = [value]
        for part in parts:
            if isinstance(part, tuple | frozenset):
                parts += part
            if len(parts) > LARGEST_KEY:
                raise ReadError(f"it has a key made of over {LARGEST_KEY:,} values")
        yield value


class _Machine:
    """The stack machine that a pickle's instructions drive."""

    def __init__(self, rebuild: Rebuild, built: Callable[[Call], None] | None) -> None:
        self._rebuild, self._built = rebuild, built
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._dropped: list[Call] = []

    def run(self, program: Iterable[tuple[str, Any]]) -> object:
        """Follow the instructions, and return the value that they leave."""
        memo: dict[int, object] = {}
        for verb, argument in program:
            match verb:
                case "push":
                    self._stack.append(argument)
                case "put":
                    memo[len(memo) if argument is None else argument] = self._stack[-1]
                case "get":
                    self._stack.append(memo[argument])
                case "mark":
                    self._below_marks.append(self._stack)
                    self._stack = []
                case "copy":
                    self._stack.append(self._stack[-1])
                case "global":
                    self._stack.append(_global(*argument))
                case "named instance":
                    self._combine("instance", [_global(*argument), *self._take(None)])
                case "persistent text":
                    self._combine("persistent", [argument])
                case "drop":
                    self._drop(self._take(argument if self._stack else None))
                case "append" | "assign" | "add" | "build":
                    self._fill(verb, self._take(argument))
                case "pass":
                    pass
                case _:
                    self._combine(verb, self._take(argument))
        if self._below_marks:
            raise ValueError("a mark is left")
        (value,) = self._stack
        if self._dropped:
            return Call(Global("pickle with further calls"), (value, self._dropped))
        return value

    def _take(self, count: int | None) -> list[Any]:
        """Pop so many values, or all down to the mark if `count` is None."""
        if count is None:
            values, self._stack = self._stack, self._below_marks.pop()
            return values
        return [self._stack.pop() for _ in range(count)][::-1]

    def _combine(self, verb: str, values: list[Any]) -> None:
        """Push the container or the call that a verb makes of these values."""
        match verb, values:
            case "list", _:
                made: object = values
            case "tuple", _:
                made = tuple(values)
            case "dict", _:
                made = dict(_pairs(values))
            case "set", _:
                made = set()
            case "frozenset", _:
                made = frozenset(keys(values))
            case "name", [str(module), str(name)]:
                made = _global(module, name)
            case "call", [maker, tuple(arguments)]:
                made = self._rebuild(Call(maker, arguments))
            case "call", [maker, tuple(arguments), dict(keywords)]:
                made = Call(maker, arguments, keywords)
            case "instance", [maker, *rest]:
                made = Call(maker, tuple(rest))
            case "persistent", _:
                made = self._rebuild(Call(PERSISTENT, tuple(values)))
            case _:
                raise ValueError(verb)
        self._stack.append(made)

    def _fill(self, verb: str, values: list[Any]) -> None:
        """Put these values into the container or the call on top of the stack."""
        target = self._stack[-1]
        match verb, target:
            case ("append", Call(items=items)) | ("append", list(items)):
                items.extend(values)
            case ("assign", Call(pairs=pairs)) | ("assign", dict(pairs)):
                pairs.update(_pairs(values))
            case "add", set():
                target.update(keys(values))
            case "build", Call():
                target.states += values
                if self._built:
                    self._built(target)
            case _:
                raise ValueError(verb)

    def _drop(self, values: list[Any]) -> None:
        """Discard values, but keep calls: one whose result is dropped was made for its effect."""
        top = self._stack[-1] if self._stack else None
        for value in values:
            match value:
                case Call(arguments=(Call() as target, state)) if target is top:
                    target.states.append(state)  # a function that stands in for __setstate__
                case Call():
                    self._dropped.append(value)


def _global(module: str, name: str) -> Global:
    full = f"{module}.{name}"
    for old, new in _RENAMED.items():
        if full.startswith(old):
            return Global(new + full.removeprefix(old))
    return Global(full)


def _pairs(values: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(keys(values[::2]), values[1::2], strict=True)


_CONTAINERS = (Call, dict, list, tuple, set, frozenset)


@dataclass(slots=True)
class _OpenContainer:
    """A container that `limit_repeats` has entered, and the weight of its parts so far."""

    container: object
    inner: Iterator[object]
    weight: int
    on_cycle: bool = False


def _visit(value: Any) -> _OpenContainer:
    if isinstance(value, Call):
        mappings = (*value.keywords.items(), *value.pairs.items())
        parts = [value.maker, *value.arguments, *value.states, *value.items, *chain(*mappings)]
    else:
        parts = [*value, *value.values()] if isinstance(value, dict) else value
    inner = (part for part in parts if isinstance(part, _CONTAINERS))
    return _OpenContainer(value, inner, 1 + len(parts) // 100)


def _shares_nothing(top: object) -> bool:
    """Tell quickly, level by level, that plain data holds no container twice."""
    level, kinds, seen, count = [top], set(_CONTAINERS), set[int](), 0
    while True:
        is_container = map(kinds.__contains__, map(type, level))  # without a loop in Python
        level = list(compress(level, is_container))
        if not level:
            return True
        seen.update(map(id, level))
        count += len(level)
        if len(seen) < count:
            return False
        level = gc.get_referents(*level)


def limit_repeats(top: object) -> None:
    """Raise if shared references would make the comparison take too long.

    A shared container is compared once for each way to it, unless it leads to a cycle.
    """
    if _shares_nothing(top):
        return
    weights: dict[int, int | None] = {}
    stack = [_visit([top])]
    stored = repeats = 0
    while stack:
        visit = stack[-1]
        part = next(visit.inner, None)
        if part is None:
            stack.pop()
            if not visit.on_cycle:
                weights[id(visit.container)] = min(visit.weight, 2**63)
            if stack:
                stack[-1].weight += visit.weight
                stack[-1].on_cycle |= visit.on_cycle
        elif id(part) not in weights:
            weights[id(part)] = None
            stack.append(_visit(part))
            stored += stack[-1].weight
        else:
            weight = weights[id(part)]
            if weight is None:
                visit.on_cycle = True
            else:
                visit.weight += weight
                repeats += weight
    if repeats > MOST_REPEATS + 100 * stored:
        raise ReadError(
            f"its shared references expand to over {MOST_REPEATS:,} containers; save each shared "
            "part once"
        )
