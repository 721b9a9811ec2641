"""What is known of each layer, and the result that it adds up to. It knows no kind of model."""

from __future__ import annotations

import json
import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reprokit import own_files
from reprokit.core.compare.comparer import PICTURES, Comparer
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import UsageError, explain
from reprokit.core.objects import to_tree
from reprokit.core.place import Name
from reprokit.core.probe_details import Culprit, LayerResult, LayersDetails, LayerStatus
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import Rule
from reprokit.core.tree import Group, Tree, later

FORMAT = 1
"""Of a dumped culprit."""
MANIFEST = "reprokit-culprit.json"

CLEAN, CULPRIT, INHERITS, UNTRIED = "clean", "culprit", "inherits", "not compared"
_DUMPED = re.compile(
    rf"{MANIFEST}|model\.onnx|modules\.pt|(inputs|reference|candidate)\.(npz|pkl|pt)|\..*\.draft"
)


class Layers(Result):
    """The result of `compare_layers`."""

    @property
    def culprits(self) -> list[str]:
        """The names of the layers at fault, in the order in which they run."""
        assert isinstance(self.details, LayersDetails)
        return [name for culprit in self.details.culprits for name in culprit.nodes]


@dataclass
class Layer:
    name: str
    op: str
    within: Result | None = None
    """How its outputs compare in the whole network."""
    alone: Result | None = None
    """And on the reference's inputs."""
    blamed: bool = False

    @property
    def status(self) -> str:
        if self.blamed:
            return CULPRIT
        if self.within is None or not self.within.compared or self.within.errors:
            return UNTRIED
        return INHERITS if differs(self.within) else CLEAN


def differs(result: Result) -> bool:
    return result.verdict is Verdict.DIFFERENT


def size(result: Result | None) -> float | None:
    """The largest error, over its array's scale."""
    if result is None or not result.compared:
        return None
    judged = (f for f in result.findings if f.verdict is not Verdict.IGNORED)
    return max((float("inf") if f.scaled is None else f.scaled for f in judged), default=0.0)


@dataclass
class Ledger:
    rules: tuple[Rule, ...]
    dump: Path | None
    layers: list[Layer] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    """What belongs to no layer, such as the final outputs."""
    disturbed: bool = False
    """Capturing the layers changed the final outputs."""

    def __post_init__(self) -> None:
        self.comparison = Comparer(self.rules)
        self._culprits: list[tuple[list[Layer], Culprit, Result]] = []
        # An earlier run's culprit must not be taken for this one's.
        for manifest in self.dump.glob(f"*/{MANIFEST}") if self.dump else ():
            if added := [p for p in manifest.parent.iterdir() if not _DUMPED.fullmatch(p.name)]:
                raise UsageError(f"{min(added)} is no part of a dumped culprit; move it away")
            shutil.rmtree(manifest.parent)

    def compare(
        self, reference: Mapping[Any, Any], candidate: Mapping[Any, Any], *, pictures: int = 0
    ) -> Result:
        def tree(values: Mapping[Any, Any]) -> Tree:
            children: dict[Name, Tree] = {name: later(to_tree, x) for name, x in values.items()}
            return Group(children=children)

        return self.comparison.compare(
            tree(reference), tree(candidate), pictures=pictures * (len(self._culprits) < PICTURES)
        )

    def error(self, who: str, error: BaseException, place: str = "") -> None:
        message = f"the {who} raised {explain(error)}"[:1000]
        self.tally.note((place,) * bool(place), Verdict.ERROR, "raised", message)

    def blame(
        self, layers: Sequence[Layer], message: str, evidence: Result, save: Callable[[Path], None]
    ) -> None:
        """`save` puts what is needed to run them again into a folder."""
        entry = Culprit([x.name for x in layers], [x.op for x in layers], message, size(evidence))
        for layer in layers:
            layer.blamed = True
        if self.dump:
            slug = re.sub(r"[^\w.-]+", "_", layers[-1].name).strip("_.")[-80:] or "model"
            folder = self.dump / f"{len(self._culprits) + 1}-{slug}"
            if folder.exists():
                raise UsageError(f"{folder} is not a culprit that reprokit dumped; move it away")
            manifest = json.dumps({"format": FORMAT, **entry.to_json()}, indent=1)
            own_files.write(folder / MANIFEST, manifest)
            try:
                save(folder)
                entry = replace(entry, dump=str(folder))
            except Exception as error:
                self.tally.warnings.append(f"{folder} could not be written: {explain(error)}")
        self._culprits.append((list(layers), entry, evidence))

    def result(self, sides: tuple[str, str], strategy: str) -> Layers:
        total, order = Tally(), {id(layer): i for i, layer in enumerate(self.layers)}
        self._culprits.sort(key=lambda culprit: order[id(culprit[0][-1])])
        for _, _, evidence in self._culprits:
            total.findings += _told("on the reference's inputs, ", evidence)
        total.add(self.tally)
        known = {(finding.path, finding.verdict) for finding in total.findings}
        for layer in self.layers:
            within = Result([], []) if layer.within is None else layer.within
            told = _told("inherited: " * (layer.status == INHERITS), within)
            fresh = [f for f in told if (f.path, f.verdict) not in known]
            total.add(replace(within, findings=fresh))
        total.add(self.comparison.unused_rules())
        if not total.compared and not total.result().errors:
            total.note((), Verdict.ERROR, "nothing_compared", "nothing was compared")
        details = LayersDetails(
            strategy=strategy,
            summary=self._summary(total.result()),
            culprits=[entry for _, entry, _ in self._culprits],
            layers=[
                LayerResult(x.name, x.op, LayerStatus(x.status), size(x.within), size(x.alone))
                for x in self.layers
            ],
        )
        warnings = list(dict.fromkeys(total.warnings))
        return Layers(
            total.findings, warnings, total.compared, total.values, sides=sides, details=details
        )

    def _summary(self, total: Result) -> str:
        counts = Counter(layer.status for layer in self.layers)
        words = {
            CULPRIT: "at fault",
            INHERITS: "with an inherited error",
            CLEAN: CLEAN,
            UNTRIED: UNTRIED,
        }
        told = ", ".join(f"{counts[key]:,} {word}" for key, word in words.items() if counts[key])
        told = f"Layers: {told}." if told else "No layer was compared."
        if self._culprits and not any(self.comparison.scope().settings.allowed):
            return f"{told} With no tolerance, each rounding error is a fault; try scaled 1e-4."
        if self._culprits or total.errors or not differs(total):
            return told
        if self.disturbed or not counts[INHERITS]:
            return f"{told} The fault comes and goes, so no layer is named; is a side random?"
        first = next(layer for layer in self.layers if layer.status == INHERITS)
        return (
            f"{told} No single culprit: each layer passes alone, but their errors add up. "
            f"The drift passes the tolerance at {first.name or 'the end'}."
        )


def _told(lead: str, result: Result) -> list[Any]:
    return [
        replace(f, message=lead + f.message) if lead and f.verdict is Verdict.DIFFERENT else f
        for f in result.findings
    ]
