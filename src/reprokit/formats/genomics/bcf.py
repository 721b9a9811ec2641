"""Reads BCF with pysam, as the lines of VCF that it stands for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pysam

from reprokit.core.rules import Settings
from reprokit.core.tree import Tree
from reprokit.formats.genomics import htslib, vcf
from reprokit.formats.genomics.cells import MISSING
from reprokit.formats.genomics.source import in_batches

_QUAL = list(vcf.COLUMNS).index("QUAL")


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    """Return a table of the variants."""
    with htslib.guarded(), opened(path) as file:
        return vcf.from_lines(in_batches(_lines(file), len), settings, resources)


def opened(path: Path, **options: Any) -> AbstractContextManager[Any]:
    """Open a BCF or VCF file."""
    return htslib.closing(pysam.VariantFile(str(path.absolute()), **options))


def _lines(file: Any) -> Iterator[str]:
    """Yield the lines of VCF, with all the digits of each float."""
    yield from filter(None, str(file.header).split("\n"))
    in_info, in_samples = _floats(file.header.info), _floats(file.header.formats)
    for variant in file:
        cells = str(variant).removesuffix("\n").split("\t")
        cells[_QUAL] = _printed(variant.qual)
        entries = (entry.partition("=") for entry in cells[vcf.INFO].split(";"))
        cells[vcf.INFO] = ";".join(
            name + sign + (_printed(variant.info[name]) if sign and name in in_info else value)
            for name, sign, value in entries
        )
        names = cells[vcf.FORMAT].split(":") if len(cells) > vcf.FORMAT else []
        if in_samples.intersection(names):
            for column, sample in enumerate(variant.samples.values(), vcf.FORMAT + 1):
                cells[column] = ":".join(
                    _printed(sample[name]) if name in in_samples else value
                    for name, value in zip(names, cells[column].split(":"), strict=True)
                )
        yield "\t".join(cells)


def _floats(declarations: Any) -> set[str]:
    return {name for name, declared in declarations.items() if declared.type == "Float"}


def _printed(value: float | tuple[float | None, ...] | None) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_printed, value)) or MISSING
    return MISSING if value is None else htslib.in_full(value)
