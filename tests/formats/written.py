"""Pairs of files with given content."""

import itertools
import json
import tracemalloc

import reprokit
from reprokit import formats
from reprokit.core.compare.comparer import Comparer
from reprokit.formats.own import fingerprint

_names = itertools.count()


def write(folder, content, suffix):
    path = folder / f"{next(_names)}{suffix}"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def differ(folder, suffix):
    """A `reprokit.diff` of contents. With one, that is on both sides."""

    def diff(reference, candidate=None, **options):
        sides = reference, reference if candidate is None else candidate
        return reprokit.diff(*(write(folder, side, suffix) for side in sides), **options)

    return diff


def refusal(result):
    """The message of a result that is an error and nothing else."""
    assert result.verdict == "error"
    return " ".join(finding.message for finding in result.findings)


def peak_memory(function, *arguments):
    """The function's result, and the most bytes that Python and NumPy held for it."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def hashes(path):
    """All that is compared of a file, as the text of its fingerprint."""
    return json.dumps(fingerprint.stored(*Comparer(()).fingerprint(formats.at(path))))
