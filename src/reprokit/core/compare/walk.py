"""The one walk: down two trees at once, on the union of their names."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace

from reprokit.core.align import meshes
from reprokit.core.align.aligner import Aligner
from reprokit.core.align.base import Aligned, Site
from reprokit.core.compare import fingerprint, scalar_batch, small_arrays
from reprokit.core.compare.leaves import compare_leaves
from reprokit.core.compare.links import MANY_GROUPS, Links, mark_of
from reprokit.core.compare.tally import Tally
from reprokit.core.errors import ReadError, explain
from reprokit.core.evidence.budget import Budget
from reprokit.core.finding import Clues
from reprokit.core.noise.model import RoundNoise
from reprokit.core.pair import Pair, open_both
from reprokit.core.parallel import workers
from reprokit.core.place import Place, path_of
from reprokit.core.result import Result, Verdict
from reprokit.core.rules import Settings, parse_rules
from reprokit.core.scope import Rulebook
from reprokit.core.tree import Array, Aside, Digest, Group, Lines, Mesh, Node, Tree, describe

DEEPEST = 2000
_BITWISE = parse_rules([{"bitwise": True}])

Visit = Generator[Pair, None, None]
"""The work at one place. It yields each pair below, and goes on once that has been walked."""


class Walk:
    """Compares two trees in one process. Each leaf is compared, or else listed with the reason."""

    def __init__(
        self,
        aligner: Aligner,
        budget: Budget,
        links: Links | None = None,
        noise: RoundNoise | None = None,
    ) -> None:
        self.noise = noise
        self.aligner = aligner
        self.rulebook = aligner.rulebook
        self.budget = budget
        self.links = links or Links()
        self.tally = Tally()

    def compare(self, reference: Tree, candidate: Tree) -> Result:
        """Walk two trees from their tops, and return what was found."""
        self.run(Pair((), reference, candidate, self.rulebook.top(), {}))
        self.budget.trim(self.tally.findings)
        return self.tally.result()

    def run(self, top: Pair) -> None:
        """Walk one pair and all below it, and add what is found to the tally."""
        # A stack of generators in place of recursion, which Python limits to a few hundred levels.
        stack: list[Visit] = [(pair for pair in [top])]
        try:
            while stack:
                pair = next(stack[-1], None)
                if pair is None:
                    stack.pop()
                elif remaining := small_arrays.unless_equal(pair, self.aligner, self.tally):
                    stack.append(self._visit(remaining))
        finally:
            for visit in reversed(stack):
                visit.close()

    def align(self, reference: Node, candidate: Node, site: Site) -> Aligned:
        """Return the views to compare in place of two nodes."""
        return self.aligner.apply(reference, candidate, site)

    def schedule(self, place: Place, members: list[Pair], *, forkable: bool) -> Iterator[Pair]:
        """Yield the members of a group that this walk is to visit itself: here, all of them."""
        return iter(members)

    def _visit(self, pair: Pair) -> Visit:
        """Handle one place. An error there becomes a finding, and the walk goes on."""
        scope = pair.scope
        workers.current().progress(pair.place, None)
        if scope.skipped:
            self.tally.set_aside(pair.place, str(scope.aside))
        elif not scope.aside and (pair.reference is None or pair.candidate is None):
            self._report_one_sided(pair)
        else:
            try:
                with ExitStack() as resources:
                    yield from self._enter(pair, resources)
            except Exception as error:
                self.rulebook.judged(scope)
                self.tally.note(pair.place, Verdict.ERROR, "unreadable", explain(error))

    def _report_one_sided(self, pair: Pair) -> None:
        side = "candidate" if pair.reference is None else "reference"
        if getattr(pair.reference or pair.candidate, "optional", False):
            self.tally.set_aside(pair.place, f"only in the {side}, so it is not compared")
        else:
            self.rulebook.judged(pair.scope)
            self.tally.note(pair.place, Verdict.DIFFERENT, f"only_in_{side}", f"only in the {side}")

    def _enter(self, pair: Pair, resources: ExitStack) -> Iterator[Pair]:
        """Open both sides, align them, compare them, and go on to their children."""
        if len(pair.place) > DEEPEST:
            raise ReadError(f"nested more than {DEEPEST} levels deep")
        site = Site(pair.place, pair.scope, pair.matchings, resources)
        nodes = open_both(pair.reference, pair.candidate, pair.scope.settings, resources)
        reference, candidate = fingerprint.in_same_form(*nodes, site, self.aligner)
        if pair.scope.aside:
            yield from self._search(reference, candidate, site)
            return
        start = len(self.tally.findings)
        self._relay_notes(pair.place, reference, candidate)
        aligned = self.align(reference, candidate, site)
        if self._compare(aligned, site):
            yield from self._descend(aligned.reference, aligned.candidate, site)
        if isinstance(reference, Mesh) and not pair.scope.settings.mesh:
            self._note_renumbering(reference, candidate, site, start)
        undecoded = reference.undecoded or candidate.undecoded
        if undecoded and any(f.verdict is Verdict.DIFFERENT for f in self.tally.findings[start:]):
            del self.tally.findings[start:]
            raise ReadError(undecoded)

    def _note_renumbering(self, reference: Node, candidate: Node, site: Site, start: int) -> None:
        """Mark the differences since `start`, if they lie in a mesh that is only renumbered."""
        findings = self.tally.findings
        different = [
            i for i in range(start, len(findings)) if findings[i].verdict is Verdict.DIFFERENT
        ]
        data = tuple(path_of((*site.place, name)) for name in ("point_data", "cell_data"))
        is_moved = any(not findings[i].path.startswith(data) for i in different)
        if is_moved and meshes.are_renumbered(reference, candidate, site.scope.settings):
            for i in different:
                findings[i] = replace(findings[i], clues=Clues(reordered=True, renumbered=True))

    def _search(self, reference: Node, candidate: Node, site: Site) -> Iterator[Pair]:
        """Look below a place that is set aside. If nothing there counts, list it just once."""
        if isinstance(reference, Group):  # an array's values are not needed, and so not aligned
            aligned = self.align(reference, candidate, site)
            reference, candidate = aligned.reference, aligned.candidate
        start, compared = len(self.tally.findings), self.tally.compared
        yield from self._descend(reference, candidate, site)
        below = self.tally.findings[start:]
        if self.tally.compared == compared and all(f.verdict is Verdict.IGNORED for f in below):
            del self.tally.findings[start:]
            self.tally.set_aside(site.place, str(site.scope.aside))
        else:
            self._relay_notes(site.place, reference, candidate)

    def _compare(self, aligned: Aligned, site: Site) -> bool:
        """Judge the two nodes themselves. Return False if their children cannot be paired."""
        match aligned.reference, aligned.candidate:
            case Group(type=one), Group(type=other) if one == other:
                pass
            case Aside(reason=reason), Aside(reason=other_reason) if reason == other_reason:
                self.tally.set_aside(site.place, reason)
            case (Array(), Array()) | (Lines(), Lines()) | (Digest(), Digest()):
                settings = site.scope.settings
                self.tally.add(
                    compare_leaves(site.place, aligned, settings, self.budget, self.noise)
                )
                self.rulebook.judged(site.scope)
            case reference, candidate:
                self.rulebook.judged(site.scope)
                message = f"{describe(reference)} against {describe(candidate)}"
                self.tally.note(site.place, Verdict.DIFFERENT, "kind", message)
                return False
        return True

    def _descend(self, reference: Node, candidate: Node, site: Site) -> Iterator[Pair]:
        """Yield the pairs of children, unless a link has led to groups that were met before."""
        if not (reference.children or candidate.children):
            return
        mark = mark_of(reference, candidate, site.scope)
        if self.links.closes_cycle(mark):
            return  # whatever differs in there is found where it was first entered
        earlier = self.links.compared_at(mark, site.matchings)
        if earlier is not None:
            message = f"the same group as {path_of(earlier)}, and compared there"
            self.tally.set_aside(site.place, message)
            self.links.count(MANY_GROUPS)
            return
        with self.links.inside(mark, site):
            batch = (
                None
                if self.noise
                else scalar_batch.collect(reference, candidate, site, self.aligner)
            )
            if batch:
                self.links.count(batch.repeats)
                yield from batch.settle(self.tally)
            else:
                self.links.count(0 if mark is None else 1)
                yield from self._children(reference, candidate, site)

    def _children(self, reference: Node, candidate: Node, site: Site) -> Iterator[Pair]:
        members, attributes = self.aligner.pair_children(reference, candidate, site, self.tally.add)
        forkable = all(getattr(node, "forkable", False) for node in (reference, candidate))
        yield from self.schedule(site.place, members, forkable=forkable)
        yield from attributes

    def _relay_notes(self, place: Place, *nodes: Node) -> None:
        """Pass on what the readers warn of, and what they set aside."""
        for warning in dict.fromkeys(node.warning for node in nodes if node.warning):
            self.tally.warnings.append(f"{path_of(place)}: {warning}")
        for skipped in dict.fromkeys(node.skipped for node in nodes if node.skipped):
            self.tally.set_aside(place, skipped)


def are_same(one: Node, other: Node, settings: Settings) -> bool:
    """Tell whether two nodes hold equal values, or the same bits if the settings ask for that."""
    rulebook = Rulebook(_BITWISE if settings.bitwise else ())
    findings = Walk(Aligner(rulebook, are_same), Budget()).compare(one, other).findings
    return all(finding.verdict is Verdict.IGNORED or finding.verdict.passed for finding in findings)
