"""The phrases that every kind of report shares."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Any

from reprokit.core.numerics.histogram import BINS_PER_DECADE
from reprokit.core.result import Json, Verdict

_SEVERITY = {verdict: rank for rank, verdict in enumerate(reversed(Verdict))}


def visible(text: object, keep: str = "") -> str:
    """Users' text with its control characters spelt out, so that it stays text anywhere."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def clipped(text: object, most: int, keep: str = "") -> str:
    """Also without its middle, if it is too long to be read."""
    text = visible(text, keep)
    return text if len(text) <= most else f"{text[: most * 2 // 3]} [...] {text[-most // 4 :]}"


def figure(value: Any) -> str:
    long = isinstance(value, float) or (isinstance(value, int) and value >= 10**7)
    return f"{value:.3g}" if long else str(value)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def worst_first(findings: Iterable[Json]) -> list[Json]:
    def rank(finding: Json) -> tuple[int, float]:
        return _SEVERITY[finding["verdict"]], -float(finding.get("scaled", math.inf))

    return sorted(findings, key=rank)


def ranked(result: Json) -> list[Json]:
    """Its findings, the most telling first. Among layers, those are the culprits'."""
    if result["kind"] == "layers":
        return sorted(result["findings"], key=lambda finding: _SEVERITY[finding["verdict"]])
    return worst_first(result["findings"])


def failing(findings: Iterable[Json]) -> list[Json]:
    return worst_first(f for f in findings if f["verdict"] in (Verdict.DIFFERENT, Verdict.ERROR))


def told(finding: Json) -> str:
    place = "" if finding["path"] == "." else f"{finding['path']}: "
    return f"{place}{finding['message']}"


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
    if "line" in sample:
        pair += f', in "{sample["line"]}"'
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
        if not isinstance(value, float) and value < 10**7:
            return str(value).lower()
        text = f"{value:.3g}"
        return text if float(text) >= value else f"{value * 1.006:.3g}"

    return ", ".join(f"{name} {rounded_up(value)}" for name, value in settings.items())


def printed(digits: Json) -> str:
    fewest, most, agreeing = (digits[f"{name}_digits"] for name in ("fewest", "most", "agreeing"))
    span = f"{fewest} to {most}" if fewest < most else most
    agreement = "in every printed digit"
    if agreeing is not None:
        agreement = f"to {counted(agreeing, 'digit')} in the worst value"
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


def unconfirmed(runs: Iterable[Json]) -> str:
    """Name what was asked of an audit's runs but not seen to happen. Empty if there is nothing."""
    checks = (check for run in runs if not run["problem"] for check in run["proof"]["checks"])
    names = dict.fromkeys(
        "the software" if check["what"] == "software" else f"{check['what']}={check['asked']}"
        for check in checks
        if check["status"] == "unconfirmed"
    )
    return f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} unconfirmed" if names else ""


def title(comparison: Json) -> str:
    if comparison["varies"].get("golden"):
        return f"{_case(comparison)}baseline against the golden copy"
    sides = f"{settings(comparison['varies'])} against {settings(comparison['against'])}"
    return _case(comparison) + sides


def _case(part: Json) -> str:
    return f"{part['case']}: " if "case" in part else ""


def label(part: Json) -> str:
    return "final" if part["round"] is None else str(part["round"])


def when(part: Json) -> str:
    return "in the final outputs" if part["round"] is None else f"at round {part['round']}"


def moment(first: Json) -> str:
    """One of a comparison's `first_` fields."""
    what = values(first) if "reference" in first else f"({first['message']})"
    return f"{when(first)}, {first['path']} {what}"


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
    return next(map(told, failing(result["findings"])), "")


def by_urgency(comparisons: Iterable[Json]) -> list[Json]:
    """The earliest failure first. Of those that pass, the one that is least like rounding."""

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

    return sorted(comparisons, key=earliness)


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
