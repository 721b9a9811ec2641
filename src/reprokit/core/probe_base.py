"""The base of what a check inside a process adds to a result.

It stands apart from `probe_details`, which a plain diff need not take the time to import.
"""

from __future__ import annotations

from typing import ClassVar

from reprokit.core.stored import Stored


class ProbeDetails(Stored):
    """What one kind of check adds. In JSON its fields stand beside those of the result."""

    kind: ClassVar[str]
    is_diagnosable: ClassVar[bool] = False
    """Whether the findings are those of a plain comparison, which a diagnosis can explain."""
