"""SAM, BAM and CRAM."""

import gzip
import http.server
import shutil
import threading

import numpy as np
import pytest
from formats.pipeline_files import convert
from formats.written import differ, peak_memory, refusal, write
from helpers import reasons

import reprokit
from reprokit.formats.genomics import source

BASES = "ACGTTGCAAGGCTTAACCGG" * 5
HEADER = "@HD\tVN:1.6\tSO:coordinate\n@SQ\tSN:c1\tLN:100\n@PG\tID:map\tVN:1.1\tCL:map -t 1\n"
READS = [
    "r1\t99\tc1\t1\t60\t4M\t=\t9\t12\tACGT\tFF:F\tNM:i:0\tde:f:0.25\tMD:Z:4\n",
    "r2\t0\tc1\t5\t33\t4M\t*\t0\t0\tTGCA\tFFFF\tNM:i:0\tMD:Z:4\tXA:Z:c1,+25,4M,0;\n",
    "r1\t147\tc1\t9\t60\t4M\t=\t1\t-12\tAGGC\t*\tNM:i:0\tMD:Z:4\tML:B:f,0.5,1.5\n",
]
SAM = HEADER + "".join(READS)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".sam")


@pytest.fixture
def pysam():
    return pytest.importorskip("pysam")


def notes(result):
    return " ".join(f.message for f in result.findings if f.verdict == "ignored")


def test_programs_and_command_lines_are_listed_and_can_be_asked_for(diff):
    other = SAM.replace("-t 1\n", "-t 2\n@PG\tID:view\n@CO\tuser command line: STAR 2\n")
    assert diff(SAM, other).verdict == "identical"
    assert "command lines" in notes(diff(SAM, other))
    assert reasons(diff(SAM, other, all_attributes=True)) == {"header": "text"}


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("\t33\t", "\t39\t", "MAPQ"),
        ("TGCA", "TGCa", "SEQ"),
        ("FFFF", "FFF#", "QUAL"),
        ("+25", "+025", "tags/XA"),
        ("FFFF\tNM:i:0", "FFFF", "tags/NM"),
    ],
)
def test_a_finding_names_the_field_and_the_read(diff, old, new, place):
    result = diff(SAM, SAM.replace(old, new))
    assert list(reasons(result)) == [place]
    (finding,) = (f for f in result.findings if f.path == place)
    assert finding.worst[0].label == "record 2, read r2 at c1:5"


@pytest.mark.parametrize(
    ("old", "new"),
    [("LN:100", "LN:101"), ("NM:i:0", "NM:Z:0"), ("\tde:f:0.25", "\tde:f:0.25\tde:f:0.25")],
)
def test_lengths_types_and_repeated_tags_count(diff, old, new):
    assert diff(SAM, SAM.replace(old, new)).verdict == "different"


def test_tolerances_apply_to_floats_and_not_to_integers(diff):
    floats = SAM.replace("0.25", "0.2500001").replace("1.5\n", "1.5000001\n")
    assert set(reasons(diff(SAM, floats))) == {"tags/de", "tags/ML/(numbers)"}
    assert diff(SAM, floats, rtol=1e-5).verdict == "close"
    assert not diff(SAM, SAM.replace("\t33\t", "\t34\t"), atol=2).passed
    assert diff(SAM, SAM.replace("\t33\t", "\t34\t"), atol=2, integers=True).passed


@pytest.mark.parametrize("rule", [{"unordered": True}, {"key": ["QNAME", "FLAG"]}])
def test_reads_in_another_order(diff, rule):
    other = HEADER.replace("coordinate", "unsorted") + "".join(READS[::-1])
    assert not diff(SAM, other).passed
    assert diff(SAM, other, **rule).verdict == "identical"
    assert list(reasons(diff(SAM, other.replace("\t33\t", "\t39\t"), **rule))) == ["MAPQ"]


@pytest.mark.parametrize("rule", [{}, {"unordered": True}])
def test_a_missing_read_is_named_and_shifts_no_other(diff, rule):
    result = diff(SAM + READS[1].replace("r2", "r3"), SAM, **rule)
    assert reasons(result) == {"QNAME": "key"}
    assert any("read r3 at c1:5" in finding.message for finding in result.findings)


def test_tags_that_only_some_batches_have(diff, monkeypatch):
    monkeypatch.setattr(source, "BATCH", 1)
    assert diff(SAM).verdict == "identical"
    moved = SAM.replace("\tde:f:0.25", "").replace("ML:B", "de:f:0.25\tML:B")
    assert reasons(diff(SAM, moved)) == {"tags/de": "mask"}


@pytest.mark.parametrize("end", ["\t147\tc1", "\tAGG", "\t*\tNM:"])
def test_text_that_is_cut_short_is_an_error(diff, end):
    assert "cut short" in refusal(diff(SAM[: SAM.rindex(end) + len(end)]))


def test_sam_is_known_by_content_but_not_what_borrows_its_header(tmp_path):
    diff = differ(tmp_path, "")
    assert diff(SAM, SAM.replace("-t 1", "-t 2")).passed
    assert diff(HEADER + "c1\t1\t9\t+\ttarget\n").verdict == "identical"


def test_bam_meets_sam_plain_or_compressed(tmp_path):
    bam = convert(SAM, tmp_path / "a.bam")
    assert reprokit.diff(bam, write(tmp_path, SAM, ".sam")).verdict == "identical"
    other = write(tmp_path, gzip.compress(SAM.replace("\t33\t", "\t39\t").encode()), ".sam.gz")
    assert list(reasons(reprokit.diff(bam, other))) == ["MAPQ"]


@pytest.mark.parametrize(("value", "place"), [(0.25, "tags/de"), (1.5, "tags/ML/(numbers)")])
def test_the_last_bit_of_a_float_in_bam_counts(tmp_path, value, place):
    near = SAM.replace(str(value), str(np.nextafter(np.float32(value), np.float32(9))))
    sides = convert(SAM, tmp_path / "a.bam"), convert(near, tmp_path / "b.bam")
    assert list(reasons(reprokit.diff(*sides))) == [place]


@pytest.mark.parametrize("lost", [28, 40], ids=["its last block", "more"])
def test_a_bam_that_is_cut_short_is_an_error(tmp_path, lost):
    path = write(tmp_path, convert(SAM, tmp_path / "a.bam").read_bytes()[:-lost], ".bam")
    assert "cut short" in refusal(reprokit.diff(path, path))


def cram(folder, text=SAM):
    (folder / "ref").mkdir(parents=True)
    (folder / "ref/g.fa").write_text(f">c1\n{BASES}\n")
    return convert(text, folder / "a.cram", reference_filename=str(folder / "ref/g.fa"))


def test_cram_meets_sam_and_finds_a_reference_that_moved_with_it(tmp_path):
    cram(tmp_path / "old")
    folder = shutil.move(tmp_path / "old", tmp_path / "new")
    (folder / "ref/g.fa.fai").unlink()
    assert reprokit.diff(folder / "a.cram", write(tmp_path, SAM, ".sam")).verdict == "identical"
    assert [path.name for path in (folder / "ref").iterdir()] == ["g.fa"]


def test_cram_without_its_reference_passes_only_on_equal_bytes(tmp_path):
    one, other = cram(tmp_path / "a"), cram(tmp_path / "b")
    assert reprokit.diff(one, other).verdict == "identical"
    (tmp_path / "a/ref/g.fa").unlink()
    (tmp_path / "b/ref/g.fa").write_text(f">c1\n{BASES[::-1]}\n")
    for path in (one, other):
        assert "without their reference" in reprokit.diff(path, path).warnings[0]
    assert "without their reference" in refusal(reprokit.diff(one, other))


def test_a_reference_is_never_downloaded(tmp_path, monkeypatch, pysam):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with pysam.AlignmentFile(str(cram(tmp_path / "a"))) as file:
            checksum = file.header["SQ"][0]["M5"]
        (tmp_path / "known").mkdir()
        (tmp_path / "known" / checksum).write_text(BASES)
        monkeypatch.setenv("REF_PATH", f"{tmp_path}/known/%s")
        remote = SAM.replace("LN:100", f"LN:100\tM5:{checksum}\tUR:{address}/other.fa")
        path = convert(remote, tmp_path / "remote.cram")
        monkeypatch.setenv("REF_PATH", f"{address}/%s:{tmp_path}/known/%s")
        found = reprokit.diff(path, path)
        (tmp_path / "known" / checksum).unlink()
        missed = reprokit.diff(path, path)
        server.shutdown()
    assert asked == []
    assert found.warnings == []
    assert "never downloaded" in missed.warnings[0]


def indexed(pysam, folder, text, name="a.bam", *flags):
    folder.mkdir(exist_ok=True)
    pysam.index(*flags, str(convert(text, folder / name)))
    return folder


@pytest.mark.parametrize(("flags", "name"), [((), "a.bam.bai"), (("-c",), "a.bam.csi")])
def test_an_index_counts_through_its_file(tmp_path, pysam, flags, name):
    texts = SAM, SAM.replace("-t 1", "--threads 2"), SAM.replace("\t33\t", "\t39\t")
    a, b, c = (indexed(pysam, tmp_path / str(i), x, "a.bam", *flags) for i, x in enumerate(texts))
    assert (a / name).read_bytes() != (b / name).read_bytes()
    assert reprokit.diff(a, b).verdict == "identical"
    assert list(reasons(reprokit.diff(a, c))) == ["a.bam/MAPQ"]
    assert list(reasons(reprokit.diff(a / name, c / name))) == ["(data)/file/MAPQ"]


@pytest.mark.parametrize(
    "later", [SAM + READS[2], HEADER + READS[0], SAM.replace("-t 1", "--threads 2")]
)
def test_a_stale_index_is_an_error(tmp_path, pysam, later):
    convert(later, indexed(pysam, tmp_path, SAM) / "a.bam")
    assert reasons(reprokit.diff(tmp_path, tmp_path)) == {"a.bam.bai": "unreadable"}


def test_an_index_without_its_file_passes_only_on_equal_bytes(tmp_path, pysam):
    one, other = (indexed(pysam, tmp_path / str(len(x)), x) for x in (SAM, SAM + READS[2]))
    for folder in (one, other):
        (folder / "a.bam").unlink()
    assert "not beside it" in reprokit.diff(one, one).warnings[0]
    assert "not beside it" in refusal(reprokit.diff(one, other))


def test_memory_does_not_grow_with_the_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH", 1 << 16)
    monkeypatch.setattr("reprokit.core.spool.IN_MEMORY", 1 << 16)
    read = f"r\t4\t*\t0\t0\t*\t*\t0\t0\t{'A' * 10_000}\t{'F' * 10_000}\n"
    path = write(tmp_path, read * 300, ".sam")
    assert differ(tmp_path, ".sam")(read).passed  # so that imports are not measured
    result, peak = peak_memory(reprokit.diff, path, path)
    assert result.verdict == "identical"
    assert peak < path.stat().st_size / 4
