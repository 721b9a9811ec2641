"""A short summary for a pull request or a CI job's page."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from reprokit.core.result import Json
from reprokit.report import omissions, wording
from reprokit.report.answer import answer

_ROWS_SHOWN = 10
_SIGNS = {"identical": "=", "close": "≈", "different": "≠", "error": "!"}


def render(result: Json) -> str:
    name = _text(result.get("name", result["kind"]))
    lines = [f"### {name}: {_verdict(result)}", "", _text(answer(result))]
    if gate := wording.gate(result):
        lines += [
            "",
            f"The gate {'passed' if result['gate']['passed'] else 'failed'}: {_text(gate)}.",
        ]
    if result["kind"] == "audit":
        ranked = wording.by_urgency(result["comparisons"])
        rows = [
            (_text(wording.title(x)), _verdict(x), _first(x), x["diagnosis"]["kind"])
            for x in ranked
        ]
        lines += _table(("Comparison", "Verdict", "First failure", "Diagnosis"), rows)
    else:
        failing = wording.failing(result["findings"])
        rows = [
            (
                _code(f["path"]),
                _verdict(f),
                _text(f["message"]),
                wording.figure(f.get("max_abs", "")),
            )
            for f in failing
        ]
        lines += _table(("Place", "Verdict", "What", "Largest error"), rows)
        lines += ["", f"{wording.tally(result)}."]
    parts = result.get("comparisons")
    found = [f for part in parts for f in wording.every_finding(part)] if parts else []
    if errors := [f for f in found if f["verdict"] == "error"]:
        first = _text(wording.told(errors[0]))
        lines += ["", f"{wording.counted(len(errors), 'error')}, first: {first}"]
    if left_out := omissions.in_a_line(result):
        lines += ["", _text(left_out[0].upper() + left_out[1:])]
    if warnings := result["warnings"]:
        lines += ["", f"{wording.counted(len(warnings), 'warning')}, first: {_text(warnings[0])}"]
    return "\n".join(lines) + "\n"


def _first(comparison: Json) -> str:
    if not (first := comparison["first_failure"]):
        return ""
    when = "final" if first["round"] is None else f"round {_text(first['round'])}"
    return f"{when}, {_code(first['path'])}"


def _verdict(part: Json) -> str:
    return f"{_SIGNS[part['verdict']]} {part['verdict']}"


def _table(titles: Sequence[str], rows: Sequence[Iterable[str]]) -> list[str]:
    shown = [titles, ["---"] * len(titles), *rows[:_ROWS_SHOWN]]
    more = ["", f"And {len(rows) - _ROWS_SHOWN:,} more."] * (len(rows) > _ROWS_SHOWN)
    return ["", *(f"| {' | '.join(row)} |" for row in shown), *more] if rows else []


def _text(text: object) -> str:
    """Whatever could be markup, a link or a mention stands as code, where it is only text."""
    words = wording.visible(text)[:1500].split(" ")
    plain = re.compile(r"(?!www\.|[-+=]+$)\(?[A-Za-z0-9=,.'/+-]*[):;,.]*")
    return " ".join(word if plain.fullmatch(word) else _code(word) for word in words)


def _code(text: object) -> str:
    text = wording.visible(text)[:300].replace("|", "\N{DIVIDES}")  # which would end a table's cell
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " * ("`" in text)
    return f"{fence}{pad}{text}{pad}{fence}"
