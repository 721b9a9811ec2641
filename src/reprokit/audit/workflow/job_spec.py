"""How the plan reaches Snakemake's jobs, and how Snakemake learns what is out of date.

Each job's first input is a file with its order. Whenever the workflow is read, an order whose
product still holds is dated long ago, and any other is dated now and given a new token. An order
names the tokens of the products that it builds on, so staleness spreads downstream, and a job can
tell that it was handed the products that were meant.
"""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reprokit import own_files
from reprokit.audit.model import Work, digest
from reprokit.core.errors import UsageError
from reprokit.core.result import Json

FOLDER = Path(".snakemake", "reprokit")
CONFIG = "REPROKIT_CONFIG"
"""Names the config, for `reprokit audit`: Snakemake reads fewer encodings than people save."""
INVOCATION = "REPROKIT_INVOCATION"
"""Tells the runs made for this start of the workflow from those that it reuses."""
OUTCOME = "REPROKIT_OUTCOME"
"""Names a file to which the gate adds what it found, for `reprokit audit` to read."""
PASSED = "passed"


@dataclass(frozen=True)
class Order:
    rule: str
    product: Path
    work: Work
    needs: Mapping[Path, str]
    """The products that it builds on, with their tokens."""
    own: tuple[str, ...]
    """The config files and the results."""
    digest: str
    token: str

    @property
    def seal(self) -> Json:
        """What its product carries under `order`."""
        return {"digest": self.digest, "token": self.token}

    def load_needs(self) -> dict[Path, Json]:
        return {path: product(path, token) for path, token in self.needs.items()}


def path_of(product: Path) -> Path:
    return (FOLDER / digest(str(product))[:24]).absolute()


def load(path: Path) -> Order:
    order: Order = pickle.loads(path.read_bytes())
    return order


def place(order: Order, *, holds: bool) -> None:
    path = path_of(order.product)
    draft = own_files.draft_of(path)
    draft.write_bytes(pickle.dumps(order))
    # Later than the product even if that was written by a clock that runs ahead.
    made = order.product.stat().st_mtime if order.product.exists() else 0
    moment = 1.0 if holds else max(time.time() - 1, made + 0.001)
    os.utime(draft, (moment, moment))
    draft.replace(path)


def read(path: Path) -> Json | None:
    """A product, if it is there and whole."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) and "order" in record else None


def current(path: Path) -> Json:
    """The product of the order that stands for it now."""
    return product(path, load(path_of(path)).token)


def product(path: Path, token: str) -> Json:
    record = read(path)
    if record is None or record["order"]["token"] != token:
        raise UsageError(f"{path} is out of date; run again, and leave Snakemake's triggers on")
    return record
