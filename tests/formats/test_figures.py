"""PNG, SVG and PDF."""

import io
import struct
import zlib

import numpy as np
import pytest
from formats.pipeline_files import pdf
from formats.written import differ, refusal
from helpers import reasons

PIXELS = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
SVG = """\
<?xml version="1.0"?>
<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink">
<metadata><Work><date>2026-01-02</date><title>Depth</title></Work></metadata>
<defs><path id="m0123abcdef" d="M 0 0 L 1.5 2"/><path id="m9876543210" d="M 0 0 L 3 4"/></defs>
<g id="gene123456" clip-path="url(#m9876543210)"><use xlink:href="#m0123abcdef" x="7.25"/></g>
</svg>
"""
DRAWING = "0 0 m 1.5 2 l S\nBT (1.10 mm) Tj ET\n"


def png(pixels=PIXELS, mode=None, notes=(), **options):
    info = pytest.importorskip("PIL.PngImagePlugin").PngInfo()
    for name, note in notes:
        info.add_text(name, note)
    library = pytest.importorskip("PIL.Image")
    image = library.fromarray(pixels)
    if mode:
        image = image.convert(mode, palette=library.Palette.ADAPTIVE)
    image.save(file := io.BytesIO(), "PNG", pnginfo=info, **options)
    return file.getvalue()


def test_how_a_png_is_stored_does_not_count(tmp_path):
    dated = png(notes=[("Software", "plot 2"), ("date:create", "2026")])
    for other in (png(compress_level=0), png(mode="RGBA"), png(mode="P"), dated):
        assert differ(tmp_path, ".png")(png(), other).verdict == "identical"


def test_a_pixel_is_named(tmp_path):
    diff, other = differ(tmp_path, ".png"), png(PIXELS + (PIXELS == 19).astype(np.uint8))
    (finding,) = diff(png(), other).findings
    assert (finding.path, finding.worst[0].label) == ("pixels", "y=1, x=2, green")
    assert diff(png(), other, atol=1, integers=True).verdict == "close"


def test_what_else_a_png_shows(tmp_path):
    diff = differ(tmp_path, ".png")
    assert list(reasons(diff(png(dpi=(72, 72)), png(dpi=(300, 300))))) == ["@pHYs"]
    assert list(reasons(diff(png(), png(transparency=(0, 1, 2))))) == ["pixels"]
    twice = (png(notes=[("Title", first), ("Title", "last")]) for first in "ab")
    assert list(reasons(diff(*twice))) == ["@Title"]
    frames = ([pytest.importorskip("PIL.Image").fromarray(PIXELS + n)] for n in (1, 2))
    assert "pixels" in reasons(diff(*(png(save_all=True, append_images=x) for x in frames)))


@pytest.mark.parametrize(("colours", "channels", "verdict"), [(0, 1, "different"), (2, 3, "error")])
def test_the_low_byte_of_16_bits_is_not_lost(tmp_path, colours, channels, verdict):
    pytest.importorskip("PIL")

    def deep(value):
        header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, colours, 0, 0, 0)
        data = b"IDAT" + zlib.compress(b"\0" + value.to_bytes(2) * channels)
        chunks = (
            (len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4)
            for x in (header, data, b"IEND")
        )
        return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)

    assert differ(tmp_path, ".png")(deep(1000)).verdict == "identical"
    assert differ(tmp_path, ".png")(deep(1000), deep(1001)).verdict == verdict


def test_a_damaged_png_is_an_error(tmp_path):
    for content in (png()[:-12], png()[:50] + b"\xff" + png()[51:], b""):
        assert "damaged" in refusal(differ(tmp_path, ".png")(content))


def test_an_svg_less_its_date_and_generated_ids(tmp_path):
    diff, later = (
        differ(tmp_path, ".svg"),
        SVG.replace("01-02", "01-03").replace("abcdef", "ffffff"),
    )
    (finding,) = diff(SVG, later).findings
    assert finding.verdict == "ignored"
    assert not diff(SVG, later, all_attributes=True).passed
    assert diff(SVG, later.replace("1.5", "1.5001"), rtol=1e-3).verdict == "close"


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("7.25", "7.5", "svg/g/use@x"),
        ("#m0123abcdef", "#m9876543210", "svg/g/use@href"),
        ("#m9876543210", "#m0123abcdef", "svg/g@clip-path"),
        ("gene123456", "gene123457", "svg/g@id"),
        ("Depth", "Width", "svg/metadata/Work/title"),
    ],
)
def test_all_else_in_an_svg_counts(tmp_path, old, new, place):
    assert place in reasons(differ(tmp_path, ".svg")(SVG, SVG.replace(old, new)))


@pytest.fixture
def diff_pdf(tmp_path):
    pytest.importorskip("pypdf")
    return differ(tmp_path, ".pdf")


def test_a_pdf_less_its_dates_and_storage(diff_pdf):
    one = pdf(DRAWING, CreationDate="D:20260102", page="/F << /BaseFont /ABCDEF+Sans >>")
    other = pdf(
        DRAWING.replace(" 2 ", "\n2.0 "),
        first=7,
        packed=False,
        page="/F << /BaseFont /GHIJKL+Sans >>",
    )
    assert diff_pdf(one, other).verdict == "identical"
    assert "info/CreationDate" in reasons(diff_pdf(one, other, all_attributes=True))


def test_tolerances_apply_to_what_a_page_draws_but_not_to_its_text(diff_pdf):
    moved = pdf(DRAWING.replace("1.5", "1.5001"))
    assert list(reasons(diff_pdf(pdf(DRAWING), moved))) == ["pages/1/Contents"]
    assert diff_pdf(pdf(DRAWING), moved, rtol=1e-3).verdict == "close"
    for text in ("1.1 mm", "1.10  mm"):
        assert not diff_pdf(pdf(DRAWING), pdf(DRAWING.replace("1.10 mm", text)), rtol=1e-3).passed


def test_what_a_page_inherits_or_refers_to_counts(diff_pdf):
    assert list(reasons(diff_pdf(pdf(DRAWING), pdf(DRAWING).replace(b"99 99", b"99 98")))) == [
        "pages/1/MediaBox"
    ]
    to_itself, to_the_notes = (pdf(DRAWING, page=f"/Link {n} 0 R") for n in (3, 5))
    assert diff_pdf(to_itself).verdict == "identical"
    assert list(reasons(diff_pdf(to_itself, to_the_notes))) == ["pages/1/Link"]


def test_a_damaged_pdf_does_not_pass_for_a_whole_one(diff_pdf):
    whole = pdf(DRAWING)
    assert "cut short" in refusal(diff_pdf(whole[:-9]))
    start = whole.index(b"stream\n") + 12
    one, other = (whole[:start] + junk * 9 + whole[start + 9 :] for junk in (b"\xff", b"\xfe"))
    assert diff_pdf(one, other).verdict == "error"
