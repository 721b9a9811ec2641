"""VCF and BCF."""

import pytest
from formats.pipeline_files import convert
from formats.written import differ, refusal, write
from helpers import reasons

import reprokit

HEADER = """\
##fileformat=VCFv4.2
##fileDate=20260102
##reference=file:///runs/1/genome.fa
##contig=<ID=c1>
##INFO=<ID=AF,Number=A,Type=Float,Description="">
##INFO=<ID=DB,Number=0,Type=Flag,Description="">
##INFO=<ID=GENE,Number=1,Type=String,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
##FORMAT=<ID=DS,Number=1,Type=Float,Description="">
##bcftools_callCommand=call -mv; Date=Fri Jan  2 10:00:00 2026
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tann\tbob
"""
VARIANTS = [
    "c1\t5\t.\tA\tC\t30\t.\tAF=0.5;DB\tGT:AD:DS\t0/1:7,8:1.25\t./.\n",
    "c1\t9\trs1\tG\tT,A\t.\tPASS\tAF=0.125,0.375;GENE=1.10\tGT:AD\t1/2:0,3,4\t0|1:5,.,6\n",
    "c1\t12\t.\tT\tG\t7.75\t.\t.\tGT\t0/0\t1/1\n",
]
VCF = HEADER + "".join(VARIANTS)


@pytest.fixture
def diff(tmp_path):
    return differ(tmp_path, ".vcf")


def test_dates_command_lines_and_paths_are_listed(diff):
    later = VCF.replace("0102", "0103").replace("10:00", "11:00").replace("runs/1", "runs/2")
    (finding,) = diff(VCF, later).findings
    assert finding.verdict == "ignored"
    assert all(word in finding.message for word in ("dates", "command lines", "path"))
    assert not diff(VCF, later, all_attributes=True).passed


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("rs1", "rs2", "ID"),
        ("0.375", "0.376", "INFO/AF"),
        ("1.10", "1.1", "INFO/GENE"),
        ("0|1", "0/1", "samples/bob/GT"),
        ("5,.,6", "5,6,.", "samples/bob/AD"),
        ("\t.\tPASS", "\t0\tPASS", "QUAL"),
        (";GENE", ";DB;GENE", "INFO/DB"),
    ],
)
def test_a_finding_names_the_field_and_the_variant(diff, old, new, place):
    result = diff(VCF, VCF.replace(old, new))
    assert list(reasons(result)) == [place]
    (finding,) = (f for f in result.findings if f.path == place)
    assert finding.worst[0].label == "record 2, c1:9 G>T,A"


def test_floats_take_tolerances_however_they_are_printed(diff):
    near = VCF.replace("\t30\t", "\t30.00001\t").replace("0.375", "0.3750001")
    assert diff(VCF, near.replace("1.25", "1.250001"), rtol=1e-5).verdict == "close"
    assert not diff(VCF, VCF.replace("7,8", "7,9"), rtol=0.5).passed


def test_a_missing_variant_is_named_and_the_others_are_still_compared(diff):
    result = diff(VCF, HEADER + VARIANTS[0] + VARIANTS[1].replace("0.125", "0.25"))
    assert reasons(result) == {"CHROM": "key", "INFO/AF": "values"}
    assert any("c1:12 T>G" in finding.message for finding in result.findings)


@pytest.mark.parametrize("rule", [{"unordered": True}, {"key": ["CHROM", "POS"]}])
def test_variants_in_another_order(diff, rule):
    other = HEADER + "".join(VARIANTS[::-1])
    assert diff(VCF, other, **rule).verdict == "identical"
    assert list(reasons(diff(VCF, other.replace("7,8", "8,7"), **rule))) == ["samples/ann/AD"]


@pytest.mark.parametrize("end", ["##contig=<ID=c1>\n", "\t7.75", "\t0/0"])
def test_text_that_is_cut_short_is_an_error(diff, end):
    assert "cut short" in refusal(diff(VCF[: VCF.rindex(end) + len(end)]))


def test_a_last_line_without_its_ending_gets_a_warning(diff):
    result = diff(VCF, VCF.rstrip())
    assert result.verdict == "identical"
    assert "may be cut short" in result.warnings[0]


def test_a_visiting_card_is_text(diff):
    assert diff("BEGIN:VCARD\nFN:Ann\nEND:VCARD\n").verdict == "identical"


def test_bcf_meets_vcf_and_keeps_every_bit(tmp_path):
    bcf = convert(VCF, tmp_path / "a.bcf")
    assert reprokit.diff(bcf, write(tmp_path, VCF, ".vcf")).verdict == "identical"
    near = VCF.replace("7.75", "7.750001").replace("0.375", "0.3750001").replace("1.25", "1.250001")
    result = reprokit.diff(bcf, convert(near, tmp_path / "b.bcf"))
    assert set(reasons(result)) == {"QUAL", "INFO/AF", "samples/ann/DS"}


def with_tabix(folder, text, preset):
    folder.mkdir()
    (folder / f"a.{preset}").write_text(text)
    pytest.importorskip("pysam").tabix_index(str(folder / f"a.{preset}"), preset=preset)
    return folder / f"a.{preset}.gz"


def test_bgzip_that_is_cut_after_a_block_is_an_error(tmp_path):
    path = write(tmp_path, with_tabix(tmp_path / "a", VCF, "vcf").read_bytes()[:-28], ".vcf.gz")
    assert "cut short" in refusal(reprokit.diff(path, path))


@pytest.mark.parametrize(
    ("preset", "text", "more"),
    [
        ("vcf", VCF, VARIANTS[2].replace("12", "99999")),
        ("bed", "#note\nc1\t1\t5\nc2\t2\t9\n", "c3\t1\t2\n"),
    ],
)
def test_a_tabix_index_must_fit_its_file(tmp_path, preset, text, more):
    one, other = (
        with_tabix(tmp_path / "a", text, preset),
        with_tabix(tmp_path / "b", text + more, preset),
    )
    assert reprokit.diff(one.parent, one.parent).verdict == "identical"
    other.replace(one)
    assert reasons(reprokit.diff(one.parent, one.parent)) == {f"{one.name}.tbi": "unreadable"}
