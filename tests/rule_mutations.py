"""Makes a run's files, the same run laid out otherwise, rules for both, and one fault.

What the rules set aside is worked out here from how each rule was chosen, without any matching.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

FOLDERS = ("out", "out/fine", "logs")
KINDS = ("field", "tiles", "groups", "table", "particles", "vectors", "log", "messages", "series")
ENDINGS = {
    "groups": ".h5",
    "table": ".csv",
    "particles": ".npz",
    "log": ".txt",
    "messages": ".txt",
    "series": ".txt",
}
LEAVES = {
    "groups": ("T", "flow/T", "flow/time"),
    "table": ("x", "time", "dE/time"),
    "particles": ("x", "time"),
    "series": ("energy",),
}
TEXTS = ("log", "messages", "series")
ROWS = 6
WAITS = ("0.5s", "1m 2.3s", "no time")


@dataclass(frozen=True)
class Output:
    """One file as a serial run would write it."""

    folder: str
    stem: str
    kind: str
    leaves: dict[str, np.ndarray]
    halo: int
    stitched: bool
    axis: int

    @property
    def ending(self):
        return ENDINGS.get(self.kind, ".npy")

    @property
    def keyed(self):
        return self.kind in ("table", "particles")

    @property
    def name(self):
        """The name under which it is compared."""
        numbers = ".{j}.{i}" if self.kind == "tiles" else ".{rank}"
        return self.stem + (numbers if self.stitched else "") + self.ending

    @property
    def path(self):
        return f"{self.folder}/{self.name}"


@dataclass
class File:
    output: Output
    numbers: tuple[int, ...]
    leaves: dict[str, np.ndarray]
    halo: int = 0

    def write(self, top, random):
        name = ".".join([self.output.stem, *map(str, self.numbers)]) + self.output.ending
        path, leaves = Path(top, self.output.folder, name), self.leaves
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.output.kind == "groups":
            with h5py.File(path, "w") as file:
                file.update(leaves)
        elif self.output.kind == "particles":
            np.savez(path, **leaves)
        elif self.output.kind == "table":
            rows = zip(*leaves.values(), strict=True)
            path.write_text("".join(",".join(map(str, row)) + "\n" for row in [leaves, *rows]))
        elif self.output.kind == "log":
            lines = (
                f"took {random.random()} s\nenergy is {x} after {random.choice(WAITS)}\n"
                for x in leaves[""]
            )
            path.write_text("".join(lines))
        elif self.output.kind == "messages":
            path.write_text("".join(f"a rank has {x}\n" for x in random.permutation(leaves[""])))
        elif self.output.kind == "series":
            lines = (f"{random.choice(WAITS)}: E = {x}\n" for x in leaves["energy"])
            path.write_text("".join(lines))
        else:
            np.save(path, leaves[""])


def make_outputs(random):
    """All values differ, also from each other's negatives, so that every swap is a fault."""
    supply = iter(random.permutation(5000) + 1.5)

    def values(*shape):
        return np.fromiter(supply, float, np.prod(shape)).reshape(shape)

    outputs = []
    for number, kind in enumerate(random.choice(KINDS, random.integers(3, 6))):
        flat = kind in ("table", "particles", *TEXTS)
        leaves = {n: values(ROWS) if flat else values(ROWS, 5) for n in LEAVES.get(kind, [""])}
        if kind in ("table", "particles"):
            leaves = {"id": random.permutation(ROWS) * 3, **leaves}
        stitched = kind == "tiles" or (kind not in TEXTS and random.random() < 0.7)
        halo = int(random.integers(3)) if stitched and not flat else 0
        axis = 0 if flat else int(random.integers(2))
        folder = str(random.choice(FOLDERS))
        outputs.append(Output(folder, f"{kind}{number}", str(kind), leaves, halo, stitched, axis))
    return outputs


def lay_out(output, random, *, whole, signs):
    """The files of a sound run, with its own order of rows, signs, cuts and halo cells."""
    leaves = {name: values.copy() for name, values in output.leaves.items()}
    if output.keyed:
        order = random.permutation(ROWS)
        leaves = {name: values[order] for name, values in leaves.items()}
    if output.kind == "vectors" and signs:
        leaves[""] *= random.choice([-1, 1], 5)
    if whole or not output.stitched:
        return [File(output, (), leaves)]
    files, first = [File(output, (), leaves, output.halo)], int(random.integers(2))
    for axis in (0, 1) if output.kind == "tiles" else (output.axis,):
        length = next(iter(leaves.values())).shape[axis]
        inner = random.choice(np.arange(1, length), random.integers(3), replace=False)
        files = [
            replace(
                file,
                numbers=(*file.numbers, number),
                leaves={
                    name: _cut(values, axis, range(*ends), output.halo, random)
                    for name, values in file.leaves.items()
                },
            )
            for file in files
            for number, ends in enumerate(pairwise([0, *sorted(inner), length]), first)
        ]
    return files


def _cut(values, axis, part, halo, random):
    widths = [(halo, halo) if i == axis else (0, 0) for i in range(values.ndim)]
    return np.pad(values.take(part, axis), widths, constant_values=-random.integers(1, 999))


@dataclass
class Plan:
    """Rules, and for each leaf whether they ask for it."""

    outputs: list[Output]
    rules: list[dict] = field(default_factory=list)
    compared: dict[tuple[str, str], bool] = field(default_factory=dict)

    def wanted(self, output):
        return [leaf for leaf in output.leaves if self.compared[output.path, leaf]]


def make_plan(outputs, random, *, wholes, hashed):
    """`wholes` are the outputs that one side has in one piece, so that rules may name them so."""

    def name_of(output):
        names = [output.name, f"/{output.path}", f"{output.stem}.*"]
        if output.path in wholes and hashed:
            return f"{output.stem}.*"  # a fingerprint is made from one side and its names
        if output.path in wholes:
            names.append(output.stem + output.ending)
        return str(random.choice(names))

    plan = Plan(outputs)
    every = [(output, leaf) for output in outputs for leaf in output.leaves]

    def target():
        """A glob, and the leaves that it is meant for."""
        output, leaf = every[random.integers(len(every))]
        level = random.integers(4)
        if level == 0:
            inside = [(o, n) for o, n in every if f"{o.folder}/".startswith(f"{output.folder}/")]
            return f"/{output.folder}", inside
        if level == 1 and leaf in ("time", "T"):
            same = ("time", "flow/time") if leaf == "time" else ("T", "flow/T")
            return leaf, [(o, n) for o, n in every if n in same]
        name = name_of(output)
        if level == 2 or not leaf:
            return name, [(o, n) for o, n in every if o is output]
        return f"{name}/{leaf}", [(output, leaf)]

    ignored, selected = set(), {(output.path, leaf) for output, leaf in every}
    for turn in range(random.integers(4)):
        glob, leaves = target()
        places = {(output.path, leaf) for output, leaf in leaves}
        if turn and random.random() < 0.5:
            plan.rules.append({"match": glob, "ignore": False})
            ignored -= places | _ending_in(glob, every)
        else:
            plan.rules.append({"match": glob, "ignore": "noise"})
            ignored |= places
    if random.random() < 0.4:
        choices = [target() for _ in range(3)]
        places = {g: {(o.path, n) for o, n in x} | _ending_in(g, every) for g, x in choices}
        if globs := [glob for glob in places if places[glob] - ignored]:
            plan.rules.insert(random.integers(len(plan.rules) + 1), {"only": globs})
            selected = set().union(*(places[glob] for glob in globs))
    plan.compared = {(o.path, n): (o.path, n) in selected - ignored for o, n in every}
    for output in outputs:
        for rule in _alignment(output, name_of(output), plan, hashed):
            plan.rules.insert(random.integers(len(plan.rules) + 1), rule)
    return plan


def _ending_in(glob, every):
    """A rule that asks for `time` gets the column `dE/time` too."""
    return {(output.path, leaf) for output, leaf in every if (glob, leaf) == ("time", "dE/time")}


def _alignment(output, name, plan, hashed):
    if output.stitched:
        axis = [0, 1] if output.kind == "tiles" else output.axis
        yield {
            "match": f"{output.stem}.*",
            "stitch": {"pattern": output.name, "axis": axis, "halo": output.halo},
        }
    if output.keyed and plan.wanted(output):
        yield {"match": name, "key": "id"}
    if output.kind == "vectors" and not hashed:
        yield {"match": name, "sign_axis": 0}
    if output.kind == "log":
        yield {"match": name, "ignore_lines": "^took", "ignore_text": "after (.*)"}
    if output.kind == "messages":
        yield {"match": name, "unordered": True}
    if output.kind == "series":
        yield {"match": name, "extract": r"E = (?P<energy>\S+)"}


def break_one(files, plan, random):
    """The files with one fault in something that is compared, and what was done."""
    files = [replace(f, leaves={n: v.copy() for n, v in f.leaves.items()}) for f in files]
    file = random.choice([file for file in files if plan.wanted(file.output)])
    leaf = str(random.choice(plan.wanted(file.output)))
    family = [other for other in files if other.output is file.output]
    faults = [_change_value, _drop_row, _add_row, _drop_file]
    any_order = file.output.kind == "messages" or plan.wanted(file.output) == ["id"]
    if len(_inside(file, leaf)) > 1 and not any_order:
        faults.append(_swap_rows)
    if file.numbers:
        faults.append(_add_piece)
    if len(family) > 1 and not file.output.keyed:
        faults.append(_swap_pieces)
    if file.output.kind == "vectors" and len(_inside(file, leaf)) > 1:
        faults.append(_flip_one_sign)
    if len(file.leaves) > 1:
        faults.append(_drop_leaf)
    fault = random.choice(faults)
    files = [other for other in files if other.output is not file.output]
    fault(file, leaf, family, random)
    return files + family, f"{fault.__name__} in {file.output.path} {file.numbers} {leaf}"


def _inside(file, leaf):
    """A view of the leaf without its halo."""
    values, halo = file.leaves[leaf], file.halo
    axes = (0, 1) if file.output.kind == "tiles" else (file.output.axis,)
    inner = [slice(halo, n - halo) if i in axes else slice(n) for i, n in enumerate(values.shape)]
    return values[tuple(inner)]


def _change_value(file, leaf, family, random):
    values = _inside(file, leaf)
    at = tuple(random.integers(values.shape))
    values[at] = values[at] + 1 if leaf == "id" else np.nextafter(values[at], np.inf)


def _flip_one_sign(file, leaf, family, random):
    values = _inside(file, leaf)
    values[tuple(random.integers(values.shape))] *= -1


def _swap_rows(file, leaf, family, random):
    values = _inside(file, leaf)
    rows = random.choice(len(values), 2, replace=False)
    values[rows] = values[rows[::-1]]


def _drop_row(file, leaf, family, random):
    row = random.integers(len(file.leaves[leaf]))
    file.leaves = {name: np.delete(values, row, 0) for name, values in file.leaves.items()}


def _add_row(file, leaf, family, random):
    row = random.integers(len(file.leaves[leaf]))
    file.leaves = {name: np.insert(x, row, x[row], 0) for name, x in file.leaves.items()}


def _drop_leaf(file, leaf, family, random):
    del file.leaves[leaf]


def _drop_file(file, leaf, family, random):
    family[:] = [other for other in family if other is not file]


def _add_piece(file, leaf, family, random):
    last = max(other.numbers for other in family)
    family.append(replace(file, numbers=(*last[:-1], last[-1] + int(random.integers(1, 3)))))


def _swap_pieces(file, leaf, family, random):
    other = random.choice([other for other in family if other is not file])
    file.numbers, other.numbers = other.numbers, file.numbers
