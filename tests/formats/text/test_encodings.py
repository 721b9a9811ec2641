"""Bytes as text: each encoding that the docs list, wherever in a file it first shows."""

import subprocess
import sys

import pytest
from formats.written import differ, write

from reprokit.formats.text.text_files import read_text

SHORT = ["T (°C)\n", "± 0.1 €\n", "a…\n", "½ ¼\n", "é", "ÿ\n", ""]
WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(tmp_path):
    return lambda content: read_text(write(tmp_path, content, ".txt"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_short_texts_are_read_as_written(read, encoding):
    assert [read(text.encode(encoding)) for text in SHORT] == SHORT


@pytest.mark.parametrize("encoding", WIDE)
@pytest.mark.parametrize("text", ["🚀 start\n", "一 two\n", "x\n"])
def test_wide_text_may_start_with_any_character(read, encoding, text):
    assert read(f"\ufeff{text}".encode(encoding)) == text


def test_each_byte_is_its_own_character(read):
    high = bytes(range(128, 256))
    expected = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in high)
    assert len(set(expected)) == 128
    assert read(high) == expected
    assert [read(bytes([byte])) for byte in high] == list(expected)


def test_an_ellipsis_is_no_blank_beside_a_byte_that_only_latin_1_has(tmp_path):
    diff = differ(tmp_path, ".log")
    assert diff(b"the word\x81 a\x85b\n", b"the word\x81 a b\n").verdict == "different"


def test_each_line_has_its_own_encoding_however_late(read):
    rows = "1 2.5\n" * 50_000
    assert read(f"µm\n{rows}".encode() + "°C\n".encode("latin-1")) == f"µm\n{rows}°C\n"


def test_utf_8_does_not_load_the_library(tmp_path):
    script = (
        "import reprokit, sys; assert reprokit.diff(sys.argv[1], sys.argv[1]).passed; "
        "assert 'charset_normalizer' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, write(tmp_path, "é 1\n", ".log")], check=True)
