"""Under any mix of rules a sound layout passes, and no fault in what is compared does."""

import os

import numpy as np
import pytest
from helpers import reasons
from rule_mutations import break_one, lay_out, make_outputs, make_plan

import reprokit
from reprokit import formats
from reprokit.core.align import open_files
from reprokit.core.compare.comparer import Comparer
from reprokit.core.rules import parse_rules
from reprokit.formats.own import fingerprint

SEEDS = int(os.environ.get("MUTATION_SEEDS", "60"))
FAULTS = 5


def written(folder, files, random):
    folder.mkdir()
    for file in files:
        file.write(folder, random)
    return folder


def hashed(folder, rules):
    tree = fingerprint.stored(*Comparer(parse_rules(rules)).fingerprint(formats.at(folder)))
    path = folder.with_name("fingerprint.json")
    path.write_text(fingerprint.as_text({"": tree}, {}))
    return path


def check_listing(result, plan, in_pieces):
    """What is set aside is listed, by itself or by a place above it, and nothing else is."""
    listed = [finding for finding in result.findings if finding.verdict == "ignored"]
    whole = [f.path for f in listed if f.message in ("noise", "not among 'only'")]
    for output in plan.outputs:
        for leaf in output.leaves:
            place = f"{output.path}/{leaf}".removesuffix("/")
            wanted = plan.compared[output.path, leaf]
            aside = any(f"{place}/".startswith(f"{path}/") or path == "." for path in whole)
            assert aside != wanted, place
            notes = " ".join(finding.message for finding in listed if finding.path == place)
            assert ("halo" in notes) == bool(wanted and output.halo and output.path in in_pieces)
            assert ("ignore_lines" in notes) == (wanted and output.kind == "log")
            assert ("ignore_text" in notes) == (wanted and output.kind == "log")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_fault_passes(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(open_files, "MOST_OPEN", random.choice([1, 64]))
    monkeypatch.setattr(open_files, "SMALL_ARRAY", random.choice([0, 1000]))
    stored = seed % 3 == 0
    outputs = make_outputs(random)
    whole_on = {output.path: random.integers(4) for output in outputs}
    wholes = [path for path, side in whole_on.items() if side < 2]
    plan = make_plan(outputs, random, wholes=wholes, hashed=stored)
    one, other = (
        [
            file
            for output in outputs
            for file in lay_out(
                output, random, whole=whole_on[output.path] == side, signs=not stored
            )
        ]
        for side in (0, 1)
    )
    reference = written(tmp_path / "reference", one, random)
    if stored:
        reference = hashed(reference, plan.rules)

    sound = reprokit.diff(reference, written(tmp_path / "sound", other, random), rules=plan.rules)
    if not any(plan.compared.values()):
        assert reasons(sound) == {".": "nothing_compared"}
        return
    assert sound.passed, plan.rules
    read = other if stored else one + other
    check_listing(sound, plan, {file.output.path for file in read if file.numbers})

    for turn in range(FAULTS):
        files, fault = break_one(other, plan, random)
        sides = [reference, written(tmp_path / f"faulty{turn}", files, random)]
        random.shuffle(sides)
        assert not reprokit.diff(*sides, rules=plan.rules).passed, (fault, plan.rules)
