"""The variables through which an audit and a `reprokit.job` communicate."""

from dataclasses import dataclass

RUN = "REPROKIT_RUN"
"""The run's folder. Every process of the run inherits it, also one that leaves its parent."""
REPORT = "REPROKIT_REPORT"
"""A file to which a job adds its `JobReport`, as a line of JSON."""
FROM, ROUND, UNTIL = "REPROKIT_FROM", "REPROKIT_ROUND", "REPROKIT_UNTIL"
"""Resume from this earlier run's folder at this round, and stop after that one."""
TWIN_OF, TWIN_IN = "REPROKIT_TWIN_OF", "REPROKIT_TWIN_IN"
"""Be the serial twin of the job with this folder of checkpoints, and write them to that one."""


@dataclass(frozen=True)
class JobReport:
    """How a job really ran."""

    size: int
    threads: int
    threaded: bool
    """Whether it gave its threads any work."""
    resumed: int | None
    """The round at which it resumed."""
