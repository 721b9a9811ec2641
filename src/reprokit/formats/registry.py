"""Chooses the reader for a file. Readers load only when used; other packages can add one."""

from __future__ import annotations

import codecs
import math
import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reprokit.core.errors import UsageError, explain, suggest
from reprokit.core.rules import READERS, Rule, Settings
from reprokit.core.tree import Tree
from reprokit.formats.io import bgzf
from reprokit.formats.text.encodings import wide_encoding
from reprokit.formats.text.text_files import looks_like_text

REFERS_TO = "reprokit.refers_to"
"""The `sys.audit` event by which a reader names another file that holds some of the values."""
ENTRY_POINTS = "reprokit.formats"
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_HEAD = 8192

Reader = Callable[[Path, Settings, ExitStack], Tree]


@dataclass(frozen=True)
class Format:
    """A file format: how to recognise it, and which function reads it."""

    read: str
    """The reader, as `module:function`."""
    suffixes: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()
    """What such a file starts with."""
    marks: tuple[str, ...] = ()
    """Files that show a folder to be of this format."""
    claims: str | None = None
    """A `module:function` of the path and its first bytes, where the start alone does not tell.

    It is asked about files that start with `magic` or, if there is none, about all binary files.
    """
    companion: str | None = None
    """What is added to a file's name to name a folder that holds part of it."""
    needs: str | None = None
    """An optional module, which the `extra` installs."""
    extra: str | None = None
    extent: str | None = None
    """A `module:function` of the path that gives each `leftovers.Span` which the reader uses.

    The others are compared as bytes. None for a reader that reads to the end of a file or raises.
    """
    strays: str | None = None
    """A `module:function` of a folder that gives the files in it which the reader passes over.

    They are compared as files of their own.
    """
    was_text: bool = False
    """Whether release 0.1.0 read it as text, so that rules and fingerprints may expect that."""
    largest: float = math.inf
    """In bytes, for a format that `was_text`. A larger file is read as text, in bounded memory."""
    since: int = 1
    """The generation of readers that brought it. An earlier fingerprint is met without it."""
    start: bytes = b""
    """A regular expression for the start of a file, where other formats share its suffixes."""
    packed: bool = False
    """Whether it is compressed by its nature, so that its reader takes it as it is."""
    claims_folder: str | None = None
    """A `module:function` of a folder with one of the `marks`, where that alone does not tell."""

    @property
    def installed(self) -> bool:
        """Whether the module that it needs is there."""
        return self.needs is None or find_spec(self.needs) is not None

    def load(self) -> Reader:
        """Import the reader and return it."""
        reader: Reader = pkgutil.resolve_name(self.read)
        return reader


def _in_package(function: str) -> str:
    return f"{__package__}.{function}"


_HDF5_EXTENT = _in_package("hdf5.extent:extent")
_ZIP_EXTENT = _in_package("io.archive:extent")
_IN_MEMORY = 128 << 20
_XML_STARTS = (
    b"<?xml",
    codecs.BOM_UTF8 + b"<?xml",
    codecs.BOM_UTF16_LE + "<?xml".encode("utf-16-le"),
    codecs.BOM_UTF16_BE + "<?xml".encode("utf-16-be"),
)

_BLANK = rb"(?:\xef\xbb\xbf)?\s*"
_ABOVE_FEATURES = _BLANK + rb"(?:(?:#|track |browser ).*(?:\n\s*|\Z))*+"


def _genomics(read: str, *suffixes: str, **details: Any) -> Format:
    """Return a format of records in text."""
    return Format(_in_package(f"genomics.{read}"), suffixes, was_text=True, since=3, **details)


def _on_pysam(read: str, *suffixes: str, **details: Any) -> Format:
    """Return one of htslib's binary formats."""
    known = _genomics(read, *suffixes, needs="pysam", extra="genomics", packed=True, **details)
    return replace(known, was_text=False)


BUILT_IN = {
    "checkpoint": Format(
        _in_package("own.checkpoint:read"),
        marks=("reprokit-job.json", "reprokit-round.json"),
        strays=_in_package("own.checkpoint:strays"),
    ),
    "fingerprint": Format(_in_package("own.fingerprint:read"), magic=(b'{"reprokit-fingerprint"',)),
    "value": Format(
        _in_package("own.golden_value:read"),
        magic=(b"reprokit-value\n",),
        extent=_in_package("own.golden_value:extent"),
    ),
    "netcdf3": Format(
        _in_package("netcdf.classic:read"),
        magic=(b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        needs="netCDF4",
        extra="netcdf",
        extent=_in_package("netcdf.classic_header:extent"),
    ),
    "netcdf4": Format(
        _in_package("netcdf.netcdf4:read"),
        (".nc", ".nc4"),
        (HDF5_MAGIC,),
        claims=_in_package("netcdf.netcdf4:claims"),
        extent=_HDF5_EXTENT,
    ),
    "zarr": Format(
        _in_package("zarr:read"),
        (".zarr",),
        marks=("zarr.json", ".zarray", ".zgroup"),
        needs="zarr",
        extra="zarr",
        strays=_in_package("zarr:strays"),
    ),
    "parquet": Format(
        _in_package("parquet:read"),
        (".parquet", ".pq"),
        (b"PAR1\x15",),
        needs="pyarrow",
        extra="parquet",
        extent=_in_package("parquet:extent"),
    ),
    "adios": Format(
        _in_package("adios.reader:read"),
        (".bp", ".bp4", ".bp5"),
        marks=("md.idx",),
        claims=_in_package("adios.files:claims"),
        companion=".dir",
        needs="adios2",
        extra="adios",
        strays=_in_package("adios.files:strays"),
    ),
    "vtk": Format(
        _in_package("meshes.vtk:read"),
        (".vtk", ".vtu"),
        (b"# vtk DataFile", b"<VTKFile", b"<?xml"),
        claims=_in_package("meshes.vtk:claims"),
        needs="vtkmodules",
        extra="vtk",
    ),
    "vtk-xml": Format(  # by their names, so that those which are cut short get the reader's error
        _in_package("meshes.vtk:read"),
        (
            ".vti",
            ".vtp",
            ".vtr",
            ".vts",
            ".pvtu",
            ".pvti",
            ".pvtp",
            ".pvtr",
            ".pvts",
            ".pvd",
            ".vtm",
        ),
        needs="vtkmodules",
        extra="vtk",
        start=_BLANK + rb"(?:<|\Z)",
        since=4,
    ),
    "hdf5": Format(
        _in_package("hdf5.reader:read"),
        (".h5", ".hdf5", ".he5", ".h5md"),
        (HDF5_MAGIC,),
        extent=_HDF5_EXTENT,
    ),
    "npy": Format(_in_package("npy:read"), (".npy",), (b"\x93NUMPY",)),
    "npz": Format(
        _in_package("npz:read"), (".npz",), claims=_in_package("npz:claims"), extent=_ZIP_EXTENT
    ),
    "torch": Format(
        _in_package("pickles.torch:read"),
        (".pt", ".pth"),
        claims=_in_package("pickles.torch:claims"),
        extent=_ZIP_EXTENT,
    ),
    "safetensors": Format(
        _in_package("safetensors:read"), (".safetensors",), claims=_in_package("safetensors:claims")
    ),
    "pickle": Format(
        _in_package("pickles.reader:read"),
        (".pkl", ".pickle"),
        claims=_in_package("pickles.reader:claims"),
    ),
    "joblib": Format(
        _in_package("pickles.joblib:read"),
        (".joblib",),
        (b"x\x01", b"x^", b"x\x9c", b"x\xda", b"]\0\0", b'\x04"M\x18'),  # zlib, LZMA and LZ4
        claims=_in_package("pickles.joblib:claims"),
        since=4,
    ),
    "distcp": Format(
        _in_package("pickles.distcp:read"),
        marks=(".metadata",),
        claims_folder=_in_package("pickles.distcp:claims"),
        strays=_in_package("pickles.distcp:strays"),
        since=4,
    ),
    "unpickle": Format(_in_package("pickles.reader:unpickle")),
    "csv": Format(_in_package("text.csv:read"), (".csv", ".tsv")),
    "toml": Format(_in_package("documents.toml:read"), (".toml",)),
    "json": Format(_in_package("documents.json:read"), (".json",)),
    "yaml": Format(_in_package("documents.yaml:read"), (".yaml", ".yml")),
    "jsonl": Format(
        _in_package("documents.json_lines:read"),
        (".jsonl", ".ndjson", ".jsonlines"),
        was_text=True,
        largest=_IN_MEMORY,
        since=2,
    ),
    "svg": Format(
        _in_package("figures.svg:read"),
        (".svg", ".svgz"),
        (b"<?xml", b"<svg", b"<!DOCTYPE svg"),
        claims=_in_package("figures.svg:claims"),
        was_text=True,
        largest=_IN_MEMORY,
        since=3,
    ),
    "xml": Format(
        _in_package("documents.xml:read"),
        (".xml",),
        _XML_STARTS,
        was_text=True,
        largest=_IN_MEMORY,
        since=2,
    ),
    "openfoam": Format(
        _in_package("openfoam.reader:read"),
        magic=(b"/*", b"//", b"FoamFile", b"\n", b"\r", codecs.BOM_UTF8),
        claims=_in_package("openfoam.header:claims"),
        was_text=True,
        since=2,
    ),
    "sam": _genomics(
        "sam:read",
        ".sam",
        ".dict",
        magic=(b"@HD\t", b"@SQ\t", b"@RG\t", b"@PG\t"),
        claims=_in_package("genomics.sam:claims"),
        start=_BLANK + rb"(?:@[A-Z]{2}\t|[^\t\n]+\t[0-9]+\t[^\t\n]+\t[0-9]+\t[0-9]+\t|\Z)",
    ),
    "bam": _on_pysam(
        "bam:read", ".bam", magic=(bgzf.MAGIC, b"BAM\1"), claims=_in_package("io.bgzf:is_bam")
    ),
    "cram": _on_pysam("bam:read", ".cram", magic=(b"CRAM\2", b"CRAM\3")),
    "vcf": _genomics(
        "vcf:read", ".vcf", ".gvcf", magic=(b"##fileformat=VCF",), start=_BLANK + rb"#"
    ),
    "bcf": _on_pysam(
        "bcf:read",
        ".bcf",
        magic=(bgzf.MAGIC, b"BCF\2"),
        claims=_in_package("io.bgzf:is_bcf"),
        start=rb"\x1f\x8b|\Z",
    ),
    "hts-index": _on_pysam(
        "index:read", ".bai", ".crai", ".csi", ".tbi", start=rb"\x1f\x8b|(?:BAI|CSI|TBI)\x01|\Z"
    ),
    "fasta": _genomics(
        "fasta:read",
        ".fa",
        ".fasta",
        ".fna",
        ".faa",
        ".ffn",
        ".fas",
        start=_BLANK + rb"(?:[>;]|\Z)",
    ),
    "fastq": _genomics("fastq:read", ".fq", ".fastq", start=_BLANK + rb"(?:@|\Z)"),
    "bed": _genomics(
        "features:read_bed",
        ".bed",
        ".bedgraph",
        ".bdg",
        ".narrowpeak",
        ".broadpeak",
        start=_ABOVE_FEATURES + rb"(?:(?:[ -~\t]*\n+)?[!-~]+[ \t]+[0-9]+[ \t]+[0-9]+(?!\S)|\Z)",
    ),
    "gff": _genomics(
        "features:read_gff",
        ".gff",
        ".gff3",
        ".gtf",
        start=_ABOVE_FEATURES + rb"(?:(?:[^\t\n]*\t){3}[0-9]+\t|\Z)",
    ),
    "png": Format(
        _in_package("figures.png:read"),
        (".png",),
        (b"\x89PNG\r\n\x1a\n",),
        needs="PIL",
        extra="figures",
        extent=_in_package("figures.png:extent"),
        start=rb"(?!GIF8|\xff\xd8)",  # other pictures are often misnamed so
        since=3,
    ),
    "pdf": Format(
        _in_package("figures.pdf:read"),
        (".pdf",),
        (b"%PDF-",),
        needs="pypdf",
        extra="figures",
        since=3,
    ),
    "fits": Format(
        _in_package("fits:read"),
        (".fits", ".fts"),
        (b"SIMPLE  =  ",),
        needs="astropy",
        extra="fits",
        extent=_in_package("fits:extent"),
        since=3,
    ),
    "zip": Format(
        _in_package("archives:read_zip"),
        (".zip",),
        claims=_in_package("archives:is_zip"),
        extent=_ZIP_EXTENT,
        since=3,
    ),
    "tar": Format(
        _in_package("archives:read_tar"),
        (".tar", ".tgz", ".tbz2", ".txz"),
        claims=_in_package("archives:is_tar"),
        since=3,
    ),
    "text": Format(_in_package("text.logs:read")),
    "bytes": Format(_in_package("io.raw:read")),
    "raw": Format(_in_package("io.raw:read_typed")),
    "fortran": Format(_in_package("fortran:read")),
}

_ARCHIVES = (BUILT_IN["zip"], BUILT_IN["tar"])
_COMPANIONS = {known.companion: known for known in BUILT_IN.values() if known.companion}


@cache
def _added() -> dict[str, Format]:
    """Load the formats that other packages offer through their entry points."""
    from importlib.metadata import entry_points

    added = {}
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            added[entry.name] = entry.load()
        except Exception as error:
            raise UsageError(f"the reader {entry.value} does not load: {explain(error)}") from error
        if not isinstance(added[entry.name], Format):
            raise UsageError(f"the reader {entry.value} must be a {__name__}.Format")
    return added


def named(name: str) -> Format:
    """Return the format of a name that a rule's `reader` gives, or raise a `UsageError`."""
    if known := BUILT_IN.get(name) or _added().get(name):
        return known
    raise UsageError(f"unknown reader {name!r}; {suggest(name, [*BUILT_IN, *_added()])}")


def check_readers(rules: Iterable[Rule]) -> None:
    """Raise a `UsageError` if a rule names a reader that does not exist."""
    for rule in rules:
        if name := rule.get("reader"):
            named(name)


def recognise(path: Path, readers: int = READERS) -> Format | None:
    """Return the format of a file or folder, or None for a plain folder.

    The content decides first and then the name, so that a damaged file gets its reader's error.
    The formats that came after the generation `readers` are passed over.
    """

    def formats() -> Iterator[Format]:
        return (known for known in _all_formats() if known.since <= readers)

    if path.is_dir():
        return next((known for known in formats() if _takes_folder(known, path)), None)
    with path.open("rb") as file:
        head = file.read(_HEAD)
    for known in formats():
        if _has_magic(known, path, head):
            return known
    text, suffix = looks_like_text(head), path.suffix.lower()
    by_name = (known for known in formats() if _is_named_so(known, suffix, head))
    for known in formats():
        if not (text or known.magic) and _claims(known, path, head):
            # A format whose name the file has may be an archive by its design.
            return next(by_name, known) if known in _ARCHIVES else known
    if found := next(by_name, None):
        return found
    if hdf5_start(path) is not None:
        return BUILT_IN["hdf5"]
    return BUILT_IN["text" if text else "bytes"]


def stays_packed(path: Path, settings: Settings) -> bool:
    """Tell whether a file goes to a reader that undoes its compression itself."""
    if settings.reader:
        asked = named(settings.reader)
        return asked.packed and asked.installed
    with path.open("rb") as file:
        head = file.read(_HEAD)
    suffix = path.suffix.lower()
    return any(
        (_has_magic(known, path, head) or _is_named_so(known, suffix, head)) and known.installed
        for known in BUILT_IN.values()
        if known.packed and known.since <= settings.readers
    )


def companion(path: Path) -> Path | None:
    """Return the folder beside a file that is part of it, as `out.bp.dir` is of `out.bp`."""
    for ending, known in _COMPANIONS.items():
        if os.path.isdir(folder := f"{path}{ending}"):
            return Path(folder) if path.is_file() and recognise(path) is known else None
    return None


def is_companion(name: str, entries: Mapping[str, Path]) -> bool:
    """Tell whether one of a folder's entries, which are given by name, is part of another."""
    for ending in _COMPANIONS:
        if name.endswith(ending) and (owner := entries.get(name.removesuffix(ending))):
            return companion(owner) is not None
    return False


def hdf5_start(path: Path) -> int | None:
    """Find where HDF5 starts in a file: at 0 or, after a user block, a power of two from 512 on."""
    with path.open("rb", buffering=0) as file:
        for start in (0, *(1 << power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(start)
            if file.read(len(HDF5_MAGIC)) == HDF5_MAGIC:
                return start
    return None


def _has_magic(known: Format, path: Path, head: bytes) -> bool:
    return head.startswith(known.magic) and (not known.claims or _claims(known, path, head))


def _is_named_so(known: Format, suffix: str, head: bytes) -> bool:
    if suffix not in known.suffixes:
        return False
    if known.start and (wide := wide_encoding(head)):
        head = head.decode(wide, errors="replace").encode()
    head = head.replace(b"\r", b"\n")
    whole_lines = head.rpartition(b"\n")[0] if len(head) == _HEAD else b""
    return bool(re.match(known.start, whole_lines or head))


def _takes_folder(known: Format, path: Path) -> bool:
    named_so = bool(known.marks) and path.suffix.lower() in known.suffixes
    is_marked = any((path / mark).is_file() for mark in known.marks)
    if is_marked and known.claims_folder:
        return bool(pkgutil.resolve_name(known.claims_folder)(path))
    return named_so or is_marked


def _claims(known: Format, path: Path, head: bytes) -> bool:
    return bool(known.claims and pkgutil.resolve_name(known.claims)(path, head))


def _all_formats() -> Iterator[Format]:
    # Other packages are sought last: listing them takes as long as a small comparison.
    yield from BUILT_IN.values()
    yield from _added().values()
