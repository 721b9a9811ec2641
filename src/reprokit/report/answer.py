"""A result in a sentence or three: does it reproduce, where does it go wrong, and is that a bug?"""

from __future__ import annotations

from reprokit.core.diagnosis.records import DiagnosisKind
from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Verdict
from reprokit.report import wording
from reprokit.report.results import AuditResult, ComparisonResult, SavedResult

_LEADS = {
    "audit": ("It reproduces", "It does not reproduce"),
    "diff": ("The two agree", "The two differ"),
    "shadow": (
        "The candidate agrees with the reference",
        "The candidate departs from the reference",
    ),
    "gradients": ("The derivatives agree with finite differences", "A derivative is wrong"),
    "layers": ("Every layer that was compared agrees", "The two backends part"),
}
_MEANINGS = {
    DiagnosisKind.ROUNDING: "That looks like rounding",
    DiagnosisKind.JUMP: "Rounding does not explain that: look for a bug",
    DiagnosisKind.NONDETERMINISTIC: (
        "It does not even repeat itself: look for a race, or a time in its output"
    ),
    DiagnosisKind.REORDERED: "The values are the same, in another order",
    DiagnosisKind.SIGN: "Whole vectors have the other sign",
    DiagnosisKind.NONFINITE: "One side has NaN or infinity: look for a bug",
    DiagnosisKind.STRUCTURE: "That is no rounding: a shape, name, word or time differs",
    DiagnosisKind.UNKNOWN: "Whether that is rounding or a bug cannot be told",
}
_LONGEST_SENTENCE = 400


def answer(result: SavedResult) -> str:
    """Return the answer as one text."""
    return " ".join(sentences(result))


def sentences(result: SavedResult) -> list[str]:
    """Return the answer, sentence by sentence."""
    if result.verdict is Verdict.ERROR:
        fault = result.headline or ""
        if not fault and isinstance(result, DiffResult):
            fault = wording.first_fault(result)
        return ["It could not be judged:", _sentence(fault)]
    texts = _of_pass(result) if result.verdict.passed else _of_difference(result)
    return [_sentence(text) for text in texts if text]


def _sentence(text: str) -> str:
    return wording.clipped(text.rstrip("."), _LONGEST_SENTENCE) + "."


def _most_urgent(result: AuditResult) -> ComparisonResult:
    """Return the comparison that an audit's answer speaks of."""
    return wording.by_urgency(result.comparisons)[0]


def _diagnosed_as(result: SavedResult) -> DiagnosisKind:
    """Return the kind of the diagnosis. Having none is as being identical: nothing is to say."""
    if isinstance(result, AuditResult):
        return _most_urgent(result).diagnosis.kind
    return result.diagnosis.kind if result.diagnosis else DiagnosisKind.IDENTICAL


def _of_difference(result: SavedResult) -> list[str]:
    _, lead = _LEADS[result.kind]
    kind = _diagnosed_as(result)
    meaning = _MEANINGS.get(kind, "")
    if kind is DiagnosisKind.ROUNDING:
        meaning += ", but it is more than the rules allow"
    where = _where_in_audit(result) if isinstance(result, AuditResult) else _where_in_diff(result)
    return [lead, where, meaning]


def _of_pass(result: SavedResult) -> list[str]:
    lead, _ = _LEADS[result.kind]
    if result.kind != "gradients":
        lead += f" {_how_well(result)}"
    bits = "Bits differ"
    if isinstance(result, AuditResult):
        if unconfirmed := wording.unconfirmed(result.runs):
            lead += f", but {unconfirmed}"
        comparison = _most_urgent(result)
        if first := comparison.first_bit_difference:
            bits += f", first {wording.when(first)} of {wording.title(comparison)}"
    kind = _diagnosed_as(result)
    if kind is DiagnosisKind.IDENTICAL:
        return [lead]
    if kind is DiagnosisKind.JUMP:
        return [lead, bits, "That is more than plain rounding: lost digits, or a small bug"]
    return [lead, bits, _MEANINGS[kind]]


def _how_well(result: SavedResult) -> str:
    if result.verdict is not Verdict.IDENTICAL:
        return "within the rules"
    parts = result.comparisons if isinstance(result, AuditResult) else [result]
    if any(part.printed for part in parts):
        return "in every digit that was printed"
    return "bit for bit"


def _where_in_audit(result: AuditResult) -> str:
    comparison = _most_urgent(result)
    first = comparison.first_failure
    if first is None:
        return f"It goes wrong with {wording.title(comparison)}"
    where = f"{wording.when(first)}, in {first.path}"
    return f"It first goes wrong {where}, with {wording.title(comparison)}"


def _where_in_diff(result: DiffResult) -> str:
    if result.of_layers:
        count = len(result.of_layers.culprits)
        lead = "The culprit" if count == 1 else f"The first of {count:,} culprits"
        return f"{lead}: {wording.first_fault(result)}" if count else result.of_layers.summary
    failing = wording.failing(result.findings)
    count = sum(finding.verdict is Verdict.DIFFERENT for finding in failing)
    path, message = failing[0].path, failing[0].message
    if result.kind == "gradients" and failing[0].reason == "derivative":
        others = f"; {count - 1:,} more fail" if count > 1 else ""
        return f"In the check {path}, it {message}{others}"
    if count > 1:
        return f"In {count:,} places, and most in {path}: {message}"
    return message[0].upper() + message[1:] if path == "." else f"In {path}: {message}"
