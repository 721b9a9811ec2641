"""The path under which pickles of the first release name `Totals`."""

from reprokit.probes.shadow.totals import Totals

__all__ = ["Totals"]
