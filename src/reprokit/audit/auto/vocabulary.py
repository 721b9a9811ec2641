"""The words with which programs label their bookkeeping. None is particular to one program."""

from __future__ import annotations

import re

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+|[%/]")


def words_of(text: str) -> str:
    """Return a label as lower-case words with one blank between them: `wallTime_s` has three."""
    return " ".join(_WORD.findall(_CAMEL.sub(" ", text))).lower()


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\S)(?:{words})(?!\S)")


def _ending_in(words: str) -> re.Pattern[str]:
    """Match a label whose subject is one of these: only a unit or a small word may follow it."""
    fillers = "of|is|was|in|at|up|to|now|so|far|total|used|time|spent|[mnu]?s|secs?|seconds|min|%"
    return re.compile(rf"(?<!\S)(?:{words})(?: (?:{fillers}))*$")


_WORKERS = (
    "n?ranks?|n?procs?|n?process(?:es|ors?)?|n?threads?|n?tasks?|n?cpus?|n?cores?|workers?|"
    "n?pes?|np"
)
WORKERS = _any_of(
    rf"{_WORKERS}|\w*(?:mpi|rank|proc|thread)s?|n?t?omp|open ?mp|(?:world|comm) size|"
    "(?:sub)?domains|partitions|n(?:um)? ?jobs"
)
GRID = _any_of("parallel|parallelization|decomposition|topology|(?:mpi|process(?:or)?) grid")
HOST = _any_of("host|hostname|machine|node|on")
PROCESS_ID = _ending_in("pid|ppid|tid|(?:process|thread|job) ?id")
BUILT = _any_of(r"built|build|compil\w+")
MEMORY = _any_of(
    r"mem|memory|d?ram|rss|maxrss|vmem|vm ?hwm|heap|stack|pages|swap|resident|virtual|alloc\w*|"
    "peak|(?:program|process) size"
)
MEMORY_ITSELF = _ending_in(
    r"(?:mem|memory|ram|rss|maxrss|heap)(?: (?:usage|use|peak|size|allocat\w+|min|avg|max|/))*"
    r"(?: (?:[kmg]i? ?b|[kmg]?bytes))?"
)
MOST_BYTES = re.compile(r"(?:max|maximum|peak) (?:\w+ ){0,2}(?:[kmg]i? ?b|[kmg]?bytes)")
IN_USE = _any_of(r"rss|maxrss|usage|used?|peak|max\w*|allocat\w+|[kmg]i? ?b|[kmg]?bytes")

_CLOCKS = "cputime|walltime|wallclock|(?:wall|cpu) (?:clock|time)|clock ?time"
CLOCK = _ending_in(rf"{_CLOCKS}|cpu|(?:^t |^time |^)wall")
CLOCK_IN_FULL = _any_of(_CLOCKS)
CLOCK_BESIDE_A_UNIT = _any_of(rf"{_CLOCKS}|cpu|wall(?= (?:s|secs?|seconds)$|$)")
ELAPSED = _any_of(r"elapsed|took|taken|spent|timer|timing|runtime")
_WORK = (
    r"total|exec\w*|run\w*|ran|job|real|user|sys|system|loops?|solv\w+|solution|set ?up|assembl\w+|"
    r"init\w*|comput\w+|calc\w+|comm|communicat\w+|sync\w*|io|read\w*|writ\w+|wrote|load\w*|sav\w+|"
    r"pars\w+|buil[dt]\w*|compil\w+|factori\w+|analysis|fit|fitting|train\w*|eval\w*|process\w+|"
    r"iter\w*|epoch|kernel|mpi|gpu|done|finished|completed?|converged"
)
WORK = _any_of(_WORK)
"""What a program spends its time on. A `rise time` or a `first spike at` is none of these."""
WORK_TIME = _ending_in(
    rf"(?:{_WORK}) (?:time|duration)|time (?:(?:for|per|to|in) )?(?:{_WORK})|time per step"
)
TOOK = re.compile(r"(?<!\S)(?:took|(?:finished|completed?|done|ran) in)$")
"""Of the run, whatever took that long: a `simulation took` no simulated time."""
ONLY_A_TIME = re.compile(r"(?:(?:time|duration|in|[mu]?s|secs?|seconds)(?: |$))*")
UNIT_OF_TIME = re.compile(r"(?<!\S)(?:seconds|secs?|[mu]s|(?<=time )s)$")
SPAN = _any_of("times?|duration|latency")
TIME = _any_of("time|times")
SIMULATED = _any_of(
    r"t|dt|tau|simulat\w+|sim|physical|model|current|final|end|start|time ?step|delta|period|"
    r"residence|arrival|relaxation|decay|crossing|travel|free|life ?time|half|delay"
)
SPEED = _ending_in(
    r"performance|speed ?up|[kmgt]?flops|[mg]lups|load imb\w*(?: \w+)?|imb \w+|(?:^|/ )throughput"
)
_PER_TIME = r"(?:/|per) (?:s|sec|second|min|hour|day|ns)(?!\S)"
PER_TIME = re.compile(_PER_TIME)
WORK_PER_TIME = re.compile(
    r"(?<!\S)(?:\w*steps?|it|iter\w*|\w*ops|\w*updates|cells|items|samples|tokens|images|frames|"
    rf"rows|records|batches|evals|calls|\w*bytes|[kmg]i? ?b|[kmgt]?flop|[fnp]s|tau|hours?) "
    rf"{_PER_TIME}"
)
TIMINGS = _any_of(r"timings?|timers?|profil(?:e|ing) (?:info|summary|report)|profiling")
"""In the title of a table or the name of a group, all of whose numbers are timings."""
OF_THE_LAYOUT = _any_of(
    rf"{_WORKERS}|mpi|open ?mp|parallel\w*|decomp\w*|(?:sub)?domains?|partition\w*|distribut\w+|"
    r"n?ghosts?|halos?|n?local|imbalance|imb|balanc\w+|communicat\w+|messages|calls|"
    r"[kmg]?flops|cycles|memory|ram|[kmg]i? ?b|[kmg]?bytes|wall|cpu|run time|timings?|timers?"
)
"""In text that may only tell how the work was shared out, or what it cost."""
EXTREME = _any_of(r"max|min|maxim\w+|minim\w+|largest|smallest|highest|lowest|worst")
LOCATION = re.compile(
    r"(?<!\S)(?:in|at|on|and) (?:node|cell|element|atom|index|row|point|dof|face)$"
)
COST = _any_of("[kmg]?flops|wall|cpu|cycles|timings?|timers?|performance")
ITERATIONS = _any_of(r"n?iter\w*|its|n?steps|n?cycles|n?evals|evaluations|nfev|calls")
OF_ANY_BOOKKEEPING = re.compile(
    r"time|timing|stamp|date|clock|wall|cpu|elapsed|took|duration|latency|sec|\b[mu]s\b|\bper\b|/|"
    r"perform|through|speed|flop|lups|mem|rss|ram\b|heap|pid|rank|proc|thread|iter|step|call|cycle"
)
"""Part of the name of any array that is worth a closer look."""
IDENTIFIER = re.compile(r"(?<!\S)(?:[gu]?ids?|tag|index|idx|label|name|key|number|node|atom|cell)$")
COORDINATE = _any_of(
    r"[xyzrt]|[rc][xyz]|[xyz]c|lon\w*|lat|latitude|time|coord\w*|pos|position|points?"
)
