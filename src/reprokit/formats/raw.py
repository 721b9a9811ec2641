"""Files of no known format, as their bytes."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from reprokit.core.blocks import Block
from reprokit.core.rules import Settings
from reprokit.core.tree import Array, Tree, Values


def read(path: Path, settings: Settings, resources: ExitStack) -> Tree:
    file = resources.enter_context(path.open("rb"))

    def read_block(block: Block) -> Values:
        file.seek(block.start)
        return np.frombuffer(file.read(block.stop - block.start), dtype=np.uint8)

    warning = None if settings.reader else "format unknown, so compared as bytes with no tolerance"
    return Array((path.stat().st_size,), "byte", read_block, warning=warning)
