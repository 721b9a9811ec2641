"""The diagnosis of each comparison, in the light of the case's repeats."""

from __future__ import annotations

from collections.abc import Sequence

from reprokit.core.diagnosis.classify import diagnose, stated
from reprokit.core.result import Json
from reprokit.report import wording

_RACE = "Look for a race, an unseeded stream, uninitialised memory, or a time among the outputs."
_MEND = "Mend the errors."


def explain(comparison: Json, ranks: int, others: Sequence[Json]) -> Json:
    """`others` are the case's comparisons, with this one."""
    if not comparison["first_bit_difference"]:
        if comparison["errors"]:
            evidence = "Nothing that could be compared differs, but not all could."
            return stated("unknown", None, evidence, _MEND)
        return diagnose([])
    layouts = [_layout(comparison[side]) for side in ("against", "varies")]
    repeats = [comparison] if "repeat" in comparison["varies"] else others
    unsteady = [c for c in repeats if "repeat" in c["varies"] and c["first_bit_difference"]]
    for layout in layouts:
        if repeat := next((c for c in unsteady if c["against"] == layout), None):
            return _nondeterministic(
                repeat, blameless=repeat is not comparison and layout == layouts[0]
            )
    found = diagnose(comparison["rounds"], ranks=ranks, replayed="free_rounds" in comparison)
    if found["kind"] == "rounding" and comparison["errors"]:
        evidence = f"{found['evidence']} But not all could be compared."
        return stated("unknown", found["round"], evidence, _MEND)
    if "rules" in found:
        sides = comparison["varies"], comparison["against"]
        when = [name for name in sides[0] | sides[1] if sides[0].get(name) != sides[1].get(name)]
        found["rules"] = [
            rule | {"when": when[0] if len(when) == 1 else when} for rule in found["rules"]
        ]
    return found


def _layout(settings: Json) -> Json:
    return {
        key: value for key, value in settings.items() if key not in ("repeat", "restart", "golden")
    }


def _nondeterministic(repeat: Json, *, blameless: bool) -> Json:
    first = repeat["first_bit_difference"]
    evidence = f"Two runs of {wording.settings(repeat['against'])} differ {wording.moment(first)}."
    if blameless or not repeat["against"]:
        evidence += " So nothing can be put down to an axis."
    advice = (
        "If that is a time, set its line aside with `ignore_lines`. " * ("line" in first) + _RACE
    )
    return stated("nondeterministic", first["round"], evidence, advice)
