"""A result in a sentence or three: does it reproduce, where does it go wrong, and is that a bug?"""

from __future__ import annotations

from reprokit.core.result import Json, Verdict
from reprokit.report import wording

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
    "rounding": "That looks like rounding",
    "jump": "Rounding does not explain that: look for a bug",
    "nondeterministic": "It does not even repeat itself: look for a race, or a time in its output",
    "reordered": "The values are the same, in another order",
    "sign": "Whole vectors have the other sign",
    "nonfinite": "One side has NaN or infinity: look for a bug",
    "structure": "That is no rounding: a shape, name, word or time differs",
    "unknown": "Whether that is rounding or a bug cannot be told",
}


def decisive(result: Json) -> Json:
    """The comparison that an audit's answer speaks of. Any other result is its own."""
    return wording.by_urgency(result["comparisons"])[0] if result["kind"] == "audit" else result


def answer(result: Json) -> str:
    return " ".join(sentences(result))


def sentences(result: Json) -> list[str]:
    (good, bad), verdict = _LEADS[result["kind"]], result["verdict"]
    diagnosis = decisive(result).get("diagnosis") or {}
    meaning = _MEANINGS.get(diagnosis.get("kind", ""))
    if verdict == Verdict.ERROR:
        fault = result.get("headline") or wording.first_fault(result)
        return ["It could not be judged:", wording.clipped(fault.rstrip("."), 400) + "."]
    if verdict == Verdict.DIFFERENT:
        told = [bad, _where(result), meaning or ""]
        if meaning and diagnosis["kind"] == "rounding":
            told[-1] += ", but it is more than the rules allow"
    else:
        told = [good if result["kind"] == "gradients" else f"{good} {_how_well(result)}"]
        if unconfirmed := wording.unconfirmed(result.get("runs", ())):
            told[0] += f", but {unconfirmed}"
        if diagnosis.get("kind") == "jump":
            meaning = "That is more than plain rounding: lost digits, or a small bug"
        if meaning:
            told += [f"Bits differ{_first_bits(decisive(result))}", meaning]
    return [wording.clipped(text.rstrip("."), 400) + "." for text in told if text]


def _how_well(result: Json) -> str:
    if result["verdict"] != Verdict.IDENTICAL:
        return "within the rules"
    if any(part.get("printed") for part in result.get("comparisons", [result])):
        return "in every digit that was printed"
    return "bit for bit"


def _first_bits(comparison: Json) -> str:
    if not (first := comparison.get("first_bit_difference")):
        return ""
    return f", first {wording.when(first)} of {wording.title(comparison)}"


def _where(result: Json) -> str:
    if result["kind"] == "audit":
        first = (comparison := decisive(result))["first_failure"]
        where = f"{wording.when(first)}, in {first['path']}"
        return f"It first goes wrong {where}, with {wording.title(comparison)}"
    if result["kind"] == "layers":
        count = len(result["culprits"])
        lead = "The culprit" if count == 1 else f"The first of {count:,} culprits"
        return f"{lead}: {wording.first_fault(result)}" if count else str(result["summary"])
    failing = wording.failing(result["findings"])
    count = sum(finding["verdict"] == Verdict.DIFFERENT for finding in failing)
    path, message = failing[0]["path"], failing[0]["message"]
    if result["kind"] == "gradients" and failing[0]["reason"] == "derivative":
        return f"In the check {path}, it {message}" + f"; {count - 1:,} more fail" * (count > 1)
    place = f"In {count:,} places, and most in {path}" if count > 1 else f"In {path}"
    return f"{place}: {message}" if path != "." or count > 1 else message[0].upper() + message[1:]
