"""Loads a shadow's `Totals` that release 0.1.0 pickled. Nothing but those pickles imports this.

They name `Totals` and `_Place` in this module, and `Sample` in `reprokit.core.deviation`. Their
findings hold dicts where there are records now.
"""

from __future__ import annotations

import sys
from dataclasses import fields, replace
from typing import Any

from reprokit.core.finding import Clues, Finding, Histogram, Picture
from reprokit.core.numerics import deviation
from reprokit.probes.shadow import totals

# A pickle names `Totals` before anything inside it, so this is in place when `Sample` is looked up.
sys.modules.setdefault("reprokit.core.deviation", deviation)

_Place = totals.PlaceTotal
_RECORDS = {"histogram": Histogram, "clues": Clues, "picture": Picture}


class Totals(totals.Totals):
    """Totals whose findings are brought up to date as they are unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.places = {
            path: place._replace(finding=_with_records(place.finding))
            for path, place in self.places.items()
        }


def _with_records(finding: Finding) -> Finding:
    """Return the finding with a record in place of each dict of evidence, and every field."""
    records: dict[str, Any] = {
        one.name: None for one in fields(Finding) if not hasattr(finding, one.name)
    }
    for name, record_type in _RECORDS.items():
        stored = getattr(finding, name)
        if isinstance(stored, dict):
            records[name] = record_type(**stored)
    return replace(finding, **records)
