"""Sorts what a run wrote into rounds, each a tree that can be compared with another run's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from functools import cache
from pathlib import Path, PurePath

from reprokit import formats
from reprokit.audit.model import Checkpoint, Run
from reprokit.audit.plan.patterns import ROUND, Glob, PatternMatch
from reprokit.audit.records import RunRecord
from reprokit.core.align import time_steps
from reprokit.core.diagnosis.records import RoundName
from reprokit.core.errors import ReadError, explain
from reprokit.core.place import Attribute, Name, natural_order
from reprokit.core.rules import Settings
from reprokit.core.tree import Deferred, Group, Tree, opened
from reprokit.formats import indexes
from reprokit.formats import rounds as file_rounds
from reprokit.formats.registry import BUILT_IN, recognise

Parts = tuple[str, ...]
STREAMS = ("stdout", "stderr")
EVERYTHING = (".", "stdout")
"""As `outputs`: all that a run writes, apart from its checkpoints."""
_DEEPEST = 16
_JOB_MARK = BUILT_IN["checkpoint"].marks[0]
_OF_A_JOB = re.compile(
    rf"{re.escape(_JOB_MARK)}|constants/[0-9a-f]{{64}}\.h5"
    r"|(round\.(0|[1-9][0-9]*)|\.round\.[^/]+|\.twin2?)/.*"
)


@dataclass(frozen=True, order=True)
class Round:
    """A round, which sorts as numbers first, then dates, then the final outputs.

    100 and 0100 are one round.
    """

    kind: int
    """0 for a number, 1 for a date, and 2 for the final outputs."""
    value: Decimal | str

    @classmethod
    def parse(cls, text: str | None) -> Round:
        """Return the round that a file's name gives. None stands for the final outputs."""
        try:
            return FINAL if text is None else cls(0, Decimal(text))
        except InvalidOperation:
            return cls(1, str(text))

    @property
    def name(self) -> RoundName:
        """The round as results show it."""
        if isinstance(self.value, str):
            return self.value or None
        return int(self.value) if self.value == int(self.value) else float(self.value)


FINAL = Round(2, "")


@dataclass
class Collection:
    """What the patterns select among a run's files."""

    files: Mapping[str, Path]
    """By their names, which count from the run's folder."""
    names: Mapping[str, str]
    rounds: dict[Round, dict[Parts, Tree]] = field(default_factory=lambda: defaultdict(dict))
    labels: dict[Round, str] = field(default_factory=dict)
    """Each round as the files name it."""
    problems: list[str] = field(default_factory=list)
    streams: dict[str, Path] = field(default_factory=dict)
    """Those that are compared, by the names under which they are."""
    whole: set[Path] = field(default_factory=set)
    """The files and folders all of which is compared."""
    outputs: dict[Parts, Path] = field(default_factory=dict)
    """The files of the final outputs, by their places."""
    unmatched: list[str] = field(default_factory=list)
    """The problems that are only about a pattern that matches no file."""
    _brought: set[Path] = field(default_factory=set)
    """The files that are compared below an index which names them."""
    _sources: dict[Round, set[Path]] = field(default_factory=lambda: defaultdict(set))

    def add(self, checkpoint: Checkpoint, among: Mapping[str, Path] | None = None) -> None:
        """Add what a pattern selects to the rounds, or note the problem if it selects nothing."""
        outer, _, inner = checkpoint.pattern.partition(formats.INSIDE)
        found = list(_entries(Glob(outer, self.names), among or self.files))
        try:
            selected = [
                (*piece, path)
                for match, path in found
                for piece in _pieces(match, path, checkpoint, self)
            ]
        except Exception as error:
            self.problems.append(f"{checkpoint.pattern!r} cannot be read: {explain(error)}")
            return
        is_divided = bool(checkpoint.along or checkpoint.starts)
        data_files = cache(indexes.all_data_files)
        for match, tree, path in selected:
            data = set() if inner or checkpoint.starts else data_files(path)
            self._brought |= data
            round, parts = Round.parse(match.round), tuple(match.shown.split("/"))
            self._sources[round] |= {path, *data}
            self.rounds[round][parts] = tree
            if match.round is not None:
                self.labels[round] = match.round
            elif is_divided:
                self.outputs.pop(parts, None)
            elif not inner:
                self.outputs[parts] = path
        self.whole.update(path for _, path in found if not inner)
        if is_divided and all(match.round is None for match, *_ in selected) and found:
            lack = f"has no dimension {checkpoint.along!r} and no steps; check `along`"
            if checkpoint.starts:
                lack = f"has no line that matches '{checkpoint.starts}'; check `starts`"
            self.problems.append(f"{checkpoint.pattern!r} {lack}")
        elif not selected:
            written = sorted(self.files, key=natural_order)
            shown = ", ".join(written if len(written) <= 8 else [*written[:8], "..."])
            place = "that file" if found else f"what it wrote: {shown or 'no file'}"
            self.problems.append(f"{checkpoint.pattern!r} matches nothing in {place}")
            if not (found or is_divided or ROUND in checkpoint.pattern):
                self.unmatched.append(self.problems[-1])

    def add_stream(self, checkpoint: Checkpoint, path: Path) -> None:
        """Add the rounds inside standard output or error, which the checkpoint names."""
        name = _stream_name(checkpoint.pattern, self.files)
        self.streams[name] = path
        self.add(replace(checkpoint, pattern=name), {name: path})

    def compares(self, path: Path) -> bool:
        """Say whether all of a file is compared, so that an index need not bring it along."""
        return not self.whole.isdisjoint((path, *path.parents))

    def tree(self, round: Round) -> Tree:
        """Return all that belongs to a round as one tree."""
        return _nested(self.rounds.get(round, {}))

    def files_of(self, rounds: Iterable[Round]) -> set[str]:
        """Return the names of the files that these rounds are read from."""
        return self._below({path for round in rounds for path in self._sources[round]})

    def forgive_absent_outputs(self) -> None:
        """Drop the problems about missing outputs, for a run that makes only some rounds."""
        self.problems = [problem for problem in self.problems if problem not in self.unmatched]

    def drop_outputs(self, names: Iterable[str]) -> None:
        """Take these files out of the final outputs."""
        for name in names:
            self.rounds.get(FINAL, {}).pop(tuple(name.split("/")), None)
        if not self.rounds.get(FINAL):
            self.rounds.pop(FINAL, None)

    def is_all_empty(self) -> bool:
        """Say whether it has files to compare, and none of them holds a byte."""
        paths = [self.files[name] for name in self.files_of(self.rounds)]
        return bool(paths) and not any(path.exists() and path.stat().st_size for path in paths)

    def unread_streams(self, folders: Sequence[Path]) -> list[str]:
        """Return the standard streams that are not compared, and that some of these runs wrote."""
        read = {path.name for path in self.streams.values() if FINAL in self.rounds}
        return [
            name
            for name in STREAMS
            if name not in read and any((folder / name).stat().st_size for folder in folders)
        ]

    def left_out(self) -> list[str]:
        """Return the files that were written and are not compared, or not all of which is."""
        whole, touched = self._below(self.whole | self._brought), self.files_of(self.rounds)
        names = (name for name in self.files if name not in whole)
        return [f"{name} (in part)" if name in touched else name for name in names]

    def _below(self, paths: set[Path]) -> set[str]:
        """Return the names of the files that are at or below these paths."""
        return {
            name for name, path in self.files.items() if not paths.isdisjoint((path, *path.parents))
        }


def of_run(
    run: Run,
    record: RunRecord,
    names: Mapping[str, str],
    checkpoints: Sequence[Checkpoint],
    outputs: Sequence[str],
) -> Collection:
    """Sort the files that a run wrote into rounds."""
    files = {name: run.work / name for name in record.written}
    streams = {name: run.folder / name for name in STREAMS}
    return collect(files, streams, names, checkpoints, outputs)


def collect(
    files: Mapping[str, Path],
    streams: Mapping[str, Path],
    names: Mapping[str, str],
    checkpoints: Sequence[Checkpoint],
    outputs: Sequence[str],
) -> Collection:
    """Sort files into rounds. Standard output and error count only where they are named."""
    collection = Collection(files, names)
    if not checkpoints:
        own = files_of_jobs(files)
        collection.whole.update(files[name] for name in own)
        rest = {name: path for name, path in files.items() if name not in own}
        if not outputs and rest:
            collection.add(Checkpoint("."), rest)
        marks = [
            name for name in own if PurePath(name).name == _JOB_MARK and "/.twin" not in f"/{name}"
        ]
        checkpoints = [Checkpoint(name.replace(_JOB_MARK, "round.{round}")) for name in marks]
        outputs = outputs or ["stdout"]
    takes_the_rest = bool(checkpoints) and "." in outputs
    for output in outputs:
        if takes_the_rest and output == ".":
            continue
        if output in streams:
            name = _stream_name(output, files)
            collection.rounds[FINAL][(name,)] = formats.at(streams[output])
            collection.streams[name] = collection.outputs[(name,)] = streams[output]
        if output in files or output not in streams:
            collection.add(Checkpoint(output))
    for checkpoint in checkpoints:
        if checkpoint.pattern in streams:
            collection.add_stream(checkpoint, streams[checkpoint.pattern])
        else:
            collection.add(checkpoint)
    if takes_the_rest:
        taken = collection.files_of(collection.rounds)
        if rest := {name: path for name, path in files.items() if name not in taken}:
            collection.add(Checkpoint("."), rest)
    return collection


def _stream_name(stream: str, files: Mapping[str, Path]) -> str:
    """Return the name under which a stream is compared. A file of the run may have its own."""
    return f"({stream})" if stream in files else stream


def files_of_jobs(names: Iterable[str]) -> set[str]:
    """Return the names that belong to the checkpoints of a `reprokit.job`."""
    folders = [name.removesuffix(_JOB_MARK) for name in names if PurePath(name).name == _JOB_MARK]
    return {
        name
        for name in names
        for folder in folders
        if name.startswith(folder) and _OF_A_JOB.fullmatch(name, len(folder))
    }


def _entries(glob: Glob, files: Mapping[str, Path]) -> Iterator[tuple[PatternMatch, Path]]:
    """Yield the files at or below what matches. A folder of a known format counts as one file."""
    is_one = cache(lambda path: not path.is_dir() or recognise(path) is not None)
    done = set()
    for name, path in files.items():
        parts = name.split("/")
        start, match = _shortest_match(glob, parts)
        if match is None:
            continue
        lineage = [*reversed(path.parents[: len(parts)]), path]
        ends = range(max(start, 1), len(parts))
        end = next((n for n in ends if is_one(lineage[n])), len(parts))
        if lineage[end] not in done:
            done.add(lineage[end])
            shown = "/".join([match.shown, *parts[start:end]] if start else parts[:end])
            yield PatternMatch(match.round, shown), lineage[end]


def _shortest_match(glob: Glob, parts: Sequence[str]) -> tuple[int, PatternMatch | None]:
    """Return how many of a path's leading parts a pattern matches, with that match."""
    for count in range(0 if glob.top else 1, len(parts) + 1):
        if match := glob.match("/".join(parts[:count]) or "."):
            return count, match
    return 0, None


def _pieces(
    match: PatternMatch, path: Path, checkpoint: Checkpoint, collection: Collection
) -> Iterator[tuple[PatternMatch, Tree]]:
    """Yield a file's trees: the rounds or steps in it, the places that are named, or all of it."""
    inner, along = checkpoint.pattern.partition(formats.INSIDE)[2], checkpoint.along
    tree = formats.at(path, collection.compares)
    division = _division(path, checkpoint)
    if division:
        for part in division.rounds:
            yield PatternMatch(part.name, match.shown), part.tree
        yield match, division.rest
    elif along:
        for step in range(time_steps.count(tree, along)):
            yield PatternMatch(str(step), match.shown), time_steps.at_step(tree, along, step)
        yield match, time_steps.without_steps(tree, along)
    elif inner.strip("/"):
        glob = Glob(inner, collection.names)
        first = inner.replace(ROUND, "*").strip("/").split("/")[0]
        with ExitStack() as resources:
            places = list(_search(tree, glob, (), formats.for_place(Settings(), first), resources))
        for place, found in places:
            round = match.round if found.round is None else found.round
            yield PatternMatch(round, f"{match.shown}/{found.shown}"), _at(tree, place)
    else:
        yield match, tree


def _division(path: Path, checkpoint: Checkpoint) -> file_rounds.Division | None:
    """Return the rounds inside a log or inside XML, or None for any other kind of checkpoint."""
    if not checkpoint.starts:
        return file_rounds.of_xml(path, checkpoint.along) if checkpoint.along else None
    division = file_rounds.of_log(path, checkpoint.starts)
    before = None
    for part in division.rounds:
        round = Round.parse(part.name)
        is_finite = isinstance(round.value, str) or round.value.is_finite()
        if not is_finite or (before is not None and round <= before):
            raise ReadError(
                f"line {part.line} starts round {part.name}, but the rounds must rise; "
                "to number them from 0 instead, take the group `round` out of `starts`"
            )
        before = round
    return division


def _search(
    tree: Tree, glob: Glob, place: tuple[Name, ...], settings: Settings, resources: ExitStack
) -> Iterator[tuple[tuple[Name, ...], PatternMatch]]:
    """Yield the places in a tree that a pattern matches."""
    for name, child in opened(tree, settings, resources).children.items():
        below = (*place, name)
        if isinstance(name, Attribute):
            continue
        if found := glob.match("/".join(map(str, below))):
            yield below, found
        elif len(below) < (glob.depth or _DEEPEST):
            yield from _search(child, glob, below, settings, resources)


def _at(tree: Tree, place: Sequence[Name]) -> Tree:
    """Return the part of a tree at a place, to be opened later."""

    def find(settings: Settings, resources: ExitStack) -> Tree:
        found = tree
        settings = formats.for_place(settings, str(place[0]))
        for name in place:
            found = opened(found, settings, resources).children[name]
        return found

    return Deferred(find)


def _nested(trees: Mapping[Parts, Tree]) -> Tree:
    """Join trees into one, with a group for each folder on their paths."""
    if () in trees:
        return trees[()]
    below: dict[str, dict[Parts, Tree]] = defaultdict(dict)
    for (name, *rest), tree in trees.items():
        below[name][tuple(rest)] = tree
    return Group(children={name: _nested(part) for name, part in below.items()}, own_rows=True)
