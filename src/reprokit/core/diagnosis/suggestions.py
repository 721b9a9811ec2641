"""Works out the fixed rules that would pass a harmless difference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from reprokit.core.diagnosis.records import SuggestedRule
from reprokit.core.diagnosis.rounds import History, size_of
from reprokit.core.finding import Finding

MARGIN = 10
"""The suggested rules allow this many times the largest error, or the largest noise."""
_MOST_RULES = 8


def passing_rules(variables: Mapping[str, History]) -> list[SuggestedRule]:
    """Return a rule for each variable. Of many, only the loosest get one, after one for all."""
    rules = {name: _rule(name, history.values()) for name, history in variables.items()}
    needed = {name: rule for name, rule in rules.items() if rule.scaled or rule.atol}
    if len(needed) <= _MOST_RULES:
        return list(needed.values())
    names = sorted(needed, key=lambda name: max(needed[name].scaled or 0, needed[name].atol or 0))
    common, loosest = names[: 1 - _MOST_RULES], names[1 - _MOST_RULES :]
    general = _rule(None, (x for name in common for x in variables[name].values()))
    return [general, *(needed[name] for name in loosest if not _is_near(needed[name], general))]


def _is_near(rule: SuggestedRule, general: SuggestedRule) -> bool:
    """Tell whether the general rule leaves a variable at least half of its margin."""
    limits = (rule.scaled, general.scaled), (rule.atol, general.atol)
    return all((own or 0) <= 2 * (shared or 0) for own, shared in limits)


def _rule(match: str | None, findings: Iterable[Finding]) -> SuggestedRule:
    scaled = atol = 0.0
    for finding in findings:
        noise = finding.noise
        if noise and noise.times is not None:
            excess = max(noise.times, 1)
            scaled = max(scaled, excess * (noise.scaled or 0))
            atol = max(atol, excess * (noise.remainder or 0))
        else:
            scaled = max(scaled, size_of(finding))
    return SuggestedRule(match=match, scaled=_with_margin(scaled), atol=_with_margin(atol))


def _with_margin(limit: float) -> float | None:
    return float(f"{limit * MARGIN * 1.05:.1e}") or None
