"""Collects what is found about each layer of any kind of model, and makes the result."""

from __future__ import annotations

import json
import math
import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from reprokit import own_files
from reprokit.core.blame import (
    Blame,
    differs,
    further_findings,
    largest_error,
    of_step,
    own_findings,
    places_of,
)
from reprokit.core.compare.comparer import PICTURES, Comparer
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import UsageError, explain
from reprokit.core.noise.controls import asks_for_noise
from reprokit.core.objects import to_tree
from reprokit.core.place import Name
from reprokit.core.probe_details import Culprit, LayerResult, LayersDetails, LayerStatus
from reprokit.core.result import Finding, Result, Verdict
from reprokit.core.rules import Rule
from reprokit.core.tree import Group, Tree, later
from reprokit.probes.layers.masks import with_masks_apart
from reprokit.probes.layers.rounding import RoundingNoise

FORMAT = 1
"""The version of a dumped culprit's folder."""
MANIFEST = "reprokit-culprit.json"
DIFFERS_ALONE = "differs on the reference's inputs"
STANDS_OUT = (
    "passes alone, but its error is far larger than any other layer's, and later layers amplify it"
)

_LEAD = 10
"""A layer stands out if its error alone is so many times that of any other."""

_STATUSES = {
    Blame.CLEAN: LayerStatus.CLEAN,
    Blame.INHERITS: LayerStatus.INHERITS,
    Blame.CULPRIT: LayerStatus.CULPRIT,
    Blame.UNKNOWN: LayerStatus.NOT_COMPARED,
}
_STATUS_WORDS = {
    LayerStatus.CULPRIT: "at fault",
    LayerStatus.INHERITS: "with an inherited error",
    LayerStatus.CLEAN: "clean",
    LayerStatus.NOT_COMPARED: "not compared",
}
_DUMPED_FILES = re.compile(
    rf"{MANIFEST}|model\.onnx|modules\.pt|(inputs|reference|candidate)\.(npz|pkl|pt)|\..*\.draft"
)


class Layers(Result):
    """The result of `compare_layers`."""

    @property
    def culprits(self) -> list[str]:
        """The names of the layers at fault, in the order in which they run."""
        assert isinstance(self.details, LayersDetails)
        return [name for culprit in self.details.culprits for name in culprit.nodes]

    @property
    def ranking(self) -> list[LayerResult]:
        """The layers that were run alone, by their error there, the largest first."""
        assert isinstance(self.details, LayersDetails)
        measured = [layer for layer in self.details.layers if layer.alone is not None]
        return sorted(measured, key=lambda layer: layer.alone or 0, reverse=True)


@dataclass
class Layer:
    """What has been found about one layer so far."""

    name: str
    op: str
    in_network: Result | None = None
    """How its outputs compare in the whole network."""
    isolated: Result | None = None
    """How they compare when it runs on the reference's inputs."""
    blamed: bool = False

    def add(self, in_network: Result | None, isolated: Result | None) -> None:
        """Add more comparisons, such as those of its gradients."""
        self.in_network = _sum(self.in_network, in_network)
        self.isolated = _sum(self.isolated, isolated)

    @property
    def status(self) -> LayerStatus:
        return _STATUSES[self.blame]

    @property
    def blame(self) -> Blame:
        was_compared = self.in_network is not None and self.in_network.compared
        return of_step(self.in_network if was_compared else None, differs_alone=self.blamed)


class _Blamed(NamedTuple):
    """A culprit with its layers, and the comparison that shows its fault."""

    layers: list[Layer]
    culprit: Culprit
    evidence: Result


@dataclass
class Collector:
    """Holds the layers and the culprits that a search finds, and dumps the culprits."""

    rules: tuple[Rule, ...]
    dump: Path | None
    layers: list[Layer] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    """What belongs to no layer, such as the final outputs."""
    capture_changes_outputs: bool = False
    """Whether the final outputs change when the layers' outputs are captured."""

    def __post_init__(self) -> None:
        self.comparer = Comparer(self.rules)
        self.measures_noise = asks_for_noise(self.rules)
        self._culprits: list[_Blamed] = []
        if self.dump:
            _remove_earlier_culprits(self.dump)

    @property
    def has_culprits(self) -> bool:
        return bool(self._culprits)

    def compare(
        self,
        reference: Mapping[Any, Any],
        candidate: Mapping[Any, Any],
        control: Mapping[Any, Any] | None = None,
        *,
        pictures: int = 0,
    ) -> Result:
        """Compare two sets of named values. Only the first few culprits get pictures.

        `control` holds the reference's values in another precision, for the rule `noise`.
        """

        def tree(values: Mapping[Any, Any]) -> Tree:
            children: dict[Name, Tree] = {name: later(to_tree, x) for name, x in values.items()}
            return Group(children=children)

        if len(self._culprits) >= PICTURES:
            pictures = 0
        sides, noise = (tree(reference), tree(candidate)), None
        if self.measures_noise:
            noise = RoundingNoise(*sides, tree(control or reference)).in_round(0)
        return self.comparer.compare(*with_masks_apart(*sides), pictures=pictures, noise=noise)

    def differs(self) -> bool:
        """Whether the final outputs, or any layer's in the network, are beyond the rules."""
        results = [self.tally.result(), *(layer.in_network for layer in self.layers)]
        return any(result is not None and differs(result) for result in results)

    def lone_layer(self) -> Layer | None:
        """Return the layer whose error alone stands out, if the sides differ with no culprit."""
        if self._culprits or self.capture_changes_outputs or not self.differs():
            return None
        ranked = self._ranked()
        if not ranked or (ranked[0][1].isolated is not None and differs(ranked[0][1].isolated)):
            return None  # it was not blamed because the reference does not repeat itself
        is_lone = len(ranked) == 1 or _LEAD * ranked[1][0] <= ranked[0][0] < math.inf
        return ranked[0][1] if is_lone else None

    def _ranked(self) -> list[tuple[float, Layer]]:
        """Return the layers that have any error alone, with that error, the largest first."""
        errors = [(largest_error(layer.isolated) or 0, layer) for layer in self.layers]
        return sorted((x for x in errors if x[0]), key=lambda x: x[0], reverse=True)

    def note_error(self, who: str, error: BaseException, place: str = "") -> None:
        """Record that a side raised an exception."""
        message = f"the {who} raised {explain(error)}"[:1000]
        self.tally.note((place,) if place else (), Verdict.ERROR, "raised", message)

    def blame(
        self, layers: Sequence[Layer], message: str, evidence: Result, save: Callable[[Path], None]
    ) -> None:
        """Record these layers as one culprit, and dump it if that was asked for.

        `save` writes what is needed to run them again into a folder.
        """
        entry = Culprit(
            [x.name for x in layers], [x.op for x in layers], message, largest_error(evidence)
        )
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
        self._culprits.append(_Blamed(list(layers), entry, evidence))

    def result(self, sides: tuple[str, str], strategy: str) -> Layers:
        """Return the culprits' findings, then the final outputs', then the other layers'."""
        total, order = Tally(), {id(layer): i for i, layer in enumerate(self.layers)}
        self._culprits.sort(key=lambda blamed: order[id(blamed.layers[-1])])
        for blamed in self._culprits:
            total.findings += own_findings(blamed.evidence)
        total.add(self.tally)
        earlier = places_of(total.findings)
        for layer in self.layers:
            if layer.in_network is not None:
                total.add(further_findings(layer.in_network, layer.blame, earlier))
        total.add(self.comparer.unused_rules())
        if not total.compared and not total.result().errors:
            total.note((), Verdict.ERROR, "nothing_compared", "nothing was compared")
        details = LayersDetails(
            strategy=strategy,
            summary=self._summary(total.result()),
            culprits=[blamed.culprit for blamed in self._culprits],
            layers=[
                LayerResult(
                    x.name, x.op, x.status, largest_error(x.in_network), largest_error(x.isolated)
                )
                for x in self.layers
            ],
        )
        warnings = list(dict.fromkeys([*total.warnings, *self._too_noisy()]))
        findings = _listed_once(total.findings)
        return Layers(
            findings, warnings, total.compared, total.values, sides=sides, details=details
        )

    def _too_noisy(self) -> list[str]:
        """Warn of the layers whose noise alone would excuse an error as large as their values."""
        names = [
            layer.name or "the model"
            for layer in self.layers
            if layer.isolated is not None
            and any(x.noise and x.tolerance >= 1 for x in layer.isolated.findings)
        ]
        if not names:
            return []
        return [
            f"the noise is as large as some values of {', '.join(names[:5])}, and may hide a fault"
        ]

    def _summary(self, total: Result) -> str:
        """Count the layers of each status in words, and say why if none is blamed."""
        counts = Counter(layer.status for layer in self.layers)
        parts = [f"{counts[key]:,} {word}" for key, word in _STATUS_WORDS.items() if counts[key]]
        text = f"Layers: {', '.join(parts)}." if parts else "No layer was compared."
        if self._culprits and not any(self.comparer.scope().settings.allowed):
            return (
                f"{text} With no tolerance, each rounding error counts as a fault; try scaled 1e-4."
            )
        if self._culprits or total.errors or not differs(total):
            return text
        if self.capture_changes_outputs or not counts[LayerStatus.INHERITS]:
            return (
                f"{text} The fault comes and goes, so no layer is named; does a side draw random "
                "numbers?"
            )
        first = next(layer for layer in self.layers if layer.status is LayerStatus.INHERITS)
        text += (
            " No single culprit: each layer passes alone, but their errors add up. The accumulated "
            f"error first exceeds the tolerance at {first.name or 'the end'}."
        )
        largest = [f"{x.name or 'the model'} ({error:.2g})" for error, x in self._ranked()[:3]]
        return (
            f"{text} Run alone, the layers with the largest errors are {', '.join(largest)}."
            if largest
            else text
        )


def _sum(one: Result | None, other: Result | None) -> Result | None:
    if one is None:
        return other
    return one if other is None else one + other


def _listed_once(findings: list[Finding]) -> list[Finding]:
    """List what was set aside once, however many calls of a layer set it aside."""
    aside = {(x.path, x.message): x for x in findings if x.verdict is Verdict.IGNORED}
    kept = set(map(id, aside.values()))
    return [x for x in findings if x.verdict is not Verdict.IGNORED or id(x) in kept]


def _remove_earlier_culprits(dump: Path) -> None:
    """Delete the culprits that an earlier run dumped, which could be taken for this run's."""
    for manifest in dump.glob(f"*/{MANIFEST}"):
        added = [p for p in manifest.parent.iterdir() if not _DUMPED_FILES.fullmatch(p.name)]
        if added:
            raise UsageError(f"{min(added)} is not part of a dumped culprit; move it away")
        shutil.rmtree(manifest.parent)
