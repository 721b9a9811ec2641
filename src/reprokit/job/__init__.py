"""Runs Python jobs that checkpoint each round, and give the same bits on any ranks and threads."""

from reprokit.core.objects import NotReproducible
from reprokit.job.job import Job
from reprokit.job.loading import load
from reprokit.job.marks import Constant, Distributed, External
from reprokit.job.sums import dot, sum
from reprokit.job.units import Unit, Units, leafwise
from reprokit.job.world import share, world

__all__ = [
    "Constant",
    "Distributed",
    "External",
    "Job",
    "NotReproducible",
    "Unit",
    "Units",
    "dot",
    "leafwise",
    "load",
    "share",
    "sum",
    "world",
]
