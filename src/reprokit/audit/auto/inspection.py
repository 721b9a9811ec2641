"""Looks at all the runs of a case, and decides which rules they need."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from reprokit.audit.auto import files, keys, walking, witnesses
from reprokit.audit.auto.leaves import Leaves
from reprokit.audit.auto.logs import Log
from reprokit.audit.auto.rules import with_decisions
from reprokit.audit.auto.tokens import Splitter
from reprokit.audit.auto.walking import Globs
from reprokit.audit.auto.witnesses import Witness
from reprokit.audit.model import Checkpoint, Inspection
from reprokit.audit.outputs.rounds import EVERYTHING, FINAL, Collection, of_run
from reprokit.audit.records import InspectionRecord, RunRecords
from reprokit.core.align import meshes
from reprokit.core.rules import Rule, Settings
from reprokit.core.scope import Rulebook
from reprokit.core.tree import Group, Lines
from reprokit.formats.text import prose
from reprokit.report.results import Decision, DecisionKind

_NUMBERED = "the names of these files count up"
_MESH = "the runs have the same mesh, numbered or split in other ways"
_A_TABLE = ("\n",)
"""The words of the line that stands in a text where a table is."""

Collections = Mapping[Witness, Collection]


def inspect(planned: Inspection, records: RunRecords) -> InspectionRecord:
    """Decide on rounds, pieces, strays, logs, named values and keys, each in view of the last."""
    finished = [one for one in planned.runs_inspected if not records[one.side.run.record].problem]
    if finished[:1] != list(planned.runs_inspected[:1]):
        return InspectionRecord()  # without the baseline there is nothing to compare
    sides = {Witness.of(one, records[one.side.run.record]): one.side for one in finished}

    def collect(checkpoints: Sequence[Checkpoint], outputs: Sequence[str]) -> Collections:
        return {
            witness: of_run(side.run, records[side.run.record], side.names, checkpoints, outputs)
            for witness, side in sides.items()
        }

    collections, patterns = collect(planned.checkpoints, planned.outputs), []
    if planned.may_propose_rounds and all(set(x.rounds) == {FINAL} for x in collections.values()):
        names = {w: set(x.rounds[FINAL]) for w, x in witnesses.compared(collections).items()}
        patterns = files.round_patterns(names)
        proposed = collect(list(map(Checkpoint, patterns)), EVERYTHING) if patterns else {}
        if proposed and not any(x.problems for x in witnesses.compared(proposed).values()):
            collections = proposed
        else:
            patterns = []
    decisions = [
        Decision(DecisionKind.ROUNDS, "checkpoints", value=pattern, reason=_NUMBERED)
        for pattern in patterns
    ]
    decisions += _of_pieces(collections, planned.rules)
    decisions += _of_strays(collections, with_decisions(planned.rules, decisions))
    splitter = Splitter({host for witness in sides for host in witness.hosts})
    logs = _Logs(splitter, collections, with_decisions(planned.rules, decisions))
    decisions += logs.decisions()
    named, values_left = _of_names(
        splitter, collections, with_decisions(planned.rules, decisions), logs
    )
    decisions += named
    sets_aside = any(
        one.kind in (DecisionKind.BOOKKEEPING, DecisionKind.DOUBT) for one in decisions
    )
    return InspectionRecord(decisions=decisions, leaves_no_value=sets_aside and not values_left)


def _of_pieces(collections: Collections, rules: tuple[Rule, ...]) -> Iterator[Decision]:
    for pattern, axis in files.pieces_to_join(witnesses.compared(collections), rules):
        reason = "each rank writes one of these"
        yield Decision(DecisionKind.ALIGNMENT, "stitch", value=pattern, axis=axis, reason=reason)


def _of_strays(collections: Collections, rules: tuple[Rule, ...]) -> Iterator[Decision]:
    stitches = [stitch for rule in rules for stitch in rule.get("stitch", ())]
    rulebook = Rulebook(rules)
    for glob in files.strays(witnesses.compared(collections), stitches):
        scope = reduce(rulebook.peek, glob.replace("*", "0").split("/")[1:], rulebook.top())
        if not (walking.insists_on(scope, rules) or scope.aside):
            reason = "files that only some of the runs write"
            yield Decision(DecisionKind.DOUBT, "ignore", match=[glob], reason=reason)


class _Logs:
    """The text files of all the runs."""

    def __init__(
        self, splitter: Splitter, collections: Collections, rules: tuple[Rule, ...]
    ) -> None:
        self.found: dict[Globs, Log] = {}
        self._settings: dict[Globs, Settings] = {}
        for visit in walking.visits(collections, rules, only_logs=True):
            for witness, node in visit.nodes.items():
                is_log = visit.is_file and isinstance(node, Group) and node.own_rows
                text = node.children.get(prose.NAME) if is_log else None
                if isinstance(text, Lines):
                    self._settings[visit.globs] = visit.settings
                    log = self.found.setdefault(visit.globs, Log(splitter))
                    lines = (line for line in text.read() if line.words != _A_TABLE)
                    log.add(witness, ((line.number, line.text) for line in lines))
                elif is_log and visit.globs in self.found:
                    self.found[visit.globs].add(witness, ())

    def decisions(self) -> Iterator[Decision]:
        for globs, log in self.found.items():
            settings = self._settings[globs]
            for ruling in log.rulings():
                if not (ruling.key == "unordered" and settings.unordered):
                    yield ruling.decision(globs, settings)


def _of_names(
    splitter: Splitter, collections: Collections, rules: tuple[Rule, ...], logs: _Logs
) -> tuple[list[Decision], int]:
    """Decide on named values, keys and meshes. Also count the values that are left."""
    leaves = Leaves(splitter)
    found_keys: dict[Globs, keys.Key] = {}
    texts = {tuple(f"{glob}/{prose.NAME}" for glob in globs) for globs in logs.found}
    renumbered: list[Globs] = []
    is_in_log = False
    for visit in walking.visits(collections, rules):
        if visit.is_file:
            is_in_log = visit.globs in logs.found and logs.found[visit.globs].is_wordy
        if visit.globs not in texts:
            leaves.add(visit, is_in_log=is_in_log)
        if visit.globs not in renumbered and _is_renumbered(visit):
            renumbered.append(visit.globs)
        is_in_mesh = any(visit.globs[0].startswith(globs[0]) for globs in renumbered)
        if not is_in_mesh and visit.globs not in found_keys and (key := keys.find(visit)):
            found_keys[visit.globs] = key
    decisions = [
        Decision(DecisionKind.ALIGNMENT, "mesh", match=list(globs), reason=_MESH)
        for globs in renumbered
    ]
    decisions += [key.decision(globs) for globs, key in found_keys.items()]
    decisions += leaves.decisions()
    return decisions, leaves.values_left + sum(log.values_left for log in logs.found.values())


def _is_renumbered(visit: walking.Visit) -> bool:
    baseline, *others = witnesses.compared(visit.nodes).values()
    return any(meshes.are_renumbered(baseline, other, visit.settings) for other in others)
