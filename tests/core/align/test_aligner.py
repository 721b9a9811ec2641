"""An alignment that is only added to the list is followed by the walk and by fingerprints."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import sole

import reprokit
from reprokit.core.align import aligner
from reprokit.core.align.base import Aligned, Alignment
from reprokit.core.blocks import whole
from reprokit.core.compare.comparer import Comparer
from reprokit.core.objects import to_tree
from reprokit.core.rules import parse_rules
from reprokit.core.tree import Array
from reprokit.formats.own import fingerprint

RULES = [{"match": "/modes", "dtype": "float64"}]


def in_order(array):
    values = array.flat(whole(array.shape))
    order = np.argsort(values)
    return replace(array, read=lambda block: values[order][block.slices]), order


class Sorted(Alignment):
    """Compares flat arrays in ascending order. It borrows a key that Python values ignore."""

    rule_key = "dtype"

    def apply(self, reference, candidate, site):
        if not (self.is_asked_for(site.scope.settings) and isinstance(reference, Array)):
            return None
        reference, order = in_order(reference)

        def locate(index):
            return (int(order[index[0]]),), f"mode {index[0]}"

        return Aligned(reference, in_order(candidate)[0], locators=(locate,))

    def canonical(self, node, site):
        wanted = self.is_asked_for(site.scope.settings) and isinstance(node, Array)
        return in_order(node)[0] if wanted else node


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(aligner, "ALIGNMENTS", (*aligner.ALIGNMENTS, Sorted))


def outputs(modes, other=(1.0, 2.0)):
    return {"modes": {"x": list(modes)}, "other": list(other)}


REFERENCE = outputs([3.0, 1.0, 2.0])


def test_it_applies_only_where_a_rule_asks_for_it():
    assert reprokit.diff(REFERENCE, outputs([1.0, 2.0, 3.0]), rules=RULES).passed
    assert not reprokit.diff(REFERENCE, outputs([1.0, 2.0, 3.0])).passed
    swapped = outputs([1.0, 2.0, 3.0], other=[2.0, 1.0])
    assert sole(reprokit.diff(REFERENCE, swapped, rules=RULES)).path == "other"


def test_a_fault_is_found_at_the_references_own_index():
    (sample,) = sole(reprokit.diff(REFERENCE, outputs([1.0, 2.0, 3.5]), rules=RULES)).worst
    assert (sample.index, sample.label, sample.candidate) == ((0,), "mode 2", 3.5)


def test_the_batch_of_plain_values_leaves_it_to_the_walk():
    one, other = outputs([1.0, 1.0 + 2e-16]), outputs([1.0 + 2e-16, 1.0])
    result = reprokit.diff(one, other, rules=RULES, rtol=1e-9)
    assert result.verdict == "identical"


def test_a_fingerprint_has_its_canonical_form(tmp_path):
    stored = fingerprint.stored(*Comparer(parse_rules(RULES)).fingerprint(to_tree(REFERENCE)))
    path = tmp_path / "fingerprint.json"
    path.write_text(fingerprint.as_text({"": stored}, {}))
    assert reprokit.diff(path, outputs([2.0, 3.0, 1.0]), rules=RULES).passed
    assert sole(reprokit.diff(path, outputs([2.0, 3.5, 1.0]), rules=RULES)).path == "modes/x"
