"""One small table, written in every format by that format's usual writer."""
# ruff: noqa: E501

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from formats.pipeline_files import convert, pdf

from reprokit.core.compare.comparer import Comparer
from reprokit.core.objects import to_tree
from reprokit.formats.own import fingerprint, golden_value
from reprokit.job import Job


@dataclass(frozen=True)
class Table:
    columns: dict[str, np.ndarray]
    notes: dict[str, str]
    """What becomes attributes, comments or the like."""

    @property
    def rows(self):
        return np.stack(list(self.columns.values()), axis=1)

    @property
    def arrays(self):
        return {**self.columns, "notes": self.notes}

    @property
    def plain(self):
        return {name: x.tolist() for name, x in self.columns.items()} | {"notes": self.notes}


@dataclass(frozen=True)
class Writer:
    reader: str
    """The name of the built-in format."""
    suffix: str
    write: Callable[[Path, Table], object]
    keeps_notes: bool = True
    keeps_names: bool = True
    rule: dict[str, str] = field(default_factory=dict)


def content(make):
    def write(path, table):
        made = make(table)
        path.write_bytes(made.encode() if isinstance(made, str) else made)

    return write


def hdf5(compression=None, **options):
    def write(path, table):
        with h5py.File(path, "w", **options) as file:
            file.attrs.update(table.notes)
            for name, values in table.columns.items():
                file.create_dataset(name, data=values, compression=compression)

    return write


def netcdf(kind, unlimited=False):
    def write(path, table):
        with pytest.importorskip("netCDF4").Dataset(path, "w", format=kind) as file:
            file.setncatts(table.notes)
            file.createDimension("row", None if unlimited else len(table.rows))
            for name, values in table.columns.items():
                file.createVariable(name, "f8", ("row",))[:] = values

    return write


def zarr(version, **options):
    def write(path, table):
        group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=version)
        group.attrs.update(table.notes)
        for name, values in table.columns.items():
            group.create_array(name, data=values, chunks=(3,), **options)

    return write


def parquet(**options):
    def write(path, table):
        arrow, files = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        files.write_table(arrow.table(table.columns, metadata=table.notes), path, **options)

    return write


def adios(engine):
    def write(path, table):
        adios2 = pytest.importorskip("adios2")
        owner = adios2.Adios()
        (settings := owner.declare_io("writer")).set_engine(engine)
        with adios2.Stream(settings, str(path), "w") as stream:
            for name, values in table.columns.items():
                stream.write(name, values.copy(), [len(values)], [0], [len(values)])
            for name, note in table.notes.items():
                stream.write_attribute(name, note)

    return write


def vtk(kind, **options):
    def write(path, table):
        pytest.importorskip("vtkmodules")
        meshio, count = pytest.importorskip("meshio"), len(table.rows)
        points = np.arange(3.0 * count).reshape(count, 3)
        lines = [[i, i + 1] for i in range(count - 1)]
        mesh = meshio.Mesh(points, [("line", lines)], point_data=dict(table.columns))
        getattr(meshio, kind).write(path, mesh, **options)

    return write


def vtk_series(path, table):
    vtk("vtu")(path.with_name("step.vtu"), table)
    listed = '<Collection><DataSet timestep="0" file="step.vtu"/></Collection>'
    path.write_text(f'<VTKFile type="Collection">{listed}</VTKFile>\n')


def vtk_image(table):
    """After a blank line, so that only its name tells what it is."""
    arrays = (
        f'<DataArray type="Float64" Name="{name}">{" ".join(map(str, x))}</DataArray>'
        for name, x in table.columns.items()
    )
    piece = f'<Piece Extent="1 {len(table.rows)} 0 0 0 0"><PointData>{"".join(arrays)}</PointData></Piece>'
    return f'\n<VTKFile type="ImageData"><ImageData>{piece}</ImageData></VTKFile>\n'


def xdmf(path, table):
    hdf5()(path.with_name("heavy.h5"), table)
    path.write_text('<Xdmf><DataItem Format="HDF">heavy.h5:/a</DataItem></Xdmf>\n')


def checkpoint(path, table):
    job = Job(0, folder=path, threads=1)
    job.resume(table.arrays)
    assert list(job.rounds()) == []


def saved(save):
    def make(table):
        save(file := io.BytesIO(), table)
        return file.getvalue()

    return content(make)


def tensors(table):
    torch = pytest.importorskip("torch")
    return {name: torch.tensor(values) for name, values in table.columns.items()}


def torch_file(**options):
    def save(file, table):
        pytest.importorskip("torch").save({**tensors(table), **table.notes}, file, **options)

    return saved(save)


def joblib(compress):
    return lambda path, table: pytest.importorskip("joblib").dump(table.arrays, path, compress)


def distcp(path, table):
    state = {**tensors(table), **table.notes}
    with warnings.catch_warnings(action="ignore"):  # that there is no process group
        pytest.importorskip("torch.distributed.checkpoint").save(state, checkpoint_id=path)


def safetensors(table):
    columns = {name: values.copy() for name, values in table.columns.items()}
    return pytest.importorskip("safetensors.numpy").save(columns, table.notes)


def records(table):
    return np.rec.fromarrays(list(table.columns.values()), names=list(table.columns))


def delimited(table, delimiter=","):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerows([table.columns, *table.rows.tolist()])
    return text.getvalue() + comments(table)


def json_lines(table):
    return "".join(f"{json.dumps(line)}\n" for line in [table.notes, *named_rows(table)])


def xml_lists(table):
    notes = " ".join(f'{name}="{note}"' for name, note in table.notes.items())
    lists = (f"<{name}>{' '.join(map(str, x))}</{name}>\n" for name, x in table.columns.items())
    return f"<run {notes}>\n{''.join(lists)}</run>\n"


def xml_rows(table):
    notes = "".join(f"<{name}>{note}</{name}>\n" for name, note in table.notes.items())
    cells = (zip(table.columns, row, strict=True) for row in table.rows.tolist())
    rows = ("<row " + " ".join(f'{name}="{x}"' for name, x in row) + "/>\n" for row in cells)
    return f'<?xml version="1.0"?>\n<run>\n{notes}{"".join(rows)}</run>\n'


def openfoam(binary):
    def field(name, values):
        listed = values.tobytes() if binary else " ".join(map(str, values)).encode()
        return f"{name} nonuniform List<scalar> {len(values)}(".encode() + listed + b");\n"

    def make(table):
        header = f"FoamFile {{ format {'binary' if binary else 'ascii'}; class dictionary; }}\n"
        notes = "".join(f"{name} {note};\n" for name, note in table.notes.items())
        return (header + notes).encode() + b"".join(
            map(field, *zip(*table.columns.items(), strict=True))
        )

    return make


def toml(table):
    entries = {name: x.tolist() for name, x in table.columns.items()} | table.notes
    return "".join(f"{name} = {json.dumps(entry)}\n" for name, entry in entries.items())


def fortran(table):
    marker = struct.pack("<i", 8 * len(table.rows))
    return b"".join(marker + values.tobytes() + marker for values in table.columns.values())


def digests(table):
    tree = fingerprint.stored(*Comparer(()).fingerprint(to_tree(table.arrays)))
    return fingerprint.as_text({"": tree}, {})


def compressed(module):
    return content(lambda table: module.compress(json.dumps(table.plain).encode()))


def named_rows(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows.tolist()]


def sam(table, type="f"):
    """Without a reference, so that CRAM needs none. As `Z`, BAM keeps all of a float64's digits."""
    lines = [
        "@HD\tVN:1.6",
        "@SQ\tSN:c\tLN:99",
        *(f"@CO\t{name} {note}" for name, note in table.notes.items()),
    ]
    for row in named_rows(table):
        tags = "\t".join(f"x{name}:{type}:{x}" for name, x in row.items())
        lines.append(f"r\t4\t*\t0\t0\t*\t*\t0\t0\tAC\tFF\t{tags}")
    return "\n".join(lines) + "\n"


def vcf(table, type="Float"):
    lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=c>",
        *(f"##{name}={note}" for name, note in table.notes.items()),
    ]
    lines += [f'##INFO=<ID={name},Number=1,Type={type},Description="">' for name in "abcdz"]
    lines.append("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO")
    lines += [f"c\t5\t.\tA\tC\t.\t.\t{as_pairs(row, ';')}" for row in named_rows(table)]
    return "\n".join(lines) + "\n"


def as_pairs(row, separator):
    return separator.join(f"{name}={x}" for name, x in row.items())


def by_htslib(path, table):
    convert(vcf(table, "String") if path.suffix == ".bcf" else sam(table, "Z"), path)


def bam_index(path, table):
    by_htslib(path.with_suffix(""), table)
    pytest.importorskip("pysam").index(str(path.with_suffix("")))


def comments(table, start="#"):
    return "".join(f"{start} {name} is {note}\n" for name, note in table.notes.items())


def fasta(table):
    return comments(table, ";") + "".join(
        f">r {as_pairs(row, ' ')}\nAC\n" for row in named_rows(table)
    )


def fastq(table):
    return "".join(f"@r {as_pairs(row, ' ')}\nAC\n+\nFF\n" for row in named_rows(table))


def bed(table):
    rows = [
        ["#chrom", "start", "end", *table.columns],
        *(["c", 1, 2, *row] for row in table.rows.tolist()),
    ]
    return comments(table) + "".join("\t".join(map(str, row)) + "\n" for row in rows)


def gff(table):
    return comments(table) + "".join(
        f"c\t.\tgene\t1\t2\t.\t+\t.\t{as_pairs(row, ';')}\n" for row in named_rows(table)
    )


def png(file, table):
    info = pytest.importorskip("PIL.PngImagePlugin").PngInfo()
    for name, note in table.notes.items():
        info.add_text(name, note)
    pytest.importorskip("PIL.Image").fromarray(table.rows.view(np.uint8)).save(
        file, "PNG", pnginfo=info
    )


def drawing(table):
    operations = (f"/{name} {' '.join(map(str, x))} l\n" for name, x in table.columns.items())
    return pdf("".join(operations), **table.notes)


def fits(file, table):
    library = pytest.importorskip("astropy.io.fits")
    library.BinTableHDU(records(table), library.Header(table.notes)).writeto(file)


def zipped(file, table):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run/table.csv", delimited(table))


def tarred(file, table):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        member, data = tarfile.TarInfo("run/table.csv"), delimited(table).encode()
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))


BARE = {"keeps_notes": False, "keeps_names": False}
FLOATS = {"dtype": "float64"}
OLD_TORCH = {"_use_new_zipfile_serialization": False}

# fmt: off
WRITERS = {
    "hdf5": Writer("hdf5", ".h5", hdf5()),
    "hdf5, latest, gzip": Writer("hdf5", ".h5", hdf5("gzip", libver="latest")),
    "hdf5, user block": Writer("hdf5", ".dat", hdf5(userblock_size=512)),
    "netcdf3": Writer("netcdf3", ".nc", netcdf("NETCDF3_CLASSIC")),
    "netcdf3, records": Writer("netcdf3", ".nc", netcdf("NETCDF3_64BIT_DATA", unlimited=True)),
    "netcdf4": Writer("netcdf4", ".nc", netcdf("NETCDF4")),
    "zarr 2": Writer("zarr", ".zarr", zarr(2)),
    "zarr 3": Writer("zarr", ".zarr", zarr(3)),
    "zarr 3, shards": Writer("zarr", ".zarr", zarr(3, shards=(6,), compressors=None)),
    "parquet": Writer("parquet", ".parquet", parquet(compression=None, use_dictionary=False)),
    "parquet, indexes": Writer("parquet", ".parquet", parquet(row_group_size=3, write_page_index=True)),
    "bp3": Writer("adios", ".bp", adios("BP3")),
    "bp4": Writer("adios", ".bp", adios("BP4")),
    "bp5": Writer("adios", ".bp", adios("BP5")),
    "vtk, ascii": Writer("vtk", ".vtk", vtk("vtk", binary=False, fmt_version="4.2"), keeps_notes=False),
    "vtk, binary": Writer("vtk", ".vtk", vtk("vtk"), keeps_notes=False),
    "vtu": Writer("vtk", ".vtu", vtk("vtu"), keeps_notes=False),
    "vti": Writer("vtk-xml", ".vti", content(vtk_image), keeps_notes=False),
    "pvd": Writer("vtk", ".pvd", vtk_series, keeps_notes=False),
    "xdmf": Writer("text", ".xdmf", xdmf),
    "npy": Writer("npy", ".npy", saved(lambda file, table: np.save(file, records(table))), keeps_notes=False),
    "npz": Writer("npz", ".npz", saved(lambda file, table: np.savez(file, **table.columns, **table.notes))),
    "npz, compressed": Writer("npz", ".npz", saved(lambda file, table: np.savez_compressed(file, **table.columns, **table.notes))),
    "torch": Writer("torch", ".pt", torch_file()),
    "torch, old": Writer("torch", ".pt", torch_file(**OLD_TORCH)),
    "safetensors": Writer("safetensors", ".safetensors", content(safetensors)),
    "pickle": Writer("pickle", ".pkl", content(lambda table: pickle.dumps(table.arrays))),
    "pickle, plain": Writer("pickle", ".pkl", content(lambda table: pickle.dumps(table.plain, 4))),
    "pickle, from joblib": Writer("pickle", ".joblib", joblib(0)),
    "joblib": Writer("joblib", ".joblib", joblib(3)),
    "distcp": Writer("distcp", "", distcp),
    "unpickle": Writer("unpickle", ".pkl", content(lambda table: pickle.dumps(table.plain)), rule={"reader": "unpickle"}),
    "checkpoint": Writer("checkpoint", "", checkpoint),
    "fingerprint": Writer("fingerprint", ".json", content(digests)),
    "value": Writer("value", ".h5", content(lambda table: golden_value.as_bytes(table.arrays))),
    "csv": Writer("csv", ".csv", content(delimited)),
    "tsv": Writer("csv", ".tsv", content(lambda table: delimited(table, "\t"))),
    "text": Writer("text", ".txt", content(lambda table: delimited(table, " "))),
    "text with tabs": Writer("text", ".txt", content(lambda table: delimited(table, "\t"))),
    "json lines": Writer("jsonl", ".jsonl", content(json_lines)),
    "json lines as text": Writer("text", ".jsonl", content(json_lines), rule={"reader": "text"}),
    "xml, lists": Writer("xml", ".xml", content(xml_lists)),
    "xml, rows": Writer("xml", ".out", content(xml_rows)),
    "openfoam, ascii": Writer("openfoam", "", content(openfoam(binary=False))),
    "openfoam, binary": Writer("openfoam", "", content(openfoam(binary=True))),
    "json": Writer("json", ".json", content(lambda table: json.dumps(table.plain))),
    "yaml": Writer("yaml", ".yaml", content(lambda table: yaml.safe_dump(table.plain))),
    "toml": Writer("toml", ".toml", content(toml)),
    "sam": Writer("sam", ".sam", content(sam)),
    "bam": Writer("bam", ".bam", by_htslib),
    "cram": Writer("cram", ".cram", by_htslib),
    "bam's index": Writer("hts-index", ".bam.bai", bam_index),
    "vcf": Writer("vcf", ".vcf", content(vcf)),
    "bcf": Writer("bcf", ".bcf", by_htslib),
    "fasta": Writer("fasta", ".fa", content(fasta)),
    "fastq": Writer("fastq", ".fq", content(fastq), keeps_notes=False),
    "bed": Writer("bed", ".bed", content(bed)),
    "gff": Writer("gff", ".gff3", content(gff)),
    "png": Writer("png", ".png", saved(png), keeps_names=False),
    "svg": Writer("svg", ".svg", content(lambda table: xml_rows(table).replace("run>", "svg>"))),
    "pdf": Writer("pdf", ".pdf", content(drawing)),
    "fits": Writer("fits", ".fits", saved(fits)),
    "zip": Writer("zip", ".zip", saved(zipped)),
    "tar": Writer("tar", ".tgz", saved(tarred)),
    "gzip": Writer("json", ".json.gz", compressed(gzip)),
    "bzip2": Writer("json", ".json.bz2", compressed(bz2)),
    "xz": Writer("json", ".json.xz", compressed(lzma)),
    "bytes": Writer("bytes", ".bin", content(lambda table: b"\1" + table.rows.tobytes()), **BARE),
    "raw": Writer("raw", ".bin", content(lambda table: table.rows.tobytes()), **BARE, rule={"reader": "raw", **FLOATS}),
    "fortran": Writer("fortran", ".bin", content(fortran), **BARE, rule={"reader": "fortran", **FLOATS}),
}
# fmt: on
