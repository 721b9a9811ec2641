"""Small files of the kinds that pipelines write."""

import zlib

import pytest


def convert(text, path, **options):
    """Have htslib write the text of SAM or VCF in the format that the path's suffix names."""
    pysam = pytest.importorskip("pysam")
    source = path.with_name(f"{path.name}.txt")
    source.write_text(text)
    kind = pysam.VariantFile if path.suffix == ".bcf" else pysam.AlignmentFile
    mode = "wc" if path.suffix == ".cram" else "wb"
    with kind(str(source)) as plain, kind(str(path), mode, header=plain.header, **options) as file:
        for record in plain:
            file.write(record)
    source.unlink()
    return path


def pdf(drawing, *, first=1, packed=True, page="", **info):
    """One page. Its objects are numbered from `first`, and `page` has further entries for it."""
    data = zlib.compress(drawing.encode()) if packed else drawing.encode()
    stream = f"<< /Length {len(data)} {'/Filter /FlateDecode' if packed else ''} >>\nstream\n"
    root, pages, one, contents, notes = (f"{first + i} 0 R" for i in range(5))
    objects = [
        f"<< /Type /Catalog /Pages {pages} >>".encode(),
        f"<< /Type /Pages /Kids [{one}] /Count 1 /MediaBox [0 0 99 99] >>".encode(),
        f"<< /Type /Page /Parent {pages} /Contents {contents} {page} >>".encode(),
        stream.encode() + data + b"\nendstream",
        f"<< {' '.join(f'/{name} ({note})' for name, note in info.items())} >>".encode(),
    ]
    content, table = b"%PDF-1.4\n", f"xref\n0 1\n0000000000 65535 f \n{first} 5\n"
    for number, body in enumerate(objects, first):
        table += f"{len(content):010} 00000 n \n"
        content += f"{number} 0 obj\n".encode() + body + b"\nendobj\n"
    trailer = f"trailer\n<< /Size {first + 5} /Root {root} /Info {notes} >>\n"
    return content + f"{table}{trailer}startxref\n{len(content)}\n%%EOF\n".encode()
