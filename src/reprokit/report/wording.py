"""The phrases that every kind of report shares."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Any

from reprokit.core.histogram import BINS_PER_DECADE
from reprokit.core.result import Json, Verdict

_SEVERITY = {verdict: rank for rank, verdict in enumerate(reversed(Verdict))}


def visible(text: object, keep: str = "") -> str:
    """Users' text with its control characters spelt out, so that it stays text anywhere."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def figure(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def worst_first(findings: Iterable[Json]) -> list[Json]:
    def rank(finding: Json) -> tuple[int, float]:
        return _SEVERITY[finding["verdict"]], -float(finding.get("scaled", math.inf))

    return sorted(findings, key=rank)


def failing(findings: Iterable[Json]) -> list[Json]:
    return worst_first(f for f in findings if f["verdict"] in (Verdict.DIFFERENT, Verdict.ERROR))


def position(sample: Json) -> str:
    """Where an element lies; nothing for a lone value."""
    label, index = sample.get("label"), sample.get("index")
    if label and label.startswith("line "):
        return str(label)
    return " ".join(filter(None, [index and str(index), label and f"({label})"]))


def values(sample: Json) -> str:
    """Both values of an element, and where it lies."""
    where = position(sample)
    pair = f"{sample['reference']} against {sample['candidate']}"
    return f"at {where}: {pair}" if where else pair


def figures(finding: Json) -> str:
    names = ("max_abs", "max_rel", "max_ulp", "l2", "log_energy_ratio")
    return ", ".join(f"{name} {figure(finding[name])}" for name in names if name in finding)


def bin_centre(k: int) -> str:
    exponent, step = divmod(k, BINS_PER_DECADE)
    return f"{10 ** (step / BINS_PER_DECADE):.2g}e{exponent}"


def culprit(found: Json) -> str:
    nodes = zip(found["nodes"], found["ops"], strict=True)
    names = " + ".join(f"{node or 'the model itself'} ({op})" for node, op in nodes)
    return f"{names} {found['message']}" + (
        f"; dumped in {found['dump']}" if "dump" in found else ""
    )


def limits(settings: Json) -> str:
    """Tolerances, rounded up so that a printed one passes too."""

    def rounded_up(value: Any) -> str:
        if not isinstance(value, float):
            return str(value).lower()
        text = f"{value:.3g}"
        return text if float(text) >= value else f"{value * 1.006:.3g}"

    return ", ".join(f"{name} {rounded_up(value)}" for name, value in settings.items())


def printed(digits: Json) -> str:
    fewest, most, agreeing = (digits[f"{name}_digits"] for name in ("fewest", "most", "agreeing"))
    span = f"{fewest} to {most}" if fewest < most else most
    agreement = "in every printed digit" if agreeing is None else f"to {counted(agreeing, 'digit')}"
    return f"Numbers compared as text, printed to {span} significant digits, agree {agreement}."


def tally(result: Json) -> str:
    parts = [f"{counted(result['compared'], 'leaf', 'leaves')} compared"]
    if result["kind"] == "shadow":
        parts = [f"{result['checks']:,} of {counted(result['calls'], 'call')} checked"]
    for verdict in (Verdict.DIFFERENT, Verdict.ERROR, Verdict.CLOSE, Verdict.IGNORED):
        count = sum(finding["verdict"] == verdict for finding in result["findings"])
        if count := count + result.get("unlisted", 0) * (verdict is Verdict.CLOSE):
            parts.append(counted(count, "error") if verdict == "error" else f"{count:,} {verdict}")
    return ", ".join(parts)


def settings(axes: Json) -> str:
    told = ("replayed" if name == "replay" else f"{name}={value}" for name, value in axes.items())
    return ", ".join(told) or "baseline"


def run_title(run: Json) -> str:
    return _case(run) + settings(run["settings"])


def title(comparison: Json) -> str:
    if comparison["varies"].get("golden"):
        return f"{_case(comparison)}baseline against the golden copy"
    sides = f"{settings(comparison['varies'])} against {settings(comparison['against'])}"
    return _case(comparison) + sides


def _case(part: Json) -> str:
    return f"{part['case']}: " if "case" in part else ""


def moment(first: Json) -> str:
    """One of a comparison's `first_` fields."""
    when = "in the final outputs" if first["round"] is None else f"at round {first['round']}"
    what = values(first) if "reference" in first else f"({first['message']})"
    return f"{when}, {first['path']} {what}"


def every_finding(comparison: Json) -> list[Json]:
    """Those of the comparison as a whole, then those of each round."""
    return [
        *comparison["findings"],
        *(f for part in comparison["rounds"] for f in part["findings"]),
    ]


def gate(result: Json) -> str:
    """What the gate made of an audit's verdict, where that is not plain."""
    return str(result.get("gate", {}).get("note") or "")


def first_fault(result: Json) -> str:
    """Of anything but an audit."""
    if culprits := result.get("culprits"):
        return culprit(culprits[0])
    return next((f"{f['path']}: {f['message']}" for f in failing(result["findings"])), "")


_SUBJECTS = {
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
    "jump": "That is a jump, which rounding does not explain: look for a bug",
    "nondeterministic": "It does not even repeat itself: look for a race or an unseeded stream",
    "reordered": "The values are the same, in another order",
    "sign": "Whole vectors have the other sign",
    "nonfinite": "One side has NaN or infinity: look for a bug",
    "structure": "That is no rounding: a shape, name, word or time differs",
    "unknown": "Whether that is rounding or a bug cannot be told",
}


def answer(result: Json) -> str:
    """Does it reproduce, where does it first go wrong, and is that rounding or a bug?"""
    (good, bad), verdict = _SUBJECTS[result["kind"]], result["verdict"]
    audit, telling = result["kind"] == "audit", decisive(result)
    where = (result["headline"] if audit else first_fault(result)).rstrip(".")
    if verdict == Verdict.ERROR:
        return f"It could not be judged: {where.removeprefix('.: ')}."
    meaning = _MEANINGS.get((telling["diagnosis"] or {}).get("kind", ""))
    if verdict != Verdict.DIFFERENT:
        how = "bit for bit" if verdict == Verdict.IDENTICAL else "within the rules"
        count = f", in {counted(len(result['comparisons']), 'comparison')}" if audit else ""
        lead = f"{good}." if result["kind"] == "gradients" else f"{good} {how}{count}."
        return lead + f" Bits differ. {meaning}." * bool(meaning)
    if audit:
        first = telling["first_failure"]
        when = "in the final outputs" if first["round"] is None else f"at round {first['round']}"
        where = f"It first goes wrong {when}, in {first['path']} ({title(telling)})"
    elif result["kind"] == "layers" and not result["culprits"]:
        where = result["summary"].rstrip(".")
    else:
        where = f"{'First' if result['kind'] == 'layers' else 'Worst'}: {where}"
    return f"{bad}. {where}." + f" {meaning}." * bool(meaning)


def decisive(result: Json) -> Json:
    """The comparison that an audit's answer speaks of: the earliest failure, or else the one that
    is least like rounding. Any other result is its own."""

    def earliness(comparison: Json) -> tuple[object, ...]:
        first, kind = comparison["first_failure"], comparison["diagnosis"]["kind"]
        round = first["round"] if first else 0
        plain = (kind == "identical", kind == "rounding")
        return (
            _SEVERITY[comparison["verdict"]],
            round is None,
            isinstance(round, str),
            round or 0,
            plain,
        )

    return min(result["comparisons"], key=earliness) if result["kind"] == "audit" else result


def telling_rounds(comparison: Json) -> list[Json]:
    """The first round of each verdict but `identical`, worst first, and the last that differs."""
    rounds = [part for part in comparison["rounds"] if part["findings"]]
    firsts = {part["verdict"]: part for part in reversed(rounds)}
    told = [firsts[v] for v in (Verdict.DIFFERENT, Verdict.ERROR, Verdict.CLOSE) if v in firsts]
    last = [part for part in rounds if part["verdict"] == comparison["verdict"] != "identical"][-1:]
    return told + [part for part in last if not any(part is other for other in told)]


def asked(layout: Json) -> str:
    device = f", device {layout['device']}" if layout["device"] else ""
    return f"{counted(layout['ranks'], 'rank')}, {counted(layout['threads'], 'thread')}{device}"


def cost(run: Json) -> str:
    parts = ["reused"] * run["reused"]
    if run["seen"]:
        parts += [f"{run['seconds']:,.1f} s", f"{run['seen']['peak_memory'] / 2**20:,.0f} MiB"]
    return ", ".join(parts)


def rules(suggested: Iterable[Json]) -> list[str]:
    """As lines of YAML."""
    pairs = (
        ", ".join(f"{key}: {json.dumps(value)}" for key, value in r.items()) for r in suggested
    )
    return [f"- {{{text}}}" for text in pairs]


def group_name(group: int | None) -> str:
    return "?" if group is None else chr(ord("A") + group) if group < 26 else str(group + 1)


def agreement(found: Json) -> str:
    members = ", ".join(f"{one['value']} {group_name(one['group'])}" for one in found["values"])
    return f"{_case(found)}{found['axis']}, where those with one letter agree: {members}"
