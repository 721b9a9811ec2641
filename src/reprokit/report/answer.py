"""A result in a sentence or three: does it reproduce, where does it go wrong, and is that a bug?"""

from __future__ import annotations

from reprokit.core.diagnosis.phrases import times, would_have_failed
from reprokit.core.diagnosis.records import Diagnosis, DiagnosisKind
from reprokit.core.diff_result import DiffResult
from reprokit.core.finding import Verdict
from reprokit.report import omissions, wording
from reprokit.report.results import AuditResult, ComparisonResult, SavedResult

_LEADS = {
    "audit": ("It reproduces", "It does not reproduce"),
    "diff": ("The two agree", "The two differ"),
    "shadow": (
        "The candidate agrees with the reference",
        "The candidate departs from the reference",
    ),
    "gradients": ("The derivatives agree with finite differences", "A derivative is wrong"),
    "layers": ("Every layer that was compared agrees", "The two backends differ"),
    "pipeline": ("Every job of the pipeline reproduces", "The pipeline does not reproduce"),
}
_MEANINGS = {
    DiagnosisKind.ROUNDING: "That looks like rounding",
    DiagnosisKind.HARMLESS: "That is beyond rounding, but harmless",
    DiagnosisKind.JUMP: "Rounding does not explain that: look for a bug",
    DiagnosisKind.NONDETERMINISTIC: (
        "Two runs with the same settings differ too: look for a race, or a time in its output"
    ),
    DiagnosisKind.REORDERED: "The values are the same, in another order",
    DiagnosisKind.SIGN: "Whole vectors have the other sign",
    DiagnosisKind.NONFINITE: "One side has NaN or infinity: look for a bug",
    DiagnosisKind.STRUCTURE: "That is not rounding: a shape, name, word or time differs",
    DiagnosisKind.UNKNOWN: "Whether that is rounding or a bug cannot be told",
}
_UNCERTAIN_JUMP = (
    "That is more than plain rounding: a bug, amplified rounding or a solver's tolerance. "
    "To tell which, add the rule `noise`"
)
_LONGEST_SENTENCE = 400


def answer(result: SavedResult) -> str:
    """Return the answer as one text."""
    return " ".join(sentences(result))


def sentences(result: SavedResult) -> list[str]:
    """Return the answer, sentence by sentence."""
    if result.cases and not result.verdict.passed:
        return list(map(_sentence, _of_cases(result)))
    if result.verdict is Verdict.ERROR:
        fault = result.headline or ""
        if not fault and isinstance(result, DiffResult):
            fault = wording.first_fault(result)
        return ["It could not be judged:", _sentence(fault)]
    if isinstance(result, AuditResult) and _most_urgent(result).ensemble:
        return list(map(_sentence, _of_ensemble(result)))
    texts = _of_pass(result) if result.verdict.passed else _of_difference(result)
    return [_sentence(text) for text in texts if text]


def _sentence(text: str) -> str:
    return wording.clipped(text.rstrip("."), _LONGEST_SENTENCE) + "."


def _most_urgent(result: AuditResult) -> ComparisonResult:
    """Return the comparison that an audit's answer speaks of."""
    return wording.by_urgency(result.comparisons)[0]


def _diagnosis(result: SavedResult) -> Diagnosis:
    """Return the diagnosis. A result without one gets that of identical sides."""
    if isinstance(result, AuditResult):
        return _most_urgent(result).diagnosis
    return result.diagnosis or Diagnosis(DiagnosisKind.IDENTICAL, None, "", "")


def _meaning(found: Diagnosis) -> str:
    """Say what a diagnosis means, with the multiple of the noise if that was measured."""
    if found.kind is DiagnosisKind.JUMP and not found.is_certain:
        return _UNCERTAIN_JUMP
    meaning = _MEANINGS.get(found.kind, "")
    if found.times is None:
        return meaning
    multiple = f"{times(found.times)} its own noise"
    if found.kind is DiagnosisKind.HARMLESS:
        return f"{meaning}: {multiple} under the control {found.control}"
    if found.kind is DiagnosisKind.ROUNDING:
        return f"{meaning}: at most {multiple}"
    return f"It is off by {multiple}. {meaning}"


def _of_cases(result: SavedResult) -> list[str]:
    """Count the cases that do not pass and name them; for an audit, by setting and diagnosis."""
    failing = [case.folder for case in result.cases or () if not case.verdict.passed]
    verb = "could not be judged" if result.verdict is Verdict.ERROR else "failed"
    lead = f"{len(failing):,} of {wording.counted(len(result.cases or ()), 'case')} {verb}"
    if not isinstance(result, AuditResult):
        return [f"{lead}: {omissions.few(failing)}"]
    causes: dict[str, dict[str, None]] = {}
    for one in wording.by_urgency(result.comparisons):
        if one.verdict.failed:
            kind = "error" if one.verdict is Verdict.ERROR else one.diagnosis.kind
            causes.setdefault(kind, {})[str(one.case)] = None
    settings = {wording.settings(x.varies): None for x in result.comparisons if x.verdict.failed}
    by_kind = "; ".join(f"{kind} in {omissions.few(list(own))}" for kind, own in causes.items())
    return [f"{lead}, with {omissions.few(list(settings), '; ')}", f"The diagnoses: {by_kind}"]


def _of_ensemble(result: AuditResult) -> list[str]:
    comparison = _most_urgent(result)
    if first := comparison.first_failure:
        where = f"With {wording.title(comparison)}, in {first.path}: {first.message}"
        return ["It does not reproduce as an ensemble", where]
    sees = max(one.ensemble.sees for one in result.comparisons if one.ensemble)
    unconfirmed = wording.unconfirmed(result.runs)
    return [
        f"It reproduces as an ensemble{f', but {unconfirmed}' if unconfirmed else ''}",
        f"A shift of {sees:.2g} times the spread among the baseline's runs would have been seen",
    ]


def _of_difference(result: SavedResult) -> list[str]:
    _, lead = _LEADS[result.kind]
    found = _diagnosis(result)
    meaning = _meaning(found)
    if found.kind in (DiagnosisKind.ROUNDING, DiagnosisKind.HARMLESS):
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
    found = _diagnosis(result)
    if found.kind is DiagnosisKind.IDENTICAL:
        return [lead]
    if found.kind is DiagnosisKind.JUMP and found.times is None:
        return [lead, bits, "That is more than plain rounding: lost digits, or a small bug"]
    return [lead, bits, _meaning(found), _smallest_fault_seen(result)]


def _smallest_fault_seen(result: SavedResult) -> str:
    parts = result.comparisons if isinstance(result, AuditResult) else [result]
    sizes = [part.diagnosis.sees for part in parts if part.diagnosis and part.diagnosis.sees]
    return would_have_failed(max(sizes)) if sizes else ""


def _how_well(result: SavedResult) -> str:
    if result.verdict is not Verdict.IDENTICAL:
        return "within the rules"
    parts = result.comparisons if isinstance(result, AuditResult) else [result]
    if any(part.printed for part in parts):
        return "in every digit that was printed"
    return "bit for bit"


def _where_in_audit(result: AuditResult) -> str:
    comparison = _most_urgent(result)
    first = comparison.fault
    if first is None:
        return f"It goes wrong with {wording.title(comparison)}"
    where = f"{wording.when(first)}, in {first.path}"
    if since := wording.since(comparison):
        return f"It goes wrong {where}, with {wording.title(comparison)}{since}"
    return f"It first goes wrong {where}, with {wording.title(comparison)}"


def _where_in_diff(result: DiffResult) -> str:
    if result.of_pipeline:
        return wording.jobs_at_fault(result.of_pipeline)
    if result.of_layers:
        count = len(result.of_layers.culprits)
        lead = "The culprit" if count == 1 else f"The first of {count:,} culprits"
        return f"{lead}: {wording.first_fault(result)}" if count else result.of_layers.summary
    by_size = wording.failing(result.findings)
    failing = wording.telling_first(by_size, _diagnosis(result).path)
    count = sum(finding.verdict is Verdict.DIFFERENT for finding in failing)
    path, message = failing[0].path, failing[0].message
    if result.kind == "gradients" and failing[0].reason == "derivative":
        others = f"; {count - 1:,} more fail" if count > 1 else ""
        return f"In the check {path}, it {message}{others}"
    if count > 1:
        which = "most" if failing[0] is by_size[0] else "most clearly"
        return f"In {count:,} places, and {which} in {path}: {message}"
    return message[0].upper() + message[1:] if path == "." else f"In {path}: {message}"
