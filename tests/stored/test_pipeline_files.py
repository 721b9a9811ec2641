"""Files that were text or bytes before they had readers keep their fingerprints and rules."""

import gzip
import shutil
from pathlib import Path

import pytest
from formats.written import hashes, refusal
from helpers import reasons

import reprokit
from reprokit.formats import registry

STORED = Path(__file__).parent / "pipeline"
OUTPUTS = STORED / "outputs"


@pytest.fixture
def without_extras(monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda module: None)


def changed(tmp_path, name, old, new):
    folder = shutil.copytree(OUTPUTS, tmp_path / "outputs")
    assert old.encode() in (folder / name).read_bytes()
    (folder / name).write_bytes((folder / name).read_bytes().replace(old.encode(), new.encode()))
    return folder


@pytest.mark.parametrize("name", ["fingerprint.json", "fingerprint-readers-2.json"])
def test_earlier_fingerprints_pass_the_same_files_and_find_a_change(tmp_path, name):
    assert reprokit.diff(STORED / name, OUTPUTS).verdict == "identical"
    result = reprokit.diff(STORED / name, changed(tmp_path, "a.sam", "TGCA", "TGCC"))
    assert reasons(result) == {"a.sam/text": "fingerprint"}


def test_a_new_fingerprint_holds_the_records_and_not_the_bookkeeping(tmp_path):
    for module in ("pysam", "PIL", "pypdf", "astropy"):
        pytest.importorskip(module)
    sam = changed(tmp_path, "a.sam", "-t 1", "-t 2") / "a.sam"
    assert hashes(sam) == hashes(OUTPUTS / "a.bam")
    assert hashes(OUTPUTS / "a.vcf") == hashes(OUTPUTS / "a.bcf")
    assert hashes(sam.parent) == hashes(OUTPUTS)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.sam", "0.25", "0.26"),
        ("a.vcf", "0.375", "0.376"),
        ("a.fa", "2.5", "2.51"),
        ("a.bed", "2.5", "2.51"),
        ("a.gff", "2.5", "2.51"),
        ("a.svg", "7.25", "7.26"),
    ],
)
def test_rules_for_text_hold(tmp_path, name, old, new):
    sides = OUTPUTS / name, changed(tmp_path, name, old, new) / name
    assert reprokit.diff(*sides).verdict == "different"
    assert reprokit.diff(*sides, rtol=0.1).verdict == "close"
    assert reprokit.diff(*sides, ignore_lines=f"{old}|{new}").passed
    assert reprokit.diff(*sides, rules=[{"match": ["text", "column *"], "rtol": 0.1}]).passed
    assert reprokit.diff(*sides, reader="text", rtol=0.1).verdict == "close"


@pytest.mark.usefixtures("without_extras")
def test_without_the_extras_the_same_files_pass_and_others_name_the_extra(tmp_path):
    assert reprokit.diff(OUTPUTS, OUTPUTS).verdict == "identical"
    content = gzip.decompress((OUTPUTS / "a.bam").read_bytes())
    (tmp_path / "repacked.bam").write_bytes(gzip.compress(content))
    assert reprokit.diff(OUTPUTS / "a.bam", tmp_path / "repacked.bam").passed
    (tmp_path / "other.bam").write_bytes(gzip.compress(content.replace(b"r2", b"r3")))
    assert "[genomics]" in refusal(reprokit.diff(OUTPUTS / "a.bam", tmp_path / "other.bam"))
    sides = OUTPUTS / "a.pdf", changed(tmp_path, "a.pdf", "0102", "0103") / "a.pdf"
    assert "[figures]" in refusal(reprokit.diff(*sides))
    assert reprokit.diff(*sides, ignore_lines="CreationDate").passed
