"""FASTA, FASTQ, BED and GFF."""

import pytest
from formats.written import differ, refusal
from helpers import reasons

from reprokit.formats.genomics import fasta, source

READS = ["@a 1:N\nACGT\n+\n@F:F\n", "@b\n\n+\n\n", "@c 2:N\nGGTA\n+\n+FF#\n"]
FASTQ = "".join(READS)
GENOME = "ACGGTCA" * 100
BED = "track name=peaks\nc1\t0\t9\tp1\t2.5\t+\nc1\t20\t29\tp2\t3\t-\n"
GFF = "##gff-version 3\n##date 2026-01-02\nc1\tme\tgene\t1\t9\t.\t+\t.\tID=1.10;cov=2.5;Note=a b\n"
GTF = '# stringtie -p 1 in.bam\nc1\tme\texon\t1\t9\t1\t+\t0\tgene_id "g;1"; tag "a"; tag "b"; TPM "2.5";\n'  # noqa: E501


def worst(result, place):
    (finding,) = (f for f in result.findings if f.path == place)
    return finding.worst[0]


@pytest.fixture(params=[1, 7, source.BATCH])
def any_batches(request, monkeypatch):
    monkeypatch.setattr(source, "BATCH", request.param)


@pytest.mark.usefixtures("any_batches")
def test_how_fastq_is_laid_out_does_not_count(tmp_path):
    diff = differ(tmp_path, ".fq")
    wrapped = FASTQ.replace("GGTA\n+\n+FF#", "GG\nTA\n+c 2:N\n+FF\n#")
    for other in (wrapped, FASTQ.replace("\n", "\r\n"), f"\ufeff{FASTQ}\n\n", FASTQ.rstrip()):
        assert diff(FASTQ, other).verdict == "identical"
    assert worst(diff(wrapped, FASTQ.replace("F#", "FF")), "quality").label == "record 3, read c"


@pytest.mark.parametrize("lost", [2, 6, 9, 14])
def test_fastq_that_is_cut_short_is_an_error(tmp_path, lost):
    assert "cut short" in refusal(differ(tmp_path, ".fastq")(FASTQ[:-lost]))


@pytest.mark.parametrize("rule", [{"unordered": True}, {"key": "name"}])
def test_reads_move_whole(tmp_path, rule):
    diff, other = differ(tmp_path, ".fq"), "".join(READS[::-1])
    assert diff(FASTQ, other, **rule).verdict == "identical"
    exchanged = other.replace("ACGT", "x").replace("GGTA", "ACGT").replace("x", "GGTA")
    assert reasons(diff(FASTQ, exchanged, **rule)) == {"sequence": "values"}


def test_no_reads_at_all(tmp_path):
    diff = differ(tmp_path, ".fq")
    assert diff("").verdict == "identical"
    assert diff("", FASTQ).verdict == "different"


@pytest.mark.parametrize("most", [0, fasta.MOST_SPELLED_OUT])
def test_one_letter_of_a_long_sequence(tmp_path, monkeypatch, most):
    monkeypatch.setattr(fasta, "MOST_SPELLED_OUT", most)
    diff, one = differ(tmp_path, ".fa"), f">c1 first\n{GENOME}\n>c2\nAC\n"
    wrapped = one.replace("GGTCAA", "GGT\nCAA")
    assert diff(one, wrapped).verdict == "identical"
    result = diff(wrapped, one.replace("CA\n>", "Ca\n>"))
    assert worst(result, "sequence").label == "record 1, c1"
    if most:
        sample = worst(result, "sequence/c1")
        assert (sample.label, sample.reference, sample.candidate) == ("letter 700", "A", "a")


def test_contigs_whose_names_are_set_aside(tmp_path):
    one, other = f">1\n{GENOME}\n>2\n{GENOME[1:]}\n", f">1\n{GENOME[1:]}\n>2\n{GENOME}\n"
    assert not differ(tmp_path, ".fa")(one, other, unordered=True).passed
    assert differ(tmp_path, ".fa")(one, other, unordered=True, ignore="name").passed


def test_rules_reach_into_descriptions(tmp_path):
    diff, one = differ(tmp_path, ".fa"), ">c len=4 cov=2.5 on node1\nACGT\n"
    assert diff(one, one.replace("2.5", "2.5001"), rtol=1e-3).verdict == "close"
    assert not diff(one, one.replace("=4", "=5"), rtol=0.5).passed
    assert not diff(one, one.replace("node1", "node2")).passed
    assert diff(one, one.replace("node1", "node2"), ignore_text=r"on (\w+)").passed


@pytest.mark.parametrize(
    ("suffix", "header", "place"),
    [
        (".bed", "", "score"),
        (".bed", "#chr\ts\te\tid\tdepth\tside\n", "depth"),
        (".bdg", "", "field 5"),
    ],
)
def test_bed_by_columns(tmp_path, suffix, header, place):
    diff, one = differ(tmp_path, suffix), header + BED
    near = one.replace("\t3\t", "\t3.001\t")
    assert worst(diff(one, near), place).label == "record 2, c1:20-29"
    assert diff(one, near, rtol=1e-3).verdict == "close"
    assert reasons(diff(one, one.replace("29", "30"), rtol=0.5)) == {"end": "values"}
    assert "cut short" in refusal(diff(one[:-5]))


def test_bed_with_rows_of_several_lengths_and_lines_between_them(tmp_path):
    diff, one = differ(tmp_path, ".bed"), f"{BED}c2\t1\t2\nsecond part\nc2\t3\t4\tp\t1\t+\tmore\n"
    assert diff(one, one.replace("\n", "  \n")).verdict == "identical"
    assert list(reasons(diff(one, one.replace("more", "less")))) == ["field 7"]
    assert list(reasons(diff(one, one.replace("second", "third")))) == ["header"]


def test_gff_that_is_cut_short_is_an_error(tmp_path):
    assert "cut short" in refusal(differ(tmp_path, ".gff")(GFF[: GFF.index("\t+")]))


def test_other_files_named_bed(tmp_path):
    diff = differ(tmp_path, ".bed")
    assert "compared as bytes" in diff(b"\x6c\x1b\x01\x00\xff\x03").warnings[0]
    assert diff("no peaks were found\n").verdict == "identical"


@pytest.mark.parametrize(
    ("text", "old", "new", "place"),
    [
        (GFF, "1.10", "1.1", "attributes/ID"),
        (GFF, "a b", "a c", "attributes/Note"),
        (GFF, "+", "-", "strand"),
        (f"{GFF}##FASTA\n>c1\nACGT\n", "ACGT", "ACGA", "header"),
        (GTF, "g;1", "g;2", "attributes/gene_id"),
        (GTF, '"a"', '"c"', "attributes/tag"),
    ],
)
def test_gff_by_columns_and_attributes(tmp_path, text, old, new, place):
    diff = differ(tmp_path, ".gff")
    later = text.replace("01-02", "01-03").replace("-p 1", "-p 2")
    assert diff(text, later.replace("2.5", "2.5001"), rtol=1e-3).verdict == "close"
    assert list(reasons(diff(text, later.replace(old, new)))) == [place]
