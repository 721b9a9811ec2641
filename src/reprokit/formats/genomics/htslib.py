"""What the readers that use pysam share. htslib is kept quiet, and off the network."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pysam

from reprokit.core.errors import ReadError

_REMOTE = re.compile(r"(?:^|:)(?:URL=)?[A-Za-z][-+.\w]*:+//[^/:]*(?::+[0-9]+)?[^:]*")
"""An address among the entries of `REF_PATH`, which colons separate."""


@contextmanager
def guarded() -> Iterator[None]:
    """Turn htslib's errors into a `ReadError`, and let it seek references only in local folders."""
    verbosity, search_path = pysam.set_verbosity(0), os.environ.get("REF_PATH")
    os.environ["REF_PATH"] = _REMOTE.sub("", search_path or "").strip(":") or os.devnull
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        raise ReadError(f"it is damaged or cut short ({error}); write it again") from None
    finally:
        pysam.set_verbosity(verbosity)
        if search_path is None:
            del os.environ["REF_PATH"]
        else:
            os.environ["REF_PATH"] = search_path


@contextmanager
def closing(file: Any) -> Iterator[Any]:
    """Close a file of pysam's. That fails once more after a read has failed, for no new cause."""
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def in_full(value: float) -> str:
    """Print a float32 with all its digits. htslib prints only six."""
    return str(np.float32(value))
