"""Decides whether a result lets CI pass, and keeps the files named `passed` that say so."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from reprokit.core.diff_result import DiffResult, Gate
from reprokit.core.result import Verdict
from reprokit.report.results import ComparisonOutcome

PASSED = "passed"

Judged = ComparisonOutcome | DiffResult


def judge(plain: Sequence[Judged], expected: Mapping[str, Sequence[Judged]]) -> Gate:
    """Pass if the plain ones pass, and some differ of those that each `expect` speaks of."""
    gates = [Gate(part.verdict.exit_status) for part in plain]
    for source, parts in expected.items():
        if any(part.errors or part.verdict is Verdict.ERROR for part in parts):
            gate = Gate(2, f"{source} is expected to differ, but ended in an error")
        elif any(part.verdict is Verdict.DIFFERENT for part in parts):
            gate = Gate(0, f"{source} differs, as expected")
        else:
            gate = Gate(1, f"{source} no longer differs; if it was fixed, remove `expect`")
        gates.append(gate)
    return combined(gates)


def combined(gates: Iterable[Gate]) -> Gate:
    """Return the gate of a whole. A proven difference outranks an error."""
    gates = list(gates)
    statuses = {0, *(gate.exit for gate in gates)}
    note = "; ".join(gate.note for gate in gates if gate.note)
    return Gate(1 if 1 in statuses else max(statuses), note)


def mark(folder: Path, gate: Gate) -> None:
    """Make the folder's `passed` exist just if the gate passed."""
    if not gate.passed:
        (folder / PASSED).unlink(missing_ok=True)
    elif not (folder / PASSED).exists():
        (folder / PASSED).touch()
